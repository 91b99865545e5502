"""Tasks that are functions, and detached tasks, run for real by the sandbox."""

import json
import re
import shlex
import shutil
from pathlib import Path

import httpx
import pytest

import runpod_iac
from runpod_iac import RpctlError
from runpod_iac._sandbox.running import runner
from tests.commands.helpers import LOGS, until
from tests.support.foreign_host import processes_with
from tests.support.volumes import use_gateway

EXAMPLE = Path(__file__).parents[3] / "examples/training-detached"
SECRET = "MARKERlongsecret"
MAIN = """
import asyncio, atexit, os, random, sys

class Array:
    def tolist(self):
        return [1.5]

class Model:
    def __init__(self):
        self.scale = 2

    async def train(self, x, text=""):
        await asyncio.sleep(0)
        atexit.register(print, "after", end="")
        print('{"not": "the result"}', "RPCTL_TASK_RESULT other 00000 00001 AAAA", os.environ["HF_TOKEN"])
        return {"y": x * self.scale, "text": text, "more": [Array(), b"hi", os.environ["HF_TOKEN"]], "error": 0.1}

def blob(size):
    return random.Random(0).randbytes(size).hex()

def save(spelt_out=False):
    with open("/no-mount/model" if spelt_out else os.environ["OUT"], "w") as file:
        file.write("model")

def fail(how="raise"):
    if how == "raise":
        return 1 / 0
    return {"exit": sys.exit, "vanish": os._exit, "odd": lambda code: {"loss": 0.25, "model": object}}[how](0)
"""


def stack(world, function, volume=False):
    world.env(HF_TOKEN=SECRET)
    world.write(MAIN, "main.py")
    text = f'[task.train]\ncode = "main.py"\nfunction = "{function}"\ncpu = "cpu3c-2"\n'
    text += 'env.HF_TOKEN = "${env.HF_TOKEN}"\n'
    if volume:
        use_gateway(world)
        world.deploy(text + 'volumes = { data = "/data" }\n[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n')
    else:
        world.write(text)


def expected(text="", secret=SECRET):
    return {"y": 6, "text": text, "more": [[1.5], "aGk=", secret], "error": 0.1}


@pytest.mark.slow
def test_stdout_has_the_result_and_nothing_else(local):
    stack(local, "main:Model.train")
    text = "é {{ RUNPOD_SECRET_x }} {{{"
    (local.folder / "in.json").write_text(json.dumps({"input": {"x": 3, "text": text}}))
    result = local.ok("run", "task.train", "--input", "@in.json")
    assert result.json() == expected(text, "(secret)")
    assert "the result" in result.err and "after\n" in result.err and SECRET not in result.text
    assert "{{" not in local.writes[0].body["env"]["RPCTL_TASK_INPUT"]
    assert "runpod" not in (local.folder / "stack.lock").read_text().replace("rpctl", "")
    assert local.all("pod") == []


@pytest.mark.slow
def test_python_gets_the_result_unmasked(local):
    stack(local, "main:Model.train")
    assert runpod_iac.invoke(local.folder, "task.train", {"x": 3}) == expected()
    assert local.all("pod") == []


@pytest.mark.slow
def test_a_failure_shows_the_users_frames_once(local):
    stack(local, "main:fail")
    result = local.run("run", "task.train", "--input", "{}")
    with pytest.raises(RpctlError) as raised:
        runpod_iac.invoke(runpod_iac.load(), "train", {})
    assert (result.code, result.out, local.all("pod")) == (1, "", [])
    for text in (result.err, raised.value.message):
        assert (re.findall(r'File "(.*?)"', text), text.count("ZeroDivisionError")) == (["main.py"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "code", "said"), [("exit", 1, "sys.exit"), ("vanish", 3, "left no result"), ("odd", 1, "'loss': 0.25")]
)
def test_a_function_that_gives_no_json_is_no_success(local, how, code, said):
    stack(local, "main:fail")
    result = local.run("run", "task.train", "--input", json.dumps({"how": how}))
    assert (result.code, result.out) == (code, "")
    assert said in result.err


