import io
import os
import subprocess
import sys
import threading

import pytest

from runpod_iac import __version__
from runpod_iac._cli.app import COMMANDS
from runpod_iac._events import Event
from runpod_iac._terminal import progress, terminal
from tests.support.process import RPCTL
from tests.support.stacks import ENDPOINT


@pytest.mark.parametrize("command", ["", "state", "sandbox", *COMMANDS])
def test_every_help_has_an_example(world, command):
    example = world.ok(*command.split(), "--help").out.partition("Example:")[2]
    assert f"rpctl {command}" in example


@pytest.mark.slow
def test_help_imports_neither_httpx_nor_jsonschema():
    script = "import sys; from runpod_iac._cli.app import run; run(['--help']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in modules
    assert not {"httpx", "jsonschema"} & set(modules)


def test_version(world):
    assert world.ok("--version").out == f"rpctl {__version__}\n"


def test_shell_completion():
    asking = {"_RPCTL_COMPLETE": "complete_bash", "COMP_WORDS": "rpctl plan --det", "COMP_CWORD": "2"}
    assert (
        subprocess.run(RPCTL, env=os.environ | asking, capture_output=True, text=True).stdout == "--detailed-exitcode\n"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "paln",
        "plan --nope",
        "--stage prod plan",
        "plan --var tag",
        "plan --parallelism 0",
        "plan --wait-timeout 5",
        "plan --json --markdown",
        "plan --env-file missing.env",
        "plan --state ftp://x",
        "plan --target endpoint.nope",
        "plan -f missing/",
        "output nope",
        "state show endpoint.nope",
    ],
)
def test_a_usage_error_exits_1_with_a_remedy(world, arguments):
    world.write(ENDPOINT)
    headline, remedy = world.refused(*arguments.split()).splitlines()
    assert headline.startswith("Error: ")
    assert remedy.startswith("  ")


def test_detailed_exitcode(world):
    world.write(ENDPOINT)
    assert (world.run("plan").code, world.run("plan", "--detailed-exitcode").code) == (0, 2)
    world.apply()
    assert world.run("plan", "--detailed-exitcode").code == 0


def test_apply_asks_on_a_terminal_and_needs_yes_without_one(world):
    world.write(ENDPOINT)
    world.patch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert "Pass --yes" in world.refused("apply")
    world.patch.setattr(terminal, "is_terminal", lambda stream: stream is sys.stdin)
    world.patch.setattr(sys, "stdin", io.StringIO("n\ny\n"))
    assert "Cancelled" in world.refused("apply")
    world.ok("apply")
    assert len(world.all("endpoint")) == 1


def test_colour_is_for_a_terminal_without_no_color(world):
    world.write(ENDPOINT)
    world.env(TERM="xterm")
    assert "\x1b" not in world.ok("plan").out
    world.patch.setattr(terminal, "is_terminal", lambda stream: True)
    assert "\x1b[32m" in world.ok("plan").out
    world.env(NO_COLOR="1")
    assert "\x1b" not in world.ok("plan").out


def test_text_from_a_stack_cannot_take_over_the_terminal(world):
    world.write(ENDPOINT + r'env.A = "\u001b[2J\u009b31m\u202e\r"' + "\n" + r'name = "a\u001b]0;b\u0007"')
    said = world.ok("apply", "--yes").text + world.ok("state", "list").text
    assert not set(said) & set("\x1b\x9b\u202e\r\x07")


def test_plan_json_has_the_promised_shape(world):
    world.deploy(ENDPOINT)
    world.edit("v1", "v2")
    plan = world.ok("plan", "--json").json()
    assert plan["format_version"] == 1
    assert plan.keys() == {
        "format_version",
        "changes",
        "notes",
        "cost",
        "checks",
        "canaries",
        "left_alone",
        "watches",
        "fills",
    }
    field = {"path": "image", "before": "acme/app:v1", "after": "acme/app:v2", "cause": "edit", "secret": False}
    assert plan["changes"][0].pop("cost").keys() == plan["cost"].keys()
    assert plan["changes"] == [
        {"address": "endpoint.api", "action": "update", "fields": [field], "effects": ["rolls-workers"], "reasons": []}
    ]


@pytest.mark.parametrize(
    ("image", "status", "code"), [("v1", "applied", 0), ("missing", "rolled-back", 3), ("a b", "refused", 1)]
)
def test_apply_json_ends_with_the_outcome(world, image, status, code):
    world.write(ENDPOINT.replace("v1", image))
    result = world.run("apply", "--yes", "--json")
    last = result.events()[-1]
    assert (last["event"], last["status"], last["exit_code"], result.code) == ("outcome", status, code, code)


def test_a_long_wait_has_a_heartbeat(monkeypatch):
    beat = threading.Event()
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(terminal, "err", lambda text: text.startswith("Still going: pod.box") and beat.set())
    with progress.Progress() as listener:
        listener(Event("started", "pod.box", "verify"))
        assert beat.wait(60)


def test_init_writes_a_stack_that_applies_and_never_overwrites(world):
    world.ok("init")
    assert (world.folder / "stack.schema.json").read_text() == world.ok("schema").out
    world.apply()
    assert "already exists" in world.refused("init")


def test_the_sandbox_needs_no_key_keeps_its_account_and_has_its_own_state(world):
    world.env(RUNPOD_API_KEY=None)
    world.deploy(ENDPOINT, "--sandbox")
    assert (world.requests, world.state_path().exists()) == ([], False)
    world.ok("sandbox", "reset")
    assert world.changes("--sandbox")["endpoint.api"]["action"] == "create"


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ('apikey = "right"', []),
        ('apikey = "wrong"\n[default]\napi_key = "right"', []),
        ('[default]\napi_key = "wrong"\n[work]\napi_key = "right"', ["--profile", "work"]),
    ],
)
def test_the_key_comes_from_the_config_file(world, config, arguments):
    world.env(RUNPOD_API_KEY=None, HOME=str(world.folder))
    world.write(config, ".runpod/config.toml")
    world.write(ENDPOINT)
    world.settings.api_key = "right"
    assert list(world.changes(*arguments)) == ["endpoint.api"]


@pytest.mark.parametrize("origin", ["http://example.invalid", "ftp://127.0.0.1", "127.0.0.1:9", "http://[::1"])
def test_the_key_travels_in_plain_http_on_loopback_only(world, origin):
    world.write(ENDPOINT)
    world.env(RUNPOD_API_BASE_URL=origin)
    assert "RUNPOD_API_BASE_URL" in world.refused("plan")
    assert world.requests == []
