"""Secrets are planted in every field, live value, URL, log and error. None shows in any output or file."""

import base64
import gzip
import io
import json
import logging
import random
import re
import string
import traceback
import zlib
from contextlib import suppress
from urllib.parse import quote

import httpx
import pytest

import runpod_iac
from runpod_iac._cli.app import COMMANDS
from runpod_iac._code.bundle import Bundle
from runpod_iac._code.carrier import launch_in
from runpod_iac._commands.dev.view import DevConsole
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import KINDS
from runpod_iac._structs import as_json
from tests.code.shipping.helpers import without_uv
from tests.commands.helpers import event, stream
from tests.support.git import git, on_disk  # noqa: F401
from tests.support.stacks import rewriting
from tests.support.volumes import use_gateway
from tests.support.world import problem

MARK = "QZJX"
"""Each secret holds it every few characters, so that even a part of one is noticed."""

STACK = """
[secret.s]
value = "${file:key.pem}"
[registry.r]
username = "me"
password = "${env.PASSWORD}"
[volume.data]
size = 20
data_center = "EU-RO-1"
[template.base]
image = "acme/base:v1"
script = "login ${env.TOKEN}"
[endpoint.api]
image = "acme/app:v1"
gpu = "ADA_24"
registry = "r"
workers = { min = 1, max = 2 }
command = ["serve", "--token", "${env.TOKEN}", "${env.PASSWORD}"]
env = { URL = "postgres://me:${env.PASSWORD}@db", BATCH = "${env.BATCH}", PLAIN = "one" }
check = { input = { token = "${env.TOKEN}" } }
[endpoint.web]
type = "load-balancer"
image = "acme/web:v1"
gpu = "ADA_24"
command = ["serve"]
check = { path = "/ping?token=${env.TOKEN}" }
[pod.box]
image = "acme/box:v1"
gpu = "RTX 4090"
ssh = true
ports = ["22/tcp"]
command = ["sleep", "infinity"]
[task.train]
image = "acme/train:v1"
gpu = "RTX 4090"
command = "train ${env.TOKEN}"
[output]
url = "${endpoint.api.url}"
"""
READING = [
    *("graph", "graph --dot", "lock", "validate --json"),
    *("cost", "cost --json", "cost --markdown"),
    *("validate", "schema", "catalog", "catalog --json", "doctor", "doctor --json"),
    *("plan", "plan --json", "plan --markdown", "plan --fail-on-drift", "plan --out plan.json"),
    *("status", "status --json", "output", "output url", "output --json"),
    *("history 1", "history 1 --json"),
    *("history", "history --json", "state list", "state list --json", "state stages"),
    *("state show endpoint.api", "state show endpoint.api --json", "ssh pod.box --print"),
    *("ls volume.data", "ls volume.data --json", "cp stack.toml volume.data:"),
    *("logs pod.box", "logs endpoint.api", "invoke endpoint.api --input @job.json"),
    *("invoke endpoint.api --input @job.json --stream", "invoke endpoint.web --method GET"),
]
WRITING = [
    "pull --yes",
    *("apply plan.json", "apply --yes", "apply --yes --json", "restart endpoint.api", "restart pod.box"),
    *("run task.train", "run task.train --detach", "logs task.train", "run task.train --stop"),
    *("rollback --yes", "rollback --yes --json", "state migrate", "login", "init"),
    *(
        "history --all",
        "history --all --json",
        "state mv template.base template.b",
        "state mv template.b template.base",
    ),
    *("state rm volume.data", "import --all", "sandbox reset", "destroy --yes --json", "destroy --yes"),
    "state rename old",
    "dev --yes",
]
GIVEN_FILES = ["key.pem", "secrets.env", "job.json", "config.toml"]


