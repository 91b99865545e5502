"""Instances, modules and `[moved]` together with the delete gate, the state and other files."""

import shutil

import pytest

MACHINE = 'image = "acme/app:v1"\ngpu = "ADA_24"\nworkers.max = 1\n'
ENDPOINT = f"[endpoint.api]\n{MACHINE}"
CALL = '[module.m]\nsource = "m.toml"\n'
TWICE = CALL + 'for_each = ["a", "b"]\n'
VOLUME = 'size = 10\ndata_center = "EU-RO-1"\n'
NEEDS_A_VARIABLE = "[vars]\nnames = { required = true }\n"


@pytest.fixture(autouse=True)
def module(world):
    world.write(ENDPOINT, "m.toml")


def test_the_advice_for_a_modules_resource_has_its_whole_address(world):
    world.write(ENDPOINT + "protect = true", "m.toml")
    world.deploy(CALL)
    world.write("")
    error = world.refused()
    assert "--allow-delete module.m.endpoint.api." in error
    assert "state rm module.m.endpoint.api`" in error


def test_a_fault_that_the_plan_finds_in_a_module_is_said_once_in_its_own_words(world):
    world.write(f'[volume.x]\n{VOLUME}[volume.y]\n{VOLUME}{ENDPOINT}volumes = ["x", "y"]', "m.toml")
    world.write(TWICE)
    error = world.refused()
    assert error.count("Error") == 1
    assert "m.toml:11: module.m.endpoint.api: volume.x and volume.y are both in EU-RO-1" in error


@pytest.mark.parametrize(
    "call", [CALL + "enabled = false", CALL + "for_each = []", NEEDS_A_VARIABLE + CALL + 'for_each = "${var.names}"']
)
def test_protection_that_is_not_applied_yet_holds_in_a_module_that_is_not_called(world, call):
    world.write('[module.inner]\nsource = "inner.toml"', "m.toml")
    world.write(ENDPOINT, "inner.toml")
    world.deploy(TWICE)
    world.write(ENDPOINT + "protect = true", "inner.toml")
    world.write(call)
    world.refused()
    assert "is protected" in world.ok("destroy", "--yes").text
    assert len(world.all("endpoint")) == 2


def test_protection_that_is_not_applied_yet_holds_when_the_instances_are_not_known(world):
    world.deploy(NEEDS_A_VARIABLE + ENDPOINT + 'for_each = "${var.names}"', "--var", "names=a")
    world.edit("for_each", "protect = true\nfor_each")
    assert "is protected" in world.ok("destroy", "--yes").text
    assert world.one("endpoint")


@pytest.mark.parametrize("default", ["{ required = true }", "{ a = 1 }"])
def test_a_blank_variable_does_not_delete_every_instance(world, default):
    world.deploy(f'[vars]\nnames = {default}\n{ENDPOINT}for_each = "${{var.names}}"', "--var", "names=a")
    assert "its variable is empty" in world.refused("apply", "--yes", "--var", "names=")
    world.apply("--var", "names=[]")
    assert world.all("endpoint") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "typo", "meant", "new"),
    [
        (
            f"[endpoint.acme]\n{MACHINE}",
            ENDPOINT + 'for_each = ["a"]',
            "endpoint.amce",
            "endpoint.acme",
            "endpoint.api[a]",
        ),
        (TWICE.replace(".m]", ".speech]"), TWICE, "module.speach", "module.speech", "module.m"),
        (
            ENDPOINT + 'for_each = ["acme"]',
            ENDPOINT + 'for_each = ["b"]',
            "endpoint.api[acm]",
            "endpoint.api[acme]",
            "endpoint.api[b]",
        ),
    ],
)
def test_a_typo_in_the_old_address_of_a_move_deletes_nothing(world, before, after, typo, meant, new):
    world.deploy(before)
    ids = {each["id"] for each in world.all("endpoint")}
    world.write(f'[moved]\n"{typo}" = "{new}"\n{after}')
    error = world.refused()
    assert f"stack.toml:2: moved: {typo} is not in the state" in error
    assert f"Did you mean `{meant}`?" in error
    world.ok("plan", "--allow-delete", meant)
    world.edit(f'"{typo}"', f'"{meant}"')
    world.apply()
    assert {each["id"] for each in world.all("endpoint")} == ids


