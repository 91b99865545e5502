import json
import shutil

import pytest
from jsonschema import Draft7Validator

from runpod_iac._stack.read.files import parse_toml

SERVICE = """
[vars]
image = { required = true }
volume = { required = true }
max = 1

[endpoint.api]
image = "${var.image}"
gpu = "ADA_24"
volumes = ["${var.volume}"]
workers.max = "${var.max}"
env.WHERE = "${var.volume.data_center}"

[output]
url = "${endpoint.api.url}"
"""
STACK = """
[volume.models]
size = 10
data_center = "EU-RO-1"

[module.whisper]
source = "modules/service"
vars = { image = "acme/whisper:3", volume = "${volume.models}" }

[output]
whisper = "${module.whisper.url}"
"""
API = "module.whisper.endpoint.api"
FILE = "modules/service/module.toml"
TEMPLATE = '[template.t]\nimage = "acme/app:v1"\n'
CALL = '[module.m]\nsource = "m.toml"\n'


@pytest.fixture(autouse=True)
def service(world):
    world.write(SERVICE, FILE)


def test_a_module_takes_a_link_and_gives_an_output(world):
    world.deploy(STACK)
    endpoint = world.live(API)
    assert endpoint["name"].startswith("app-whisper-api--")
    assert (endpoint["networkVolumes"], endpoint["env"]["WHERE"]) == ([world.one("volume")["id"]], "EU-RO-1")
    assert endpoint["id"] in world.ok("output", "whisper").out


def test_a_stage_changes_some_variables_of_a_module_or_of_one_instance(loaded):
    stack = STACK.replace("vars =", 'for_each = ["a", "b"]\nvars =').replace("whisper.url", "whisper[*].url")
    stack += '[stage.prod]\nmodule.whisper.vars.max = 2\nmodule."whisper[b]".vars.max = 3'
    endpoints = [each.values for each in loaded(stack, "prod").resources.values() if each.address.module]
    assert [(values["name"], values["workers.max"]) for values in endpoints] == [
        ("app-prod-whisper-a-api", 2),
        ("app-prod-whisper-b-api", 3),
    ]


def test_modules_nest_with_paths_relative_to_themselves(world):
    world.write(
        '[module.inner]\nsource = "../leaf/it.toml"\n[output]\nname = "${module.inner.name}"', "a/outer/module.toml"
    )
    world.write('[secret.s]\nvalue = "${file:token}"\n[output]\nname = "${secret.s.name}"', "a/leaf/it.toml")
    world.write("MARKER-token-value\n", "a/leaf/token")
    world.deploy('[module.outer]\nsource = "a/outer"\n[output]\nname = "${module.outer.name}"')
    assert list(world.state()["resources"]) == ["module.outer.module.inner.secret.s"]
    assert world.ok("output", "name").out == "app-outer-inner-s\n"


def test_keys_in_a_module_mean_its_own_resources(world):
    volume = '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n'
    pod = '[pod.p]\nimage = "acme/app:v1"\ngpu = "RTX 4090"\nvolumes = { data = "/data" }\ndepends_on = ["volume.data"]'
    world.write(volume + pod, "m.toml")
    world.deploy(volume + CALL)
    assert world.state()["resources"]["module.m.pod.p"]["dependencies"] == ["module.m.volume.data"]
    assert world.live("module.m.volume.data")["id"] in json.dumps(world.one("pod")["mounts"])


def test_a_link_is_passed_as_a_mount_and_given_back(world):
    world.write('[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n[output]\nvolume = "${volume.data}"', "m.toml")
    pod = '[pod.p]\nimage = "acme/app:v1"\ngpu = "RTX 4090"\nvolumes = { "${module.m.volume}" = "/data" }\n'
    world.deploy(CALL + pod + 'env.ID = "${module.m.volume.id}"')
    id = world.one("volume")["id"]
    assert (id in json.dumps(world.one("pod")["mounts"]), world.one("pod")["env"]["ID"]) == (True, id)


def test_a_table_that_is_passed_merges_and_keeps_the_callers_references(loaded, world):
    module = '[vars]\nenv = {}\nx = "inner"\n' + TEMPLATE + 'env.A = "${var.x}"\n[template.u]\nextends = "t"\n'
    world.write(module + 'env = "${var.env}"', "m.toml")
    stack = loaded('[vars]\nx = "outer"\n' + CALL + 'vars.env = { B = "${var.x}" }')
    values = stack.resources["module.m.template.u"].values
    assert (values["env.A"], values["env.B"]) == ("inner", "outer")


