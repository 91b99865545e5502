"""`[remote.KEY]`: one stack reads the outputs of another."""

import shutil

import pytest

from runpod_iac._deploy.session import Session
from tests.support.git import on_disk  # noqa: F401

PLATFORM = """
[stack]
name = "platform"

[volume.models]
size = 10
data_center = "EU-RO-1"

[output]
models_id = "${volume.models.id}"
tag = "v1"
most = 3
names = ["a", "b"]
env = { LEVEL = "info", TEXT = "$${env.HOME}" }

[stage.prod]
output.tag = "v9"
"""
PRODUCT = """
[remote.platform]
state = "platform"

[volume.models]
existing = "${remote.platform.models_id}"

[endpoint.api]
image = "acme/api:${remote.platform.tag}"
gpu = "ADA_24"
volumes = ["models"]
workers.max = "${remote.platform.most}"

[stage.prod]
remote.platform.stage = "${stack.stage}"
"""
THERE = ("-f", "platform")


@pytest.fixture
def platform(world):
    world.write(PLATFORM, "platform/stack.toml")
    world.apply(*THERE)


def uses_the_platform(world):
    endpoint = world.one("endpoint")
    return (endpoint["networkVolumes"], endpoint["workers"]["max"]) == ([world.one("volume")["id"]], 3)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_is_read_and_left_as_it_was(world, platform):
    before = files_in(world.folder / "platform")
    world.deploy(PRODUCT)
    assert uses_the_platform(world)
    assert files_in(world.folder / "platform") == before


@pytest.mark.parametrize("is_own_place", [True, False])
@pytest.mark.slow
def test_a_git_remote_is_read_with_no_push(world, on_disk, is_own_place):  # noqa: F811
    on_disk.clone(world.folder)
    world.write(PLATFORM, "platform/stack.toml")
    world.apply(*THERE, "--state", "git")
    before = on_disk.refs()
    if is_own_place:
        world.deploy(PRODUCT.replace('state = "platform"', ""), "--state", "git")
    else:
        world.deploy(PRODUCT.replace('"platform"', f'"git:{on_disk.url}"'))
    assert uses_the_platform(world)
    assert before.items() <= on_disk.refs().items()


@pytest.mark.slow
def test_a_bucket_is_read(world, s3):
    world.env(**s3.environ)
    world.write(PLATFORM, "platform/stack.toml")
    world.apply(*THERE, "--state", s3.url)
    before = s3.keys()
    world.deploy(PRODUCT.replace('"platform"', f'"{s3.url}"'))
    assert (uses_the_platform(world), s3.keys()) == (True, before)


def test_outputs_keep_their_types_and_are_never_references(world, platform):
    world.write(
        '[vars]\nenv = {}\n[template.t]\nimage = "a:1"\nenv = "${var.env}"\n[output]\nlevel = "${var.env.LEVEL}"',
        "m.toml",
    )
    world.deploy("""
        [remote.base]
        state = "platform"
        stack = "platform"
        [module.m]
        source = "m.toml"
        for_each = "${remote.base.names}"
        vars.env = "${remote.base.env}"
        [output]
        all = ["${remote.base.most}", "${remote.base.names[1]}", "${module.m[a].level}"]
    """)
    assert [each["env"] for each in world.all("template")] == [{"LEVEL": "info", "TEXT": "${env.HOME}"}] * 2
    assert world.state()["outputs"] == {"all": [3, "b", "info"]}


def test_a_stage_reads_the_stage_that_it_names(world, platform):
    world.write(PRODUCT)
    error = world.refused("plan", "--stage", "prod")
    assert all(words in error for words in ("remote.platform", "stage prod", "Its stages there are default"))
    world.apply(*THERE, "--stage", "prod")
    world.apply("--stage", "prod")
    assert world.one("endpoint")["image"] == "acme/api:v9"


@pytest.mark.slow
def test_a_saved_plan_and_a_revision_keep_what_they_read(world, platform):
    world.write(PRODUCT)
    world.ok("plan", "--out", "plan.json")
    world.edit('"v1"', '"v2"', "platform/stack.toml")
    world.apply(*THERE)
    world.ok("apply", "plan.json")
    assert world.one("endpoint")["image"] == "acme/api:v1"
    world.apply()
    assert world.one("endpoint")["image"] == "acme/api:v2"
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == "acme/api:v1"


