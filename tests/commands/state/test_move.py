import pytest

from tests.support.console import actions
from tests.support.stacks import ENDPOINT, POD

SECRET = '[secret.token]\nname = "token"\nvalue = "${env.TOKEN}"\n[stage.prod.secret.token]\nname = "token"\n'


def addresses(world, *arguments):
    return [item["address"] for item in world.ok("state", "list", "--json", *arguments).json()]


def test_a_rename_keeps_the_object_and_what_depends_on_it(world):
    stack = ENDPOINT + 'name = "api"' + POD + 'env.API = "${endpoint.api.url}"'
    world.deploy(stack)
    id = world.one("endpoint")["id"]
    moved = world.ok("state", "mv", "endpoint.api", "endpoint.chat", "--json").json()
    assert (moved, world.requests) == ([{"from": "endpoint.api", "address": "endpoint.chat", "id": id}], [])
    world.write(stack.replace("endpoint.api", "endpoint.chat"))
    assert actions(world) == {}


def test_a_file_that_still_has_the_old_address_moves_the_object_back(world):
    world.deploy(ENDPOINT)
    world.ok("state", "mv", "endpoint.api", "endpoint.chat")
    world.ok("state", "mv", "endpoint.chat", "endpoint.talk")
    assert actions(world) == {"endpoint.api": "move"}


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("pod.box", "pod.node", ["pod.node[0]", "pod.node[1]", "pod.solo"]),
        ("pod.box[1]", "pod.extra", ["pod.box[0]", "pod.extra", "pod.solo"]),
        ("pod.solo", "pod.box[2]", ["pod.box[0]", "pod.box[1]", "pod.box[2]"]),
        ("pod.*", "pod.old-*", ["pod.old-box[0]", "pod.old-box[1]", "pod.old-solo"]),
        ("pod.*x", "pod.*ard", ["pod.board[0]", "pod.board[1]", "pod.solo"]),
        ("pod.s*", "pod.one", ["pod.box[0]", "pod.box[1]", "pod.one"]),
    ],
)
def test_tables_instances_and_globs(world, old, new, expected):
    world.deploy(POD + "count = 2" + POD.replace("box", "solo"))
    world.ok("state", "mv", old, new)
    assert addresses(world) == expected


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("pod.a", "the old and the new address"),
        ("pod.nothing pod.c", "not in the state"),
        ("pod.a pod.b", "in the state already"),
        ("pod.a pod.a", "in the state already"),
        ("pod.a endpoint.a", "keeps its kind"),
        ("pod.a c", "not an address"),
        ("pod.* pod.c", "Several resources"),
        ("pod.a pod.*", "do not fit together"),
        ("pod.a --to-stage default", "the one in force"),
        ("pod.a --to-stage prdo", "prod"),
        ("pod.a --to-stage prod", "has its own pod.a"),
    ],
)
def test_a_refusal_changes_nothing(world, arguments, said):
    world.deploy(POD.replace("box", "a") + POD.replace("box", "b") + "[stage.prod]")
    world.apply("--stage", "prod")
    before = world.state(), world.state("prod")
    assert said in world.refused("state", "mv", *arguments.split())
    assert (world.state(), world.state("prod")) == before


def test_a_secret_that_is_handed_over_is_not_written_again_and_still_shows_an_edit(world):
    world.env(TOKEN="first-value")
    world.deploy(SECRET)
    world.ok("state", "mv", "*", "--to-stage", "prod")
    assert (addresses(world), actions(world, "--stage", "prod")) == ([], {})
    world.env(TOKEN="second-value")
    assert actions(world, "--stage", "prod") == {"secret.token": "update"}
    world.apply("--stage", "prod")


def test_a_hand_over_that_was_cut_short_can_be_run_again(world):
    world.deploy(ENDPOINT + "[stage.prod]")
    before = world.state_path().read_bytes()
    world.ok("state", "mv", "endpoint.api", "--to-stage", "prod")
    world.state_path().write_bytes(before)
    world.ok("state", "mv", "endpoint.api", "--to-stage", "prod")
    assert (addresses(world), addresses(world, "--stage", "prod")) == ([], ["endpoint.api"])


def test_stages_of_different_accounts_hand_nothing_over(world):
    world.deploy(ENDPOINT + "[stage.prod]")
    world.settings.account_id = "user_other"
    world.deploy(POD + "[stage.prod]", "--stage", "prod")
    assert "different accounts" in world.refused("state", "mv", "endpoint.api", "--to-stage", "prod")


def test_a_hand_over_says_how_to_keep_the_name(world):
    stack = '[secret.token]\nname = "ours"\nvalue = "${env.TOKEN}"\n[stage.prod]\n'
    world.env(TOKEN="a-long-secret-value")
    world.deploy(stack)
    said = world.ok("state", "mv", "secret.token", "--to-stage", "prod").err
    assert 'next apply replaces it. To keep it as it is, set name = "ours" under [stage.prod.secret.token]' in said
    world.write(stack + '[stage.prod.secret.token]\nname = "ours"\n')
    assert world.ok("plan", "--stage", "prod", "--json").json()["changes"] == []
