"""A deployed volume behind the sandbox's gateway, and trees of files as dictionaries."""

import random
from urllib.parse import parse_qs

import httpx

from runpod_iac._api.gateway import local_file
from tests.support.volumes import ON_THE_GATEWAY, use_gateway

PART = 300_000
LARGE = random.Random(0).randbytes(3 * PART + 1)
"""It goes up in four parts, each too large to be held in memory."""


def stack(data_center="EU-RO-1"):
    return f'[volume.data]\nsize = 10\ndata_center = "{data_center}"\n'


def write(folder, files):
    """None stands for an empty folder."""
    for name, data in files.items():
        path = folder / name
        (path if data is None else path.parent).mkdir(parents=True, exist_ok=True)
        if data is not None:
            path.write_bytes(data)


def read(folder):
    paths = (path for path in folder.rglob("*") if not path.is_dir() or not any(path.iterdir()))
    return {path.relative_to(folder).as_posix(): None if path.is_dir() else path.read_bytes() for path in paths}


def under(name, files):
    return {f"{name}/{path}": data for path, data in files.items()}


def error(status, code=""):
    return httpx.Response(status, text=f"<Error><Code>{code}</Code></Error>" if code else "")


def operation(request):
    query = parse_qs(request.url.query.decode(), keep_blank_values=True)
    if "list-type" in query:
        return "list"
    if "uploadId" in query:
        return {"PUT": "part", "POST": "complete", "DELETE": "abort"}[request.method]
    if "uploads" in query:
        return "create" if request.method == "POST" else "uploads"
    return "stat" if request.headers.get("Range") == "bytes=0-0" else request.method.lower()


class Volume:
    """`volume.data`. `sent` has the operations of the last command."""

    def __init__(self, world, data_center="EU-RO-1"):
        self.world = world
        world.deploy(stack(data_center))
        use_gateway(world)
        world.patch.setattr(local_file, "PART_BYTES", PART)
        self.folder = world.sandbox.volume_folder(world.one("volume")["id"])
        self.faults = world.sandbox.gateway.faults
        self.sent, self._hooks = [], {}
        world.on(".*", ON_THE_GATEWAY, self._answer, times=None)

    def on(self, name, handler, times=1):
        """Answer an operation with `handler(request, forward)`, for ever if `times` is None."""
        self._hooks[name] = handler, iter(range(10**9 if times is None else times))

    def heal(self):
        self._hooks.clear()

    def _answer(self, request, forward):
        self.sent.append(name := operation(request))
        handler, turns = self._hooks.get(name, (None, iter(())))
        return forward() if next(turns, None) is None else handler(request, forward)

    def run(self, *arguments):
        self.sent.clear()
        return self.world.run(*arguments)

    def cp(self, *arguments):
        """The counts of copied and skipped files."""
        result = self.run("cp", "--json", *arguments)
        assert result.code == 0, result.text
        return result.json()["copied"], result.json()["skipped"]

    def ls(self, *arguments):
        return [each["path"] for each in self.world.ok("ls", "--json", *arguments).json()]

    @property
    def files(self):
        return read(self.folder)
