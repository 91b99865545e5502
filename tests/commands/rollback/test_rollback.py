"""A revision records what was deployed, and a rollback plans from that."""

import json

import pytest

from tests.support.console import actions
from tests.support.stacks import ENDPOINT, POD, notes
from tests.support.world import refuse

V2 = ENDPOINT.replace("v1", "v2")


def summaries(world, *flags):
    return [(each["revision"], each["summary"]) for each in world.ok("history", "--json", *flags).json()]


@pytest.mark.slow
def test_only_the_image_goes_back_after_the_file_caught_up_with_the_console(world):
    world.deploy(ENDPOINT + "workers.max = 1")
    world.edit_live("endpoint.api", workers={"max": 4})
    world.write(ENDPOINT + "workers.max = 4")
    assert world.run("plan", "--detailed-exitcode").code == 0
    assert "recorded as a revision" in world.apply().out
    assert (world.writes, summaries(world)[-1]) == ([], (2, "recorded what was already live"))
    saved = world.state_path().read_bytes()
    world.apply()
    assert world.state_path().read_bytes() == saved

    world.deploy(V2 + "workers.max = 4")
    world.ok("rollback", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/app:v1"}]


def test_a_changed_check_alone_is_no_change_and_no_revision(world):
    world.deploy(ENDPOINT)
    history = world.state()["history"]
    world.write(ENDPOINT + "check.input.n = 1")
    assert world.run("plan", "--detailed-exitcode").code == 0
    world.apply()
    assert (world.writes, world.state()["history"]) == ([], history)


def test_a_revision_holds_ids_and_resolved_values_and_no_secret(world):
    world.env(TOKEN="MARKER-token")
    world.deploy(
        '[vars]\ntag = "v1"\n' + ENDPOINT.replace("v1", "${var.tag}") + 'env.T = "${env.TOKEN}"', "--var=tag=v7"
    )
    (path,) = (world.folder / ".rpctl" / "stack.default.history").iterdir()
    item = json.loads(path.read_text())["resources"]["endpoint.api"]
    assert item["id"] == world.one("endpoint")["id"]
    assert (item["table"]["fields"]["image"], item["table"]["fields"]["env.T"]) == ("acme/app:v7", "${env.TOKEN}")
    assert "MARKER" not in world.on_disk()


@pytest.mark.slow
def test_a_partial_apply_records_the_rest_as_it_was_deployed(world):
    world.deploy(ENDPOINT + POD)
    world.write((ENDPOINT + POD).replace("v1", "v2"))
    world.ok("apply", "--yes", "--target", "endpoint.api")
    world.deploy((ENDPOINT + POD).replace("v1", "v3"))
    world.ok("rollback", "2", "--yes")
    assert (world.one("endpoint")["image"], world.one("pod")["image"]) == ("acme/app:v2", "acme/app:v1")


def test_an_object_that_was_made_again_is_kept_if_an_update_is_enough(world):
    world.deploy(ENDPOINT)
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    world.deploy(V2)
    id = world.one("endpoint")["id"]
    world.ok("rollback", "--yes")
    assert (world.one("endpoint")["id"], world.one("endpoint")["image"]) == (id, "acme/app:v1")


@pytest.mark.slow
def test_after_going_back_across_a_rename_either_file_finds_the_object(world):
    renamed = ENDPOINT.replace("api", "chat")
    world.deploy(ENDPOINT)
    id = world.one("endpoint")["id"]
    world.deploy(renamed + 'renamed_from = "api"')
    world.write(renamed)
    world.ok("rollback", "--yes")
    assert actions(world) == {"endpoint.chat": "move"}
    assert id in world.ok("status").out
    world.write(ENDPOINT)
    assert actions(world) == {}


def test_two_resources_that_swapped_addresses_swap_back(world):
    def stack(first, second):
        return f'[template.{first}]\nname = "one"\nimage = "one"\n[template.{second}]\nname = "two"\nimage = "two"\n'

    world.deploy(stack("a", "b"))
    before = {address: record["id"] for address, record in world.state()["resources"].items()}
    for old, new in ("ac", "ba", "cb"):
        world.ok("state", "mv", f"template.{old}", f"template.{new}")
    world.deploy(stack("b", "a"))
    world.ok("rollback", "1", "--yes")
    assert world.writes == []
    assert {address: record["id"] for address, record in world.state()["resources"].items()} == before


@pytest.mark.slow
def test_an_import_at_a_vacated_address_keeps_it_and_the_old_object_stays_where_it_moved(world, console):
    world.deploy(POD + '[output]\nbox = "${pod.box.id}"')
    ours = world.one("pod")["id"]
    world.deploy(POD.replace("box", "main").replace("v1", "v2") + 'renamed_from = "box"')
    world.edit('renamed_from = "box"', "")
    world.ok("import", "pod.box", theirs := console.make("pod", "by-hand"))
    world.ok("rollback", "1", "--yes")
    assert (world.live("pod.box")["id"], world.live("pod.main")["id"]) == (theirs, ours)
    assert (world.live("pod.main")["image"], world.ok("output", "box").out) == ("acme/app:v1", ours + "\n")


@pytest.mark.slow
def test_history_all_lists_failures_and_restarts_which_are_never_gone_back_to(world):
    world.deploy(ENDPOINT + POD)
    world.write(V2 + POD)
    world.on("PATCH", ".*", refuse(400, "MARKER said Runpod"))
    assert world.run("apply", "--yes").code == 3
    world.apply()
    world.ok("restart", "endpoint.api")
    world.ok("restart", "pod.box")
    assert summaries(world) == [(1, "2 created"), (2, "1 updated")]
    assert summaries(world, "--all") == [
        (1, "2 created"),
        (None, "1 to update; failed at endpoint.api"),
        (2, "1 updated"),
        (None, "restarted endpoint.api"),
        (None, "restarted pod.box"),
    ]
    assert "failed at endpoint.api (rolled back)" in world.ok("history", "--all").out
    assert "MARKER" not in world.on_disk()
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == "acme/app:v1"


@pytest.mark.slow
def test_what_was_handed_to_another_stage_is_used_and_left_as_it_is(world):
    stack = ENDPOINT + POD + 'env.API = "${endpoint.api.url}"\n[stage.prod]'
    world.deploy(stack)
    world.deploy(stack.replace("v1", "v2"))
    world.ok("state", "mv", "endpoint.api", "--to-stage", "prod")
    assert "belongs to the stage prod" in world.ok("rollback", "--yes").out
    assert (world.one("endpoint")["image"], world.one("pod")["image"]) == ("acme/app:v2", "acme/app:v1")


@pytest.mark.slow
def test_a_rollback_keeps_what_another_stage_handed_over(world):
    world.deploy(ENDPOINT + "[stage.prod]", "--stage", "prod")
    world.deploy(ENDPOINT + POD + "[stage.prod]")
    world.ok("state", "mv", "pod.box", "--to-stage", "prod")
    assert "a rollback deletes only what rpctl created" in world.ok("rollback", "1", "--yes", "--stage", "prod").out
    assert len(world.all("pod")) == 1
    assert "pod.box" not in notes(world, "--stage", "prod")