def test_a_move_that_has_been_made_does_not_hold_up_later_deletes(world):
    world.deploy(f'[endpoint.api1]\n{MACHINE}for_each = ["a", "b"]')
    moved = '[moved]\n"endpoint.api1[*]" = "endpoint.api2[*]"\n"endpoint.api2" = "endpoint.api"\n'
    world.deploy(f'{moved}{ENDPOINT}for_each = ["a", "b"]')
    world.deploy(f'{moved}{ENDPOINT}for_each = ["c"]')
    assert list(world.state()["resources"]) == ["endpoint.api[c]"]


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("module.m", "module.n", ["n[a]", "n[b]"]),
        ("module.m[*]", "module.n[*]", ["n[a]", "n[b]"]),
        ("module.m[a]", "module.n", ["m[b]", "n"]),
        ("module.m[a]", "module.m[c]", ["m[b]", "m[c]"]),
    ],
)
def test_state_mv_takes_a_module(world, old, new, expected):
    world.deploy(TWICE)
    world.ok("state", "mv", old, new)
    assert sorted(world.state()["resources"]) == [f"module.{call}.endpoint.api" for call in expected]


def test_a_star_links_to_every_instance(world):
    volumes = '[volume.v]\nfor_each = { ro = "EU-RO-1", ks = "US-KS-2" }\nsize = 10\ndata_center = "${each.value}"\n'
    world.write(f'[vars]\nall = []\n{ENDPOINT}volumes = "${{var.all}}"\ndepends_on = "${{var.all}}"', "m.toml")
    world.deploy(volumes + CALL + 'vars.all = "${volume.v[*]}"')
    assert sorted(world.one("endpoint")["networkVolumes"]) == sorted(each["id"] for each in world.all("volume"))


def test_a_source_in_an_included_file_is_relative_to_that_file(world):
    world.write('[module.m]\nsource = "../modules/m.toml"', "parts/a.toml")
    world.write(ENDPOINT, "modules/m.toml")
    world.write('[stack]\nname = "app"\ninclude = ["parts/*.toml"]')
    world.ok("plan", "--out", "saved")
    shutil.rmtree(world.folder / "modules")
    world.ok("apply", "saved")
    assert world.live("module.m.endpoint.api")


def test_validate_checks_the_code_of_every_instance(world):
    world.write("def handler(job):\n    return 1\n", "a/main.py")
    world.write(ENDPOINT + 'for_each = ["a", "b"]\ncode = "${each.key}"\nhandler = "main:handler"')
    assert "endpoint.api[b]" in world.refused("validate")


def test_validate_says_once_what_an_editor_would_flag_in_a_module(world):
    world.write(TWICE + "[stage.prod]")
    assert world.ok("validate").err == ""
    world.write("[volume.v]\nenabled = false\nszie = 1", "m.toml")
    assert world.ok("validate").err.count("m.toml:3: editors that use the schema will flag") == 1


def test_outputs_that_use_each_other_many_times_over_are_refused_at_the_limit(world):
    for depth in range(25):
        output = "${module.m.x}" * 3
        world.write(f'[module.m]\nsource = "{depth + 1}.toml"\n[output]\nx = "{output}"', f"{depth}.toml")
    world.write('[output]\nx = "x"', "25.toml")
    world.write('[module.m]\nsource = "0.toml"')
    assert "expands past the limit" in world.refused("validate")


@pytest.mark.parametrize(
    ("module", "stack", "words"),
    [
        ("[endpoint", TWICE, "Called from stack.toml:1."),
        ('[endpiont.api]\n[output]\nurl = "${endpoint.api.url}"', TWICE, "unknown table `endpiont`"),
        (ENDPOINT + 'env.A = "${endpoint.api.id}"', TWICE, "in a cycle"),
        ("", ENDPOINT + 'for_each = ["a", "b"]\ndepends_on = ["endpoint.api"]', "in a cycle"),
        ("", ENDPOINT + 'for_each = ["a", "b"]\n[stage.p]\nendpoint.api.b.disk = 9', 'endpoint."api[b]".FIELD'),
        ("", ENDPOINT + 'for_each = ["a"]\n[stage.p]\nendpoint."api[*]".disk = 9', "sets every instance"),
        ("", CALL.replace(".m]", ".speech]") + "[stage.p]\nmodule.speach.vars.a = 1", "Did you mean `speech`?"),
        ("", '[vars]\nt = { a = 1 }\n[output]\nx = "${var.t[*]}"', "Name one key."),
    ],
)
def test_a_mistake_is_reported_once(world, module, stack, words):
    world.write(module, "m.toml")
    world.write(stack)
    error = world.refused("validate")
    assert error.count("Error") == 1, error
    assert words in error