class Planted:
    """A deployed stack, with random secrets in each place that rpctl takes one from."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.token, key, saved_key, s3_key, proxy_password, line = (self._secret() for _ in range(6))
        password = self._secret("\"'\\ &<é/%")
        self.credentials = [key, saved_key, s3_key, proxy_password]
        self.secrets = self.echoed = [*self.credentials, self.token, line, password]
        world.env(RUNPOD_API_KEY=None, HOME=str(world.folder), PASSWORD=password, BATCH="1")
        world.env(AWS_SECRET_ACCESS_KEY=s3_key, HTTPS_PROXY=f"http://me:{proxy_password}@127.0.0.1:9")
        use_gateway(world)
        world.env(RUNPOD_S3_SECRET_ACCESS_KEY=s3_key)
        world.write(f"RUNPOD_API_KEY={key}\nTOKEN={self.token}\n", "secrets.env")
        world.write(f'[other]\napi_key = "{saved_key}"\n', ".runpod/config.toml")
        world.write(f"-----BEGIN-----\n{line}\n-----END-----\n", "key.pem")
        world.write(json.dumps({"prompt": self.echo()}), "job.json")
        world.write(STACK)
        world.patch.setattr(DevConsole, "is_closed", True)
        self.key = key

    def _secret(self, odd=""):
        parts = (self.random.choices(string.ascii_letters + string.digits + odd * 8, k=3) for _ in range(6))
        return "".join(MARK + "".join(part) for part in parts) + "0"

    def echo(self):
        """Every secret, each in a spelling of its own."""
        spellings = [
            str,
            json.dumps,
            lambda text: json.dumps(json.dumps(text)),
            repr,
            quote,
            lambda text: text[:9] + "\x1b[31m" + text[9:],
            lambda text: text[:30] + "...",
        ]
        return " ".join(self.random.choice(spellings)(secret) for secret in self.echoed)

    def deploy(self):
        for image in ("acme/app:v1", "acme/app:v2"):
            self.world.edit("acme/app:v1", image)
            self.check("apply --yes", code=0)

    def plant_live(self):
        """Someone pastes the secrets into the console, and Runpod's logs and replies hold them too."""
        world = self.world
        for address in ("endpoint.web", "pod.box"):
            env = world.live(address).get("env", {}) | {"THEIRS": self.echo()}
            world.edit_live(address, args=json.dumps({"cmd": ["serve", *self.secrets]}), env=env)
        world.edit_live("endpoint.api", image=f"acme/app:{self.token}", name=f"app-{self.key}")
        world.console("POST", "/v2/templates", {"name": "theirs", "image": "a/b:1", "args": f"run {self.token}"})
        self.plant_names()
        world.on("GET", "/v2/.*/logs", self._log, times=None)
        world.on("GET", ".*/", lambda request, forward: httpx.Response(200, text=self.echo()), times=None)
        world.on("GET", "/v2/pods.*", rewriting(lambda each: each.update(statusMessage=self.echo())), times=None)

    def plant_names(self):
        world = self.world
        world.console("POST", "/v2/network-volumes", {"name": self.echo(), "size": 10, "dataCenter": "EU-RO-1"})
        world.console("POST", "/v2/registries", {"name": f"r-{self.token}", "username": "u", "password": "theirs"})
        world.console("POST", "/v2/templates", {"name": f"t-{self.key}", "image": "a/b:1"})
        world.clock.ahead += 86400

    def _log(self, request, forward):
        lines = [(self.echo(), "container"), (self.echo(), "system")]
        for pod in self.world.all("pod"):
            if token := pod["id"] in request.url.path and pod["env"].get("RPCTL_TASK_TOKEN"):
                lines += [(f"RPCTL_TASK_EXIT {token} 0", "container")]
        return stream(*(event(f"2026-01-01T00:00:0{n}Z/{n}", *line) for n, line in enumerate(lines)))

    def fail(self, method, path=".*"):
        status = self.random.choice([400, 403, 422, 500])
        self.world.on(method, path, lambda request, forward: problem(status, self.echo()), times=None)

    def check(self, command, code=None):
        words = command.split()
        # These two never read the stack, so Runpod has nothing of it to echo.
        self.echoed = self.credentials if words[0] in ("catalog", "login") else self.secrets
        shared = [] if words[0] in ("schema", "sandbox") else ["--env-file", "secrets.env", "--verbose"]
        self.world.patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(self.key.encode())))
        result = self.world.run(*words, *shared)
        assert MARK not in result.text.upper(), f"{command}: {result.text}"
        assert "--help`." not in result.err
        assert code in (None, result.code), result.text
        if "--json" in words and result.out:
            assert result.events() if words[0] in ("apply", "destroy", "rollback") else result.json() is not None
        return result

    def check_files(self):
        for path in self.world.folder.rglob("*"):
            if path.is_file() and path.name not in GIVEN_FILES:
                assert_unmarked(path.read_bytes(), path)


