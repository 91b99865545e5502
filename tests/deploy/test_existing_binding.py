"""`existing` binds to an id when it is first applied."""

import json
import re

import pytest

from tests.support.console import Console, actions
from tests.support.stacks import ENDPOINT

STACK = '[volume.models]\nexisting = "models"\n' + ENDPOINT + 'volumes = ["models"]\n'


def mounted(world):
    return world.one("endpoint")["networkVolumes"]


def rename(world, id, name):
    world.console("PATCH", f"/v2/network-volumes/{id}", {"name": name})


@pytest.fixture
def first(world):
    id = Console(world).make("volume", "models")
    world.deploy(STACK)
    world.deploy(STACK.replace("v1", "v2"))
    return id


def test_a_renamed_object_is_still_found(world, first):
    rename(world, first, "weights")
    assert actions(world) == {}
    world.ok("status", "--detailed-exitcode")
    world.deploy(STACK.replace("v1", "v3"))
    assert mounted(world) == [first]


def test_a_rollback_keeps_its_volume_when_the_name_has_gone_to_another(world, first):
    rename(world, first, "old-models")
    Console(world).make("volume", "models")
    world.ok("rollback", "--yes")
    assert (mounted(world), world.one("endpoint")["image"]) == ([first], "acme/app:v1")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize("has_bindings", [True, False])
def test_a_plan_refuses_until_the_file_names_one_of_the_two_by_id(world, first, choice, has_bindings):
    if not has_bindings:
        world.state_path().write_text(json.dumps({k: v for k, v in world.state().items() if k != "borrowed"}))
    rename(world, first, "old-models")
    second = Console(world).make("volume", "models")
    advised = re.findall(r'set (existing = "\w+")', world.refused("plan"))
    world.edit('existing = "models"', advised[choice])
    world.apply()
    assert mounted(world) == [[first], [second]][choice]


@pytest.mark.slow
def test_another_name_in_the_file_is_an_edit_and_a_rollback_takes_it_back(world, first):
    other = Console(world).make("volume", "other")
    world.edit('existing = "models"', 'existing = "other"')
    world.apply()
    assert mounted(world) == [other]
    rename(world, first, "renamed")
    world.ok("rollback", "--yes")
    assert mounted(world) == [first]


def test_a_secret_that_its_owner_made_anew_is_found_by_its_name(world):
    id = Console(world).make("secret", "token")
    world.deploy('[secret.token]\nexisting = "token"\n' + ENDPOINT + 'env.T = "${secret.token.ref}"\n')
    world.console("DELETE", f"/v2/account/secrets/{id}")
    Console(world).make("secret", "token")
    assert actions(world) == {}