@pytest.mark.slow
def test_code_that_spells_out_a_mount_path_is_told_how_to_reach_the_sandboxs_volume(local):
    stack(local, "main:save", volume=True)
    path = local.folder / "stack.toml"
    local.write(path.read_text().replace('"/data" }', '"/no-mount" }\nenv.OUT = "/no-mount/model"'), path.name)
    with pytest.MonkeyPatch.context() as patch:
        # The sandbox then sees the error and the task's end together, as it does on a busy machine.
        patch.setattr(runner, "_POLL_SECONDS", 1)
        result = local.run("run", "task.train", "--input", '{"spelt_out": true}')
    assert "cannot mount a volume at /no-mount. Give your code that path in `env`" in result.err
    assert "cannot mount" not in local.ok("run", "task.train").err
    assert "model" in local.ok("ls", "volume.data").out


@pytest.mark.slow
def test_a_large_result_arrives_whole_or_fails_clearly(local):
    stack(local, "main:blob", volume=True)
    assert len(local.ok("run", "task.train", "--input", '{"size": 300000}').json()) == 600_000
    local.env(RUNPOD_S3_ACCESS_KEY_ID=None)
    result = local.run("run", "task.train", "--input", '{"size": 3000000}')
    assert (result.code, result.out, local.all("pod")) == (3, "", [])
    assert "too large for its log" in result.err and len(result.err) < 2000
    use_gateway(local)
    assert len(local.ok(*shlex.split(re.search("Then run `rpctl (.*)`", result.err)[1])).json()) == 6_000_000


def test_a_result_that_the_log_has_damaged_is_never_printed(world):
    def cut(request, forward):
        answer = world.sandbox.call("GET", request.url.raw_path.decode())
        return httpx.Response(200, headers={"Content-Type": "text/event-stream"}, text=damaged(answer.text))

    def damaged(text):
        return re.sub(r"( 00000 00001 .{8}).{4}", r"\1", text)

    stack(world, "main:blob")
    world.on("GET", LOGS, cut, times=None)
    result = world.run("run", "task.train", "--input", "{}")
    assert (result.code, result.out) == (3, "")
    assert "is not whole in its log" in result.err


@pytest.mark.slow
def test_a_detached_functions_result_is_found_later(local):
    stack(local, "main:Model.train", volume=True)
    local.ok("run", "task.train", "--detach", "--input", '{"x": 3}')
    assert local.ok("logs", "task.train", "--follow", "--result", "--raw").json() == expected()
    local.ok("run", "task.train", "--stop")
    assert local.ok("logs", "task.train", "--result").json() == expected(secret="(secret)")
    log = local.ok("logs", "task.train")
    assert 'task.train returned: {"y": 6' in log.out and SECRET not in log.text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--", "3"], "takes no words"),
        (["--input", "[1]"], "not a JSON object"),
        (["--input", json.dumps({"x": "x" * 100_000})], "rpctl cp"),
    ],
)
def test_bad_input_makes_no_pod(world, arguments, said):
    stack(world, "main:blob")
    assert said in world.refused("run", "task.train", *arguments)


def test_a_function_that_is_not_there_makes_no_pod(world):
    stack(world, "main:blobb")
    assert "blob" in world.refused("run", "task.train", "--input", "{}")


@pytest.mark.slow
def test_the_example_trains_detached_and_its_model_is_copied_back(local):
    shutil.copytree(EXAMPLE, local.folder / "examples" / EXAMPLE.name, ignore=shutil.ignore_patterns(".rpctl"))
    apply, run, logs, cp = map(shlex.split, re.findall(r"(?m)^#   rpctl (.*)", (EXAMPLE / "stack.toml").read_text()))
    local.apply(*apply[1:])
    # The background process inherits this, and so can be seen to end.
    local.env(STARTED_BY=(host := f"{local.folder} detached"))
    try:
        local.ok(*run)
        assert 'step 300: loss 0.000000\ntask.train returned: {"steps": 300, "loss": 0.0}' in local.ok(*logs).out
        local.ok(*cp)
    finally:
        local.ok("run", "task.train", "--stop", *apply[1:])
        until(lambda: not processes_with(host))
    assert json.loads((local.folder / "line.json").read_text()) == {"slope": 3, "offset": 1}