def unpacked(data):
    """The data, and whatever is packed in it: base64, gzip and the files of a bundle, at any depth."""
    yield data
    with suppress(RpctlError):
        yield from (file.data for file in Bundle.from_bytes(data).files.values())
    if data.startswith(b"\x1f\x8b"):
        with suppress(EOFError, OSError, zlib.error):
            yield from unpacked(gzip.decompress(data))
    for encoded in re.findall(rb"[A-Za-z0-9+/]{24,}", data):
        with suppress(ValueError):
            yield from unpacked(base64.b64decode(encoded + b"=="))


def assert_unmarked(data, place):
    for each in unpacked(data):
        # Four letters turn up in random bytes by chance, and a secret has its mark every seven.
        is_text = each.isascii() and not re.search(rb"[A-Za-z0-9+/]{200}", each)
        assert not re.search(f"(?is){MARK}{'' if is_text else '.{3,18}' + MARK}".encode(), each), place


def test_every_command_is_covered():
    covered = {name for name in COMMANDS for line in READING + WRITING if f"{line} ".startswith(f"{name} ")}
    # The served sandbox reads no stack and needs no credential.
    assert set(COMMANDS) - covered == {"sandbox serve"}


@pytest.mark.slow
def test_in_live_values_logs_and_replies(world):
    planted = Planted(world, 1)
    planted.deploy()
    planted.plant_live()
    said = {command: planted.check(command).out for command in READING}
    planted.check_files()
    for command in ("plan", "plan --json", "plan --markdown", "logs pod.box", "invoke endpoint.api --input @job.json"):
        assert "(secret)" in said[command], command
    assert all("(secret)" in out for command, out in said.items() if command.startswith("cost"))
    for command in WRITING:
        planted.check(command, code=0 if command.startswith("dev") else None)
        planted.check_files()


@pytest.mark.slow
def test_in_the_names_of_what_is_imported(world):
    planted = Planted(world, 2)
    planted.deploy()
    planted.plant_names()
    planted.check("import --all", code=0)
    planted.check_files()
    planted.check("plan --detailed-exitcode", code=0)
    world.edit("size = 10", "size = 30")
    planted.check("apply --yes", code=0)
    planted.check_files()
    assert [each["size"] for each in world.all("volume") if MARK in each["name"]] == [30]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "method"), [(3, "GET"), (4, "POST|PATCH|PUT|DELETE")])
def test_in_errors(world, seed, method):
    planted = Planted(world, seed)
    planted.deploy()
    world.edit('"one"', '"two"')
    planted.fail(method)
    said = {command: planted.check(command).err for command in READING + WRITING}
    assert "(secret)" in said["apply --yes"]
    planted.check_files()


@pytest.mark.parametrize("kind", KINDS)
def test_in_every_field(world, kind):
    planted = Planted(world, kind)
    table = re.search(rf"\[{kind}\.\w+\]\n([^[].*\n)*", STACK)
    for path in KINDS[kind].by_path:
        reference = planted.random.choice(["${env.TOKEN}", "${env.PASSWORD}", "x-${env.TOKEN}"])
        value = planted.random.choice([f'"{reference}"', f'"{reference}"', f'["{reference}"]'])
        kept = [line for line in (table[0].splitlines()[1:] if table else []) if line.startswith(("image", "gpu"))]
        kept = [line for line in kept if not line.startswith(path.partition(".")[0])]
        world.write("\n".join([f"[{kind}.x]", *kept, f"{path} = {value}", ""]))
        planted.check(planted.random.choice(["plan", "plan --json", "plan --markdown"]))