def test_two_modules_can_use_each_others_outputs(loaded, world):
    world.write('[vars]\nx = ""\n' + TEMPLATE + 'env.X = "${var.x}"\n[output]\nstage = "${stack.stage}"', "m.toml")
    stack = loaded(
        CALL + 'vars.x = "${module.n.stage}"\n' + CALL.replace(".m]", ".n]") + 'vars.x = "${module.m.stage}"'
    )
    assert [each.values["env.X"] for each in stack.resources.values()] == ["default", "default"]


def test_a_bare_key_in_depends_on_is_told_its_address(problems):
    [found] = problems(TEMPLATE + '[template.after]\nimage = "acme/app:v1"\ndepends_on = ["t"]')
    assert found.remedy == "Write KIND.KEY, such as template.t."


def test_depends_on_to_and_from_a_module(loaded, world):
    world.write(TEMPLATE + '[task.job]\nimage = "acme/app:v1"\ngpu = "L40S"\ncommand = "true"', "m.toml")
    after = '[template.after]\nimage = "acme/app:v1"\ndepends_on = ["module.m"]\n'
    stack = loaded(after + TEMPLATE + CALL + 'depends_on = ["template.t"]\nfor_each = ["a", "b"]')
    inner = {"module.m[a].template.t", "module.m[b].template.t"}
    assert stack.resources["template.after"].needs == inner
    assert all(stack.resources[address].needs == {"template.t"} for address in inner)


def test_a_disabled_module_needs_no_file(loaded):
    assert loaded(CALL + "enabled = false").resources == {}


def test_a_fixed_name_in_a_module_stays_apart_between_its_instances(loaded, world):
    world.write('[vars]\nn = ""\n' + TEMPLATE + 'name = "x"\n[template.u]\nextends = "t"\nname = "${var.n}"', "m.toml")
    stack = loaded(CALL + 'for_each = ["a", "b"]\nvars.n = "n${each.key}"')
    assert sorted(each.values["name"] for each in stack.resources.values()) == ["na", "nb", "x-a", "x-b"]


@pytest.mark.parametrize("target", ["module.whisper", "module.w*", API])
def test_a_target_can_be_a_module(world, target):
    world.write(STACK + TEMPLATE)
    assert list(world.changes("--target", target)) == ["volume.models", API]


@pytest.mark.slow
def test_a_saved_plan_and_a_rollback_need_no_module_file(world):
    world.write(STACK)
    world.ok("plan", "--out", "plan.json")
    shutil.rmtree(world.folder / "modules")
    world.ok("apply", "plan.json")
    id = world.live(API)["id"]
    world.write(SERVICE.replace("max = 1", "max = 2"), FILE)
    world.apply()
    shutil.rmtree(world.folder / "modules")
    world.ok("rollback", "--yes")
    assert (world.live(API)["id"], world.live(API)["workers"]["max"]) == (id, 1)
    world.ok("destroy", "--yes", "--allow-delete", "*")
    assert world.all("endpoint") == []


@pytest.mark.slow
def test_an_import_binds_a_resource_of_a_module_and_links_to_one(world):
    world.write('[volume.data]\nsize = 10\ndata_center = "EU-RO-1"', "m.toml")
    world.deploy(CALL)
    id = world.one("volume")["id"]
    world.ok("state", "rm", "module.m")
    world.ok("import", "module.m.volume.data", id)
    world.deploy(CALL + '[endpoint.api]\nimage = "acme/app:v1"\ngpu = "ADA_24"\nvolumes = ["${module.m.volume.data}"]')
    world.ok("state", "rm", "endpoint.api")
    world.write(CALL)
    world.ok("import", "--all")
    assert (world.changes(), 'volumes = ["module.m.volume.data"]' in world.on_disk()) == ({}, True)


def test_dev_would_watch_the_modules_files(loaded, world):
    assert world.folder / FILE in loaded(STACK).files


def test_a_mistake_in_a_module_is_reported_once_with_its_caller(problems, world):
    world.write(TEMPLATE + 'env.A = "${secret.nope.ref}"', "m.toml")
    (problem,) = problems("\n" + CALL + 'for_each = ["a", "b", "c"]\n' + CALL.replace(".m]", ".n]"))
    assert (problem.file, problem.line, problem.address) == ("m.toml", 3, "module.m.template.t")
    assert problem.message == "`env.A`: secret.nope is not declared"
    assert problem.remedy.endswith("Called from stack.toml:1.")