@pytest.mark.parametrize("fault", ["gone", "damaged", "no output", "unreachable"])
@pytest.mark.sampled(1)
def test_a_remote_that_cannot_be_read_stops_only_what_deploys(world, platform, fault):
    world.deploy(PRODUCT)
    world.deploy(PRODUCT.replace("acme/api", "acme/other"))
    if fault == "gone":
        shutil.rmtree(world.folder / "platform/.rpctl")
    elif fault == "damaged":
        (world.folder / "platform/.rpctl/stack.default.state.json").write_text("{")
    elif fault == "no output":
        world.edit('tag = "v1"', "", "platform/stack.toml")
        world.apply(*THERE)
    else:
        world.edit('"platform"', f'"git:{world.folder}/nothing.git"')
    assert "remote.platform" in world.refused()
    assert world.ok("validate").err == ""
    for command in (["status", "--detailed-exitcode"], ["graph"], ["rollback", "--yes"]):
        world.ok(*command)
    assert (uses_the_platform(world), world.one("endpoint")["image"]) == (True, "acme/api:v1")
    world.ok("destroy", "--yes")
    assert (world.all("endpoint"), len(world.all("volume"))) == ([], 1)


def test_only_a_remote_that_is_needed_is_read(world):
    world.patch.setattr(Session, "remote_store", lambda *arguments: pytest.fail("It was opened."))
    world.write(PRODUCT)
    world.ok("validate")
    world.deploy(
        '[remote.platform]\n[vars]\ntag = "${remote.platform.tag}"\n[template.t]\nimage = "a:${var.tag}"',
        "--var",
        "tag=1",
    )


def test_a_task_needs_the_remote_of_its_volume(world, platform):
    world.deploy(PRODUCT + '[task.t]\nimage = "a:1"\ngpu = "L40S"\ncommand = "true"\nvolumes = { models = "/m" }')
    world.ok("run", "task.t")
    assert world.one("volume")["id"] in str(world.writes[0].body)
    shutil.rmtree(world.folder / "platform")
    assert "remote.platform" in world.refused("run", "task.t")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("platform.tag", "platform.tga", "Did you mean `tag`?"),
        ("platform.tag", "platfrom.tag", "Did you mean `platform`?"),
        ("platform.tag", "platform", "${remote.KEY.OUTPUT}"),
        ("platform.tag", "platform.tag:-v1", "no fallback"),
        ("platform.tag", "platform.names", "list or a table"),
        ('state = "platform"', 'stat = "platform"', "Did you mean `state`?"),
        ('state = "platform"', 'state = ""', "empty"),
        ('state = "platform"', 'state = "nowhere"', "There is no folder"),
        ('state = "platform"', 'stage = "../x"', "`stage`"),
        ('state = "platform"', 'state = "${remote.platform.tag}"', "cannot use another stack's output"),
        ('state = "platform"', 'state = "${env.PLACE}"', "PLACE is not set"),
        ('[remote.platform]\nstate = "platform"', '[remote]\nplatform = "platform"', "expected a table"),
        ("[stage.prod]", '[module.m]\nsource = "m.toml"\n[stage.prod]', "pass the output in the `vars`"),
    ],
)
@pytest.mark.sampled(3)
def test_mistakes(world, platform, old, new, expected):
    world.write('[template.t]\nimage = "a:${remote.platform.tag}"', "m.toml")
    world.write(PRODUCT.replace(old, new))
    assert expected in world.refused("plan")


@pytest.mark.slow
def test_two_stacks_in_one_folder_share_a_sandbox(world):
    world.write(PRODUCT.replace('"platform"', '"git:https://git.invalid/platform.git"'))
    assert "--sandbox reads no shared state" in world.refused("plan", "--sandbox")
    world.write(PLATFORM, "platform.toml")
    world.apply("--sandbox", "-f", "platform.toml")
    world.apply("--sandbox")


@pytest.mark.slow
def test_another_folders_sandbox_is_named_as_the_cause(world):
    world.write(PLATFORM, "platform/stack.toml")
    world.write(PRODUCT)
    world.apply("--sandbox", *THERE)
    assert "each folder has a sandbox of its own" in world.refused("plan", "--sandbox")


@pytest.mark.slow
def test_a_renamed_stack_is_named(world, on_disk):  # noqa: F811
    on_disk.clone(world.folder)
    world.write(PLATFORM, "platform/stack.toml")
    world.apply(*THERE, "--state", "git")
    world.edit('"platform"', '"base"', "platform/stack.toml")
    world.ok("state", "rename", "platform", *THERE, "--state", "git")
    world.write(PRODUCT.replace('state = "platform"', 'state = "git"'))
    assert 'stack = "base"' in world.refused("plan")
    world.edit('state = "git"', 'state = "git"\nstack = "base"')
    world.apply()