WITH_CODE = """
[stack]
name = "app"
state = "git"
[vars]
note = "plain"
[stage.prod]
[stage."pr-*"]
[secret.s]
value = "${file:keys/${stack.stage}.txt}"
[endpoint.api]
code = "."
function = "main:predict"
gpu = "ADA_24"
env = { TOKEN = "${env.TOKEN}", NOTE = "${var.note}" }
"""


@pytest.mark.slow
def test_in_bundles_histories_saved_plans_and_on_the_git_remote(world, on_disk):  # noqa: F811
    planted = Planted(world, 7)
    on_disk.clone(world.folder)
    without_uv(world)
    issued = f"hf_{planted._secret()}"
    given = ["keys/prod.txt", "keys/pr-1.txt", ".streamlit/secrets.toml", ".npmrc", "terraform.tfstate"]
    for name in given:
        world.write(planted._secret(), name)
    world.write(WITH_CODE)
    world.write("key.pem\njob.json\n", ".rpctlignore")
    world.write("def predict():\n    return 'shipped'\n", "main.py")
    world.write(json.dumps({"outputs": [issued]}), "train.ipynb")
    planted.check("apply --yes --stage pr-1", code=1)
    (world.folder / "train.ipynb").unlink()
    planted.check(f"apply --yes --stage pr-1 --var note={issued}", code=1)
    planted.check("apply --yes --stage pr-1", code=0)
    (endpoint,) = world.all("endpoint")
    pasted = {"NOTE": f"Authorization=Bearer {planted._secret()}"}
    world.console("PATCH", f"/v2/serverless/{endpoint['id']}", {"env": endpoint["env"] | pasted})
    planted.check("pull --yes --stage pr-1", code=4)
    world.edit("shipped", "shipped again", "main.py")
    planted.check("plan --stage pr-1 --out plan.json", code=0)
    for command in ("apply plan.json", "history 2 --stage pr-1", "rollback --yes --stage pr-1"):
        planted.check(command, code=0)

    ids = git(on_disk.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname) %(objecttype)").decode()
    places = {
        "remote": [git(on_disk.path, "cat-file", *line.split()[::-1]) for line in ids.splitlines()],
        "env": [launch_in(world.one("endpoint")["env"]).archive],
        "saved plan": [(world.folder / "plan.json").read_bytes()],
        "folder": [path.read_bytes() for path in world.folder.glob(".rpctl/**/*") if path.is_file()],
    }
    places["folder"] += [(world.folder / name).read_bytes() for name in ("stack.toml", "stack.lock")]
    for place, contents in places.items():
        for data in contents:
            assert_unmarked(data, place)
        # Finding the code shows that the search reaches into bundles.
        assert place == "folder" or any(b"'shipped" in each for data in contents for each in unpacked(data)), place


def test_in_arguments(world):
    planted = Planted(world, 5)
    world.env(RUNPOD_API_KEY=planted.key, TOKEN=planted.token)
    for secret in (planted.key, planted.token):
        for line in (f"plan {secret}", f"plan --parallelism {secret}", f"plan --target {secret}", f"logs {secret}"):
            assert MARK not in world.refused(*line.split())
    assert MARK not in world.refused(planted.key)


@pytest.mark.parametrize("failing", [None, "GET", "PATCH"])
def test_in_the_python_api(world, caplog, failing):
    planted, said = Planted(world, 6), []
    planted.deploy()
    planted.plant_live()
    if failing:
        planted.fail(failing)
    caplog.set_level(logging.DEBUG)
    try:
        plan = runpod_iac.plan(runpod_iac.load(env_files="secrets.env"))
        said += [plan.changes, plan.notes]
        said.append(as_json(runpod_iac.apply(plan, on_event=said.append)))
    except runpod_iac.RpctlError as error:
        said += [repr(error), vars(error), traceback.format_exception(error)]
        assert failing
    assert "(secret)" in str(said)
    assert MARK not in str(said) + caplog.text
    planted.check_files()
