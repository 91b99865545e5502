"""`dev` destroys only what it created, follows the files that the loader read, and admits when a save is not live."""

import signal
from contextlib import closing

import pytest

from runpod_iac._commands.dev.loop import Development
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._workloads.dev_progress import DevProgress
from tests.commands.dev.test_dev import WATCHING, Answer, image, interrupt_once_watching
from tests.commands.helpers import ENDPOINT, POD, task, until

CHECK = 'check = { input.n = 1, contains = "api:v" }\n'
STAGE = ("--stage", "dev-a")


def dev(world, *options):
    interrupt_once_watching(world)
    return world.ok("dev", "--yes", *STAGE, *options)


@pytest.mark.slow
def test_a_second_dev_in_one_folder_is_refused_and_its_advice_works(world):
    world.write(ENDPOINT)
    dev(world, "--keep")
    first = world.one("endpoint")
    with closing(DevProgress(Session(Settings()), "dev-a")) as running:
        running.begin()
        assert "--stage dev-a-2" in world.refused("dev", "--yes", *STAGE)
        dev(world, "--stage", "dev-a-2")
    assert world.all("endpoint") == [first]
    dev(world)
    assert world.all("endpoint") == []


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["", "[moved]\n'endpoint.api' = 'endpoint.web'\n"], ids=["same", "moved"])
def test_what_an_apply_deployed_outlives_every_dev(world, edit):
    world.write(ENDPOINT)
    world.ok("apply", "--yes", *STAGE)
    id = world.one("endpoint")["id"]
    world.write((ENDPOINT.replace("endpoint.api", "endpoint.web") if edit else ENDPOINT) + POD + edit)
    dev(world, "--keep")
    said = dev(world).err
    assert (world.one("endpoint")["id"], world.all("pod")) == (id, [])
    world.ok(*said.rpartition("run: rpctl ")[2].split(), "--yes")
    assert world.all("endpoint") == []


@pytest.mark.slow
@pytest.mark.parametrize("saves", [[], ["v2"]], ids=["at-exit", "after-a-save"])
def test_what_another_clone_adds_while_dev_runs_outlives_it(world, saves):
    tags = iter(saves)

    def wait_for_a_save(*_):
        if not world.all("pod"):
            assert world.all("endpoint") and image(world) == "acme/api:v1"
            world.write(ENDPOINT + POD)
            world.ok("apply", "--yes", *STAGE)
        tag = next(tags, None)
        world.write(ENDPOINT.replace("v1", tag or "v1"))
        seen.append((image(world), world.one("pod")["id"]))
        return ["stack.toml"] if tag else []

    seen = []
    world.write(ENDPOINT)
    world.patch.setattr(Development, "_stream_until_saved", wait_for_a_save)
    assert "did not create" in world.ok("dev", "--yes", *STAGE).err
    assert seen == [(f"acme/api:{tag}", world.one("pod")["id"]) for tag in ["v1", *saves]]
    assert world.all("endpoint") == []


def test_a_mistyped_stack_file_leaves_no_folder_behind(world):
    world.refused("dev", "--yes", "-f", "typo/stack.toml")
    assert list(world.folder.iterdir()) == []


def test_what_was_deployed_while_the_question_stood_is_not_destroyed(world):
    class Late(Answer):
        def readline(self):
            world.ok("apply", "--yes", *STAGE)
            return "y\n"

    world.write(ENDPOINT)
    world.patch.setattr("sys.stdin", Late())
    assert (world.run("dev", *STAGE).code, len(world.all("endpoint"))) == (1, 1)


@pytest.mark.slow
def test_a_task_that_is_running_in_the_stage_outlives_dev(world, start):
    world.write(ENDPOINT + task("sleep 600"))
    running = start("dev", "--yes", *STAGE)
    running.sees(WATCHING)
    start("run", "train", *STAGE)
    until(lambda: world.state("dev-a").get("tasks"))
    assert (running.end(signal.SIGINT), world.all("endpoint"), len(world.all("pod"))) == (0, [], 1)


@pytest.mark.slow
def test_a_session_follows_a_new_module_and_invoke_knows_of_a_rejected_save(world, start):
    def is_warned():
        calling = start("invoke", "api", "--input", '{"n": 1}')
        assert calling.end() == 0, calling.text
        return "the old code answers" in calling.text

    world.write('[stack]\nname = "app"\ninclude = ["parts/**/*.toml"]\n' + ENDPOINT + CHECK)
    world.write("", "parts/empty.toml")
    for name in ("one", "two"):
        (world.folder / "parts" / name).symlink_to(".")
    world.settings.stale_for = 0
    running = start("dev", "--yes")
    running.sees(WATCHING)
    world.write('[template.t\nimage = "acme/t:v1"', "new/module.toml")
    world.write('[module.new]\nsource = "../new"', "parts/call.toml")
    running.sees("invalid TOML")
    assert is_warned()
    world.edit("[template.t", "[template.t]", "new/module.toml")
    until(lambda: world.all("template"))
    assert not is_warned()
    world.edit("api:v1", "api:wrong")
    assert is_warned() and image(world) == "acme/api:v1"
    assert (running.end(signal.SIGINT), world.all("endpoint")) == (0, [])


@pytest.mark.slow
def test_a_session_follows_a_remembered_variable_in_the_file(world, start):
    stack = '[stack]\nname = "app"\nremember = ["tag"]\n[vars]\ntag = "v1"\n' + ENDPOINT.replace("v1", "${var.tag}")
    world.write(stack)
    running = start("dev", "--yes")
    running.sees(WATCHING)
    world.edit('tag = "v1"', 'tag = "v2"')
    running.sees(WATCHING, 2)
    assert image(world) == "acme/api:v2"
