"""A question holds no lock. After the answer, the plan is applied only if nothing has moved."""

import pytest

from tests.code.shipping.helpers import ENDPOINT as WITH_CODE
from tests.code.shipping.helpers import without_uv, write_code
from tests.support.answering import answering
from tests.support.git import on_disk  # noqa: F401
from tests.support.stacks import ENDPOINT


def image(world):
    return world.one("endpoint")["image"]


@pytest.mark.slow
@pytest.mark.parametrize("state", ["local", "git"])
def test_a_rollback_goes_ahead_while_an_apply_waits_for_its_answer(world, on_disk, state):  # noqa: F811
    on_disk.clone(world.folder)
    world.deploy(ENDPOINT + f'[stack]\nname = "app"\nstate = "{state}"\n')
    for tags in (("v1", "v2"), ("v2", "v3")):
        world.apply()
        world.edit(*tags)
    with answering("y", meanwhile=lambda: world.ok("rollback", "--yes")):
        result = world.run("apply")
    assert (result.code, image(world)) == (1, "acme/app:v1")
    assert "has changed since the plan was made" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["apply", "rollback"])
def test_a_change_in_the_console_during_the_question_is_not_overwritten_unseen(world, command):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT.replace("v1", "v2"))
    world.edit("v2", "v3")
    with answering("y", meanwhile=lambda: world.edit_live("endpoint.api", image="acme/app:hotfix")):
        assert "image has changed on Runpod" in world.refused(command)
    with answering("y"):
        world.ok(command)
    assert image(world) == {"apply": "acme/app:v3", "rollback": "acme/app:v1"}[command]


def test_what_was_shown_is_applied_although_the_files_are_edited_meanwhile(world):
    without_uv(world)
    write_code(world)
    world.write(WITH_CODE)
    (main,) = world.folder.rglob("*.py")
    shown = main.read_text()
    with answering("y", meanwhile=lambda: main.write_text(shown + "# Never shown.\n")):
        world.ok("apply")
    assert list(world.changes()) == ["endpoint.api"]
    main.write_text(shown)
    assert world.changes() == {}


def test_a_destroy_deletes_only_what_it_showed(world):
    world.deploy(ENDPOINT)
    more = ENDPOINT + ENDPOINT.replace("api", "web")
    with answering("y", meanwhile=lambda: world.deploy(more)):
        assert world.run("destroy").code == 1
    assert len(world.all("endpoint")) == 2
    with answering("y"):
        world.ok("destroy")
    assert world.all("endpoint") == []
