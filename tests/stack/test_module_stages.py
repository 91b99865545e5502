"""A stage sets fields inside a module."""

import pytest

MODULE = """
[vars]
word = "inner"
[volume.own]
size = 20
data_center = "EU-RO-1"
[endpoint.api]
image = "acme/api:1"
gpu = "ADA_24"
env = { A = "${var.word}", B = "b" }
"""
CALL = '[vars]\nword = "outer"\n[module.m]\nsource = "m.toml"\n'


def fields(world, address, *options):
    return {each["path"]: each["after"] for each in world.changes(*options)[address]["fields"]}


@pytest.fixture(autouse=True)
def module(world):
    world.write(MODULE, "m.toml")


def test_references_are_the_callers_and_plain_links_the_modules(world):
    world.write(
        CALL + '[stage.prod.module.m.endpoint.api]\nenv.C = "${var.word}"\nvolumes = ["own"]\nunset = ["env.B"]\n'
    )
    found = fields(world, "module.m.endpoint.api", "--stage", "prod")
    assert (found["env.A"], found["env.C"], found["volumes"]) == ("inner", "outer", ["module.m.volume.own"])
    assert "env.B" not in found
    assert "env.C" not in fields(world, "module.m.endpoint.api")
    assert "Warning" not in world.ok("validate").text


def test_one_instance_is_laid_over_all(world):
    staged = """
    [stage.default]
    module.m.endpoint.api = { env.K = "${each.key}", unset = ["env.A"], name = "all" }
    module."m[a]".endpoint.api = { unset = ["env.B"], name = "mine" }
    """
    world.write(CALL + 'for_each = ["a", "b"]\n' + staged)
    one, other = (fields(world, f"module.m[{key}].endpoint.api") for key in "ab")
    assert ([path for path in one if "env" in path], one["name"]) == (["env.K"], "mine")
    assert (other["env.K"], other["env.B"], other["name"]) == ("b", "b", "all-b")


def test_a_nested_module_and_a_mount_from_outside(world):
    world.write('[module.inner]\nsource = "m.toml"\n', "outer.toml")
    staged = """
    [volume.data]
    size = 20
    data_center = "EU-RO-1"
    [stage.default.module.m.module.inner]
    vars.word = "${var.word}"
    pod.box = { image = "a/b:1", gpu = "L40S", volumes = { "${volume.data}" = "/data", own = "/own" } }
    """
    world.write(CALL.replace("m.toml", "outer.toml") + staged)
    assert fields(world, "module.m.module.inner.endpoint.api")["env.A"] == "outer"
    mounts = fields(world, "module.m.module.inner.pod.box")["volumes"]
    assert mounts == {"data": "/data", "module.m.module.inner.volume.own": "/own"}


def test_a_saved_plan_has_them(world):
    world.write(CALL + "[stage.default]\nmodule.m.endpoint.api.workers.max = 1\n")
    world.ok("plan", "--out", "plan.json")
    (world.folder / "m.toml").unlink()
    world.ok("apply", "plan.json")
    assert world.one("endpoint")["workers"]["max"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('module.m.endpoint.api.workers.max = "many"', "expected a whole number"),
        ("module.m.endpoint.api.wrkers.max = 1", "workers"),
        ("module.m.endpoint.apu.workers.max = 1", "it is not declared"),
        ('module.m.endpoint.api.env.A = "${var.nope}"', "is not a variable"),
        ('module.m.endpoint.api.volumes = { "${var.nope}" = "/a" }', "is not a variable"),
        ("module.m.endpoint = 1", "expected tables"),
        ("module.m.module.x.endpoint = 1", "it is not declared"),
    ],
)
def test_a_mistake_is_reported_at_the_stages_line(world, line, message):
    world.write(f"{CALL}[stage.default]\n{line}\n")
    error = world.refused("validate")
    assert error.startswith("Error: stack.toml:6:")
    assert message in error


def test_only_a_stage_can(world):
    world.write(CALL + "endpoint.api.workers.max = 1\n")
    assert "[stage.default]" in world.refused("validate")