@pytest.mark.parametrize(
    ("module", "stack", "file", "words"),
    [
        (TEMPLATE + 'env.A = "${var.x}"', "[vars]\nx = 1\n" + CALL, "m.toml", "`x` is not a variable"),
        (TEMPLATE + 'registry = "r"', CALL + '[registry.r]\nexisting = "r"', "m.toml", "registry.r is not declared"),
        (TEMPLATE + 'env.A = "${each.key}"', CALL + 'for_each = ["a"]', "m.toml", "only known in a table"),
        (TEMPLATE + 'registry = "${env.HOME}"', CALL, "m.toml", "cannot come from a secret"),
        ('[stack]\nname = "x"', CALL, "m.toml", "cannot have [stack]"),
        ("[endpoints.a]", CALL, "m.toml", "unknown table"),
        ("[vars", CALL, "m.toml", ""),
        ('[output]\nx = "${pod.p.id}"', CALL, "m.toml", "pod.p is not declared"),
        ('[vars]\nx = "${var.y}"', CALL, "m.toml", "`y` is not a variable"),
        (CALL, CALL, "m.toml", "in a cycle"),
        ('[module.back]\nsource = "stack.toml"', CALL, "m.toml", "in a cycle"),
        ("", CALL + "vars.x = 1", "stack.toml", "no such variable"),
        ("[vars]\nx = { required = true }\n" + TEMPLATE + 'disk = "${var.x}"', CALL, "stack.toml", "`x` is required"),
        ("[vars]\nx = 1", CALL + 'vars.x = "${var.nope}"', "stack.toml", "`nope` is not a variable"),
        ('[vars]\nx = 1\n[output]\ny = "${var.x}"', CALL + 'vars.x = "${module.m.y}"', "", "in a cycle"),
        ("[output]\ny = []", CALL + 'for_each = "${module.m[*].y}"', "stack.toml", "its own outputs"),
        ("", CALL + "vars = 3", "stack.toml", "expected a table"),
        ("", CALL + "count = 3", "stack.toml", "unknown key `count`"),
        ("", "[module.m]\nvars = {}", "stack.toml", "`source`: it is missing"),
        ("", '[module]\nsource = "m.toml"', "stack.toml", "expected a table"),
        ("", '[module.m]\nsource = "gone"\n[output]\nx = "${module.m.x}"', "stack.toml", 'no file "gone"'),
        ("", '[module.m]\nsource = "a\\u0000b"', "stack.toml", "no file"),
        ("", '[module.m]\nsource = "https://example.com/m"', "stack.toml", "downloads none"),
        ("", '[module.m]\nsource = "${env.HOME}"', "stack.toml", "cannot hold a secret"),
        ("", CALL + '[output]\nx = "${module.m.x}"', "stack.toml", "has no output `x`"),
        ("", CALL + '[output]\nx = "${module.n.x}"', "stack.toml", "module.n is not declared"),
        ("", CALL + 'enabled = false\n[output]\nx = "${module.m.x}"', "stack.toml", "module.m is disabled"),
        ("", CALL + 'for_each = ["a"]\n[output]\nx = "${module.m.x}"', "stack.toml", "has `for_each`"),
        ("", CALL + 'depends_on = ["pod.p"]\nfor_each = ["a", "b"]', "stack.toml", "pod.p is not declared"),
        ("", CALL + '[stage.default]\nmodule."m[a]".vars = {}', "stack.toml", "it is not declared"),
        (
            '[vars]\nx = ""\n' + TEMPLATE + 'env.A = "${var.x}"',
            TEMPLATE + CALL + 'vars.x = "${template.t}"',
            "m.toml",
            "is a link",
        ),
        ('[output]\nx = "${env.HOME}"', CALL + '[output]\nx = "${module.m.x}"', "stack.toml", "cannot hold a secret"),
    ],
)
def test_a_mistake_is_located_and_reported_once(problems, world, module, stack, file, words):
    world.write(module, "m.toml")
    found = problems(stack, HOME="/home/ada")
    assert len(found) == 1 or not file, found
    assert (words in found[0].message, file in found[0].file, found[0].line > 0) == (True, True, True), found


@pytest.mark.parametrize("each", ['for_each = ["a", "b", "c", "d", "e", "f", "g", "h"]', ""])
def test_growth_past_a_limit_is_refused(problems, world, monkeypatch, each):
    monkeypatch.setattr("runpod_iac._stack.limits.MODULE_CALLS", 500)
    for level in range(40):
        world.write(f'[module.m]\nsource = "{level + 1}.toml"\n{each}', f"{level}.toml")
    assert "the limit of" in problems('[module.m]\nsource = "0.toml"')[0].message


def test_the_schemas_take_a_module_and_its_caller(world):
    for flags, text in (
        (["--module"], SERVICE),
        ([], STACK + '[moved]\n"pod.a" = "pod.b"\n[policy]\nimages = ["a/*"]'),
    ):
        validator = Draft7Validator(world.ok("schema", *flags).json())
        assert list(validator.iter_errors(parse_toml(text))) == []
    assert not Draft7Validator(world.ok("schema", "--module").json()).is_valid({"stack": {}})
