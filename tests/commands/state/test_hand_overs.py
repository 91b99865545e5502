"""`state mv --to-stack` and `--to-stage`: what survives a kill, and whether the advice afterwards is right."""

import itertools
import re

import pytest

from tests.support.console import actions
from tests.support.neighbours import API, OTHER, in_places, killed_at
from tests.support.stacks import ENDPOINT, POD, VOLUME


def kill_each_hand_over(team, one, other):
    """The object goes to and fro, and each hand-over is killed a step later than the one before."""
    id = team.world.one("endpoint")["id"]
    for point in itertools.count():
        (giver, _), (taker, taker_name) = (other, one) if point % 2 else (one, other)
        command = ("state", "mv", "endpoint.api", "--to-stack", taker_name)
        with killed_at(point) as killed:
            team.ok(giver, *command)
        assert id in {*team.held(giver).values(), *team.held(taker).values()}
        assert not team.would_delete(giver) & team.would_delete(taker)
        team.ok(giver, *command)
        assert (team.held(giver), team.would_delete(taker)) == ({}, {"endpoint.api"})
        if not killed:
            break
    return point


@in_places("local", "git")
@pytest.mark.slow
def test_a_hand_over_survives_a_kill_at_every_write(team):
    team.deploy("old", API)
    team.write("new", API)
    assert kill_each_hand_over(team, ("old", "old"), ("new", "new")) == 4


@in_places("local")
@pytest.mark.slow
def test_so_does_one_between_stacks_that_cannot_see_each_other(team):
    team.deploy("old", API, file="a/stack.toml")
    team.write("new", API, "b/stack.toml")
    assert kill_each_hand_over(team, ("a/stack", "old"), ("b/stack", "new")) == 6


@pytest.mark.slow
def test_a_remote_in_another_repository_takes_an_object(team, world, tmp_path_factory):
    elsewhere = team.origin.__class__(tmp_path_factory.mktemp("other"))
    team.deploy("old", API)
    team.write("old", API + f'[remote.p]\nstack = "new"\nstage = "prod"\nstate = "git:file://{elsewhere.path}"')
    result = team.ok("old", "state", "mv", "endpoint.api", "--to-stack", "p", "--json")
    assert [(each["stack"], each["stage"]) for each in result.json()] == [("new", "prod")]
    assert 'until its file declares endpoint.api with name = "api"' in result.err
    file = elsewhere.folder / "stack.toml"
    team.write("new", API + '[stage.prod.endpoint.api]\nname = "api"', file)
    assert world.changes("-f", file, "--stage", "prod") == {}


@pytest.mark.slow
def test_an_unknown_stack_or_stage_takes_nothing(team, world):
    team.deploy("old", API)
    team.deploy("product", OTHER + "[stage.prod]", "--stage", "prod")
    command = ("state", "mv", "endpoint.api", "--to-stack")
    assert "prod" in team.refused("old", *command, "product", "--to-stage", "prdo")
    (world.folder / "product.toml").unlink()
    assert "product" in team.refused("old", *command, "prodcut")
    assert "[remote.NAME]" in team.refused("old", *command, "nothing-like-it")
    assert "--to-stage. It has prod" in team.refused("old", *command, "product")
    assert "the one in force" in team.refused("old", *command, "old")
    assert list(team.held("old")) == ["endpoint.api"]


@in_places("local")
def test_what_the_taker_has_not_declared_yet_is_kept(team, world):
    team.deploy("old", API)
    team.deploy("new", OTHER)
    assert "does not declare endpoint.api" in team.ok("old", "state", "mv", "endpoint.api", "--to-stack", "new").err
    assert "add its table" in team.deploy("new", OTHER.replace("v1", "v2")).out
    assert team.actions("new", "--allow-delete", "endpoint.api") == {"endpoint.api": "delete"}
    team.deploy("new", API)
    assert len(world.all("endpoint")) == 1
    team.deploy("new", "")
    assert world.all("endpoint") == []


@in_places("local")
def test_an_apply_with_no_changes_claims_it(team, world):
    team.deploy("old", API)
    team.write("new", API)
    team.ok("old", "state", "mv", "endpoint.api", "--to-stack", "new")
    team.deploy("new", API)
    team.deploy("new", "")
    assert world.all("endpoint") == []


MODULE = '[module.m]\nsource = "m.toml"\n'
EACH = 'for_each = ["x", "y"]\n'


@pytest.mark.parametrize(
    ("stack", "address"),
    [
        (ENDPOINT + EACH, "endpoint.api[x]"),
        (ENDPOINT + EACH + 'name = "api"\n[output]\nurls = "${endpoint.api[*].url}"\n', "endpoint.api[x]"),
        (ENDPOINT + EACH, "endpoint.api"),
        (POD + "count = 3\n", "pod.box[1]"),
        (MODULE, "module.m.endpoint.api"),
        (MODULE, "module.m.template.t[x]"),
        (MODULE + EACH, "module.m[x]"),
        ('[module.outer]\nsource = "outer.toml"\n', "module.outer.module.m[y].endpoint.api"),
        (VOLUME + ENDPOINT + 'volumes = ["data"]\n', "volume.data"),
        (ENDPOINT + '[output]\nurl = "${endpoint.api.url}"\n', "endpoint.api"),
    ],
)
@pytest.mark.sampled(2)
def test_the_advice_leaves_both_stages_with_nothing_to_send(world, stack, address):
    world.settings.worker_quota = None
    world.write(ENDPOINT + '[template.t]\nimage = "a"\n' + EACH + '[output]\nn = "1"', "m.toml")
    world.write(MODULE + EACH, "outer.toml")
    world.deploy(stack + "[stage.prod]\n")
    result = world.ok("state", "mv", address, "--to-stage", "prod", "--json")
    edits = re.findall(r'set (\w+ = (?:false|"[^"]*")) under (\[stage\.\S*\])', result.err)
    moved = {each["address"] for each in result.json()}
    assert len(edits) == 2 * len(moved)
    world.write(stack + "".join(f"{header}\n{line}\n" for line, header in edits))
    assert set(actions(world).values()) <= {"record"}
    assert moved.isdisjoint(actions(world, "--stage", "prod"))


def test_the_advice_says_that_a_stages_own_table_replaces_a_pattern(world):
    world.deploy(ENDPOINT + '[stage."pr-*"]\nendpoint.api.workers.max = 1')
    said = world.ok("state", "mv", "endpoint.api", "--to-stage", "pr-7").err
    assert '[stage.pr-7] takes the place of [stage."pr-*"]' in said
