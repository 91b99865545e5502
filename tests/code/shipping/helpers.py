"""Stacks with code, and a stand-in for Runpod's S3 gateway. Nothing here runs the code, or uv."""

import base64
import random

import httpx

from runpod_iac._code import resolving
from runpod_iac._code.bundle import Bundle
from runpod_iac._code.carrier import launch_in
from runpod_iac._code.lock import Entry
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

ON_A_VOLUME = r"/[\w-]+/\.rpctl/code/.*"
ENDPOINT = """
[endpoint.api]
code = "src"
function = "main:predict"
gpu = "L40S"
workers.max = 1
env.MODE = "one"
"""
VOLUME = """
[volume.data]
size = 10
data_center = "EU-RO-1"
"""
LARGE_ENDPOINT = VOLUME + ENDPOINT + 'volumes = ["data"]\ncode_volume = "data"\n'


def without_uv(world):
    """Each requirement is pinned to 1.0, unless it is a pin already."""

    def resolve(spec, requirements, request, image, earlier):
        install = sorted(line if "==" in line else f"{line}==1.0" for line in requirements.packages)
        return Entry(request, image=image, install=tuple(install), install_options=request.options)

    world.patch.setattr(resolving, "resolve", resolve)


def write_code(world, version=1, *, large=False, folder="src"):
    world.write(f"def predict():\n    return {version}\n\n\napp = other = predict\n", f"{folder}/main.py")
    if large:
        (world.folder / folder / "weights.bin").write_bytes(random.Random(0).randbytes(50_000))


def running(raw, files=None):
    """What a container with these settings would run, read as the bootstrap reads it."""
    launch = launch_in(raw["env"])
    if launch.path:
        mounted = raw.get("networkVolumes") or [mount["volumeId"] for mount in raw["mounts"]["network"]]
        key = launch.path[launch.path.index("/.rpctl/") :]
        (archive,) = {files[f"/{volume}{key}"] for volume in mounted}
    bundle = Bundle.from_bytes(launch.archive or archive)
    assert bundle.digest == launch.digest
    namespace = {}
    exec(bundle.files["main.py"].data, namespace)
    return namespace["predict"]()


def kept(world, stage="default"):
    return sorted(path.stem for path in (world.folder / ".rpctl" / f"stack.{stage}.history").glob("*.bundle"))


def assert_no_carrier(text):
    assert "RPCTL_CODE" not in text and "base64" not in text
    assert base64.b64encode(b"\x1f\x8b\x08").decode() not in text


class Gateway:
    """It has the habits that users report of the real one: no HEAD, no listing, and a 400 for a missing file."""

    def __init__(self, world):
        self.files = {}
        self._world = world
        world.env(
            RUNPOD_S3_ACCESS_KEY_ID=ACCESS_KEY,
            RUNPOD_S3_SECRET_ACCESS_KEY=SECRET_KEY,
            RPCTL_VOLUME_S3_URL="http://127.0.0.1:9",
        )
        self.listen()

    def listen(self):
        self._world.on(".*", ON_A_VOLUME, lambda request, forward: self.answer(request), times=None)

    def fail(self, method, handler, times=1):
        """Like `World.on`, with a `forward` that leads here."""
        self._world.heal()
        self._world.on(method, ON_A_VOLUME, lambda sent, _: handler(sent, lambda: self.answer(sent)), times)
        self.listen()

    def answer(self, request):
        path = request.url.path
        assert request.headers["Authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/")
        if request.method == "HEAD" or request.url.query:
            return error(403, "AccessDenied")
        if path.split("/")[1] not in {volume["id"] for volume in self._world.all("volume")}:
            return error(404, "NoSuchBucket")
        if request.method == "PUT":
            self.files[path] = request.content
            return httpx.Response(200)
        if path not in self.files:
            return error(400, "InvalidArgument")
        if request.method == "DELETE":
            del self.files[path]
            return httpx.Response(204)
        size = len(self.files[path])
        return httpx.Response(206, content=self.files[path][:1], headers={"Content-Range": f"bytes 0-0/{size}"})


def error(status, code):
    return httpx.Response(status, text=f"<Error><Code>{code}</Code></Error>")
