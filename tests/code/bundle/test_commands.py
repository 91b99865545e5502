"""`init --code` and `lock`, and what a plan makes of a folder of code."""

import re
from pathlib import Path

import pytest

from tests.code.bundle.helpers import MAIN
from tests.support.wheels import make_wheel, use_wheels
from tests.support.world import API_KEY

STACK = """
[endpoint.api]
code = "."
function = "main:predict"
requirements = ["alpha"]
gpu = "L40S"
env.TOKEN = "${env.TOKEN}"

[stage.prod]
endpoint.api.requirements = ["beta"]
"""
TOKEN = "the-stacks-own-secret"
MANUAL = (Path(__file__).parents[3] / "docs/code.md").read_text().partition("## Tasks")[0]


@pytest.fixture(autouse=True)
def wheels(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for name in ("alpha", "beta", "runpod"):
        make_wheel(folder, name, "1.0")
    use_wheels(monkeypatch, folder)
    return folder


@pytest.fixture
def project(world):
    world.write(STACK)
    world.write(MAIN, "main.py")
    world.env(TOKEN=TOKEN)


def test_the_starter_is_valid_and_applies(world):
    assert "rpctl invoke endpoint.api" in world.ok("init", "--code", "-f", "hello").out
    assert world.ok("validate", "-f", "hello").err == ""
    world.apply("-f", "hello")
    assert "already exists" in world.refused("init", "--code", "-f", "hello")


def test_the_starter_keeps_a_main_that_is_there(world):
    world.write("mine = 1", "main.py")
    assert "kept your main.py" in world.ok("init", "--code").out
    assert (world.folder / "main.py").read_text() == "mine = 1"


def test_lock_covers_every_stage_with_no_key_or_secret(world, project, wheels):
    world.env(TOKEN=None, RUNPOD_API_KEY=None)
    assert {"+ alpha 1.0", "+ beta 1.0"} < set(world.ok("lock").out.splitlines())
    make_wheel(wheels, "beta", "2.0")
    assert world.ok("lock").out == "stack.lock is up to date.\n"
    assert world.ok("lock", "--upgrade").out.startswith("~ beta 1.0 -> 2.0\nWrote stack.lock.")
    assert world.requests == []


def test_lock_drops_the_pins_of_a_resource_that_is_gone(world, project):
    world.ok("lock")
    world.write(STACK.replace("endpoint.api", "endpoint.new").replace("alpha", "beta"))
    assert "- alpha 1.0" in world.ok("lock").out


def test_lock_with_no_code_writes_nothing(world):
    world.ok("init")
    assert "nothing to lock" in world.ok("lock").out
    assert not (world.folder / "stack.lock").exists()


def test_what_rpctl_writes_beside_the_code_is_no_change(world, project):
    world.apply()
    world.ok("plan", "--stage", "prod", "--out", "saved")
    world.ok("init", "-f", "other.toml")
    world.edit("[stage.prod]", "# A comment\n[stage.prod]")
    assert world.changes() == {}


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def other(): ...", "stack.toml:3: endpoint.api: main.py does not define `predict`"),
        (MAIN + "def (", "main.py:3: endpoint.api: syntax error"),
        (MAIN + f"KEY = '{API_KEY}'", "main.py:3: endpoint.api: the code holds the value of RUNPOD_API_KEY"),
        (MAIN + f"KEY = '{TOKEN}'", "the code holds the value of env.TOKEN"),
    ],
)
def test_bad_code_is_refused_before_any_write(world, project, text, expected):
    world.write(text, "main.py")
    error = world.refused()
    assert expected in error
    assert API_KEY not in error + world.on_disk(but=["main.py"])
    assert TOKEN not in error + world.on_disk(but=["main.py"])


def test_requirements_that_do_not_resolve_point_at_their_line(world, project):
    world.edit("alpha", "missing")
    assert "stack.toml:4: endpoint.api: the requirements do not resolve" in world.refused()
    assert "stack.toml:4: endpoint.api: the requirements do not resolve" in world.refused("lock")


@pytest.mark.parametrize("text", re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
def test_the_stacks_in_the_manual_apply(world, wheels, text):
    make_wheel(wheels, "transformers", "1.0", ["torch"])
    world.write(MAIN, "src/main.py")
    world.write("import runpod\n\nrunpod.serverless.start({'handler': print})\n", "handler.py")
    world.write("[project]\nname = 'app'\nversion = '1'\ndependencies = ['transformers']\n", "pyproject.toml")
    world.deploy(text)
    assert "pytorch" in world.one("endpoint")["image"]
