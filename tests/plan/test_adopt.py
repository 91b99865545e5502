import shutil

import pytest

from tests.support.console import actions
from tests.support.every_kind import API, EVERYTHING, SECRETS, ids
from tests.support.world import COLLECTIONS


def lose_state(world):
    shutil.rmtree(world.folder / ".rpctl")


@pytest.fixture
def lost(world):
    """The ids of a stack whose state is gone."""
    world.env(**SECRETS)
    world.deploy(EVERYTHING)
    before = ids(world)
    lose_state(world)
    return before


def test_nothing_is_taken_or_duplicated_without_the_flag(world, lost):
    assert world.refused().count("--adopt") == len(lost)


def test_plan_adopts_and_disturbs_nothing(world, lost):
    changes = world.changes("--adopt")
    assert {address: change["action"] for address, change in changes.items()} == dict.fromkeys(lost, "adopt")
    assert {address for address, change in changes.items() if change["fields"]} == {"secret.token", "registry.hub"}
    assert not world.state_path().exists()


@pytest.mark.slow
def test_every_stateless_apply_writes_only_the_secrets_and_rolls_their_user(world, lost):
    for _ in range(2):
        world.apply("--adopt")
        assert sorted(sent.path.rpartition("/")[2] for sent in world.writes) == sorted(
            [lost["secret.token"], lost["registry.hub"], lost["endpoint.api"]]
        )
        assert ids(world) == lost
        assert "MARKER" not in world.on_disk()
        lose_state(world)


@pytest.mark.slow
def test_a_stateless_apply_deploys_an_edit(world, lost):
    world.apply("--adopt", "--var", "tag=v2")
    assert (world.live("endpoint.api")["image"], ids(world)) == ("acme/api:v2", lost)


@pytest.mark.slow
def test_a_stateless_apply_cannot_know_what_was_removed(world):
    world.deploy(API + "env.OLD = 1\n[template.old]\nimage = 'a'\n")
    lose_state(world)
    world.deploy(API, "--adopt")
    assert "OLD" in world.one("endpoint")["env"]
    assert world.all("template")
    lose_state(world)
    world.deploy(API + "prune_env = true\n", "--adopt")
    assert "OLD" not in world.one("endpoint")["env"]


def test_a_failed_adoption_deletes_nothing_that_it_found(world):
    world.deploy(API + "check.input.a = 1\n")
    before = world.one("endpoint")
    lose_state(world)
    assert world.run("apply", "--yes", "--adopt", "--var", "tag=broken").code == 3
    assert [(each["id"], each["image"]) for each in world.all("endpoint")] == [(before["id"], "acme/api:v1")]


@pytest.mark.slow
def test_destroy_adopts_without_secrets_and_keeps_data(world, lost, console):
    stranger = console.make("pod", "app-other")
    world.env(**dict.fromkeys(SECRETS))
    world.ok("destroy", "--yes", "--adopt")
    left = {each["id"] for kind in COLLECTIONS for each in world.all(kind)}
    assert left == {stranger, lost["volume.data"], lost["global_volume.shared"]}


@pytest.mark.slow
def test_two_candidates_are_an_error_that_import_settles(world, console):
    world.write('[pod.box]\nimage = "acme/box:1"\ngpu = "L40S"\n')
    one, other = console.make("pod", "app-box"), console.make("pod", "app-box")
    for command in (["plan"], ["apply", "--yes"], ["destroy", "--yes"]):
        said = world.refused(*command, "--adopt")
        assert one in said and other in said and "rpctl import pod.box ID" in said
    world.ok("import", "pod.box", other)
    assert actions(world) == {}


@pytest.mark.slow
def test_a_stage_never_adopts_from_another(world):
    world.deploy(API + 'name = "api"\n[stage.preview]\n')
    assert actions(world, "--adopt", "--stage", "preview") == {"endpoint.api": "create"}


@pytest.mark.slow
def test_a_stateless_destroy_can_take_one_resource(world, lost):
    world.ok("destroy", "--yes", "--adopt", "--target", "endpoint.web")
    assert [(sent.method, sent.path) for sent in world.writes] == [("DELETE", f"/v2/serverless/{lost['endpoint.web']}")]
