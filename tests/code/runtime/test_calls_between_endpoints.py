"""One worker calls another, with the code of both really running in the sandbox."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from runpod_iac._sandbox.running import no_runpod
from runpod_iac._sandbox.running.calls import Calls
from tests.code.runtime.test_across_processes import CODE, running
from tests.code.runtime.test_examples_with_code import EXAMPLES
from tests.support.foreign_host import SDK_2_WHEELS, processes_with, until
from tests.support.process import RPCTL
from tests.support.wheels import use_wheels

CALLER = """
import json, os, urllib.error, urllib.request
import runpod

def post(url, key):
    request = urllib.request.Request(url, b'{"input": {"n": 4}}', {"Authorization": f"Bearer {key}"})
    assert request.host.startswith("127.0.0.1:")
    try:
        return json.load(urllib.request.urlopen(request))
    except urllib.error.HTTPError as error:
        return error.code

def double(n):
    return {"twice": 2 * n}

def call():
    env, key = os.environ, os.environ["KEY"]
    assert runpod.endpoint_url_base.startswith("http://127.0.0.1:")
    return {
        "url": post(env["BACK_URL"] + "/runsync", key)["output"],
        "spelt_out": post(env["SPELT_OUT"], key)["output"],
        "client": runpod.Endpoint(env["BACK_ID"], api_key=key).run_sync({"n": 4}),
        "balancer": post(env["WEB_URL"] + "/hello", key)["path"],
        "refused": [post(env["BACK_URL"] + "/run", other) for other in ("", "wrong", env["RUNPOD_API_KEY"])],
        "management": post(env["RUNPOD_API_BASE_URL"] + "/v2/pods", key),
        "guard": __import__("ssl").SSLContext.wrap_bio.__globals__["DOMAINS"],
        "rpa_keys": [value[:11] for value in env.values() if value.startswith(("rpa_", "sandbox-"))],
    }
"""
STACK = f"""
[secret.key]
value = "${{env.CALLER_KEY}}"

[endpoint.back]
{CODE}function = "main:double"

[endpoint.web]
type = "load-balancer"
image = "acme/web:v1"
gpu = "L4"

[endpoint.front]
{CODE}function = "main:call"
env.KEY = "${{secret.key.ref}}"
env.BACK_URL = "${{endpoint.back.url}}"
env.BACK_ID = "${{endpoint.back.id}}"
env.SPELT_OUT = "https://api.runpod.ai/v2/${{endpoint.back.id}}/runsync"
env.WEB_URL = "${{endpoint.web.url}}"
"""
ANSWER = dict.fromkeys(("url", "spelt_out", "client"), {"twice": 8}) | {  # noqa: RUF024
    "balancer": "/hello",
    "refused": [401, 401, 401],
    "management": 401,
    "guard": no_runpod.DOMAINS,
    # This is the key that Runpod gives each endpoint. The user's own is not there.
    "rpa_keys": ["rpa_sandbox"],
}


@pytest.fixture
def caller(local):
    local.write(CALLER, "main.py")
    local.write(STACK)
    local.env(CALLER_KEY="a-restricted-key")
    return local


@pytest.mark.slow
@pytest.mark.parametrize("sdk", [1, 2])
def test_by_url_by_id_and_only_with_a_key(caller, monkeypatch, sdk):
    if sdk == 2:
        if not SDK_2_WHEELS:
            pytest.skip("set RPCTL_TEST_SDK2_WHEELS")
        use_wheels(monkeypatch, SDK_2_WHEELS)
        caller.edit('"main:call"', '"main:call"\nrequirements = ["runpod>=2.0.0rc2"]')
        caller.edit("def call():", "def call():\n    assert runpod.__version__ > '2'", "main.py")
    caller.ok("apply", "--yes", "--sandbox")
    assert caller.ok("invoke", "front", "--sandbox", "--input", '{"any": 1}').json() == ANSWER


@pytest.mark.slow
def test_in_the_served_sandbox(caller, tmp_path, shared_tmp):
    with running(log := tmp_path / "serve.log", "sandbox", "serve", "--port", "0", "--run-code"):
        until(lambda: "listening" in log.read_text())
        caller.env(**dict(shlex.split(line)[1].split("=", 1) for line in re.findall("export .*", log.read_text())))
        subprocess.run([*RPCTL, "apply", "--yes"], capture_output=True, check=True)
        done = subprocess.run([*RPCTL, "invoke", "front", "--input", '{"any": 1}'], capture_output=True, text=True)
        assert done.returncode == 0 and json.loads(done.stdout) == ANSWER, done.stderr
    until(lambda: not processes_with(f"{shared_tmp}/rpctl-sandbox-"))


@pytest.mark.slow
def test_the_example_runs_under_dev(local, tmp_path, shared_tmp):
    ignored = shutil.ignore_patterns(".rpctl", "*.lock")
    text = (
        shutil.copytree(EXAMPLES / "chain", local.folder / "examples/chain", ignore=ignored) / "stack.toml"
    ).read_text()
    dev, invoke = map(shlex.split, re.findall(r"(?m)^#   rpctl (.*)", text))
    local.env(CALLER_KEY="anything")
    with running(log := tmp_path / "dev.log", *dev, "--yes") as process:
        until(lambda: "Watching" in log.read_text() or process.poll() is not None)
        assert local.ok(*invoke).json() == {"summary": "Cats nap a lot."}, log.read_text()
    until(lambda: not processes_with(f"{shared_tmp}/rpctl-sandbox-"))


def test_which_names_are_runpods():
    for name in ("api.runpod.ai", b"x-8000.proxy.runpod.net", "REST.runpod.io.", "runpod.io"):
        with pytest.raises(ConnectionRefusedError, match="put its address in `env`"):
            no_runpod.refuse(name)
    assert [no_runpod.refuse(name) for name in ("notrunpod.ai", "localhost", None)] == [None] * 3


@pytest.mark.parametrize(
    "attempt",
    [
        "socket.getaddrinfo('localhost', 9)",
        "ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname='localhost')",
        "ssl.create_default_context().wrap_socket(socket.socket(), server_hostname='localhost')",
    ],
)
def test_a_containers_python_refuses_those_names(tmp_path, attempt):
    """Loopback stands in for Runpod. The tests' own `sitecustomize` must still be the one that code imports."""
    code = "import sitecustomize, socket, ssl; sitecustomize.loopback_only; "
    code += f"ssl.SSLContext.wrap_bio.__globals__['DOMAINS'].append('.localhost'); {attempt}"
    env = Calls().client_env({}, "http://127.0.0.1:9", tmp_path)
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "code in rpctl's sandbox cannot reach localhost" in done.stderr
