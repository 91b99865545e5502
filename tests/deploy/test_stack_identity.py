"""A state belongs to one stack file, and a new name does not leave it behind."""

import itertools
import json
import shutil

import pytest

from tests.code.shipping.helpers import ENDPOINT as WITH_CODE
from tests.code.shipping.helpers import running, without_uv, write_code
from tests.support.git import git
from tests.support.neighbours import API, OTHER, follow, in_places, killed_at
from tests.support.stacks import ENDPOINT, notes

shared = in_places("git", "s3")


def as_released(team, ref="refs/rpctl/app/default/state"):
    """The last release did not record where the stack file is."""
    names = git(team.origin.path, "ls-tree", "--name-only", ref).decode().split()
    files = {name: team.origin.get(name, ref) for name in names if name != "history"}
    state = json.loads(files["state.json"])
    del state["origin"]
    team.origin.put(files | {"state.json": json.dumps(state).encode()}, ref)


def cloned(team, name, *options):
    git(team.world.folder, "push", "origin", "main")
    git(team.origin.path.parent, "clone", *options, f"file://{team.origin.path}", name)
    return team.origin.path.parent / name


# A copy


@shared
@pytest.mark.parametrize("copy", ["b/stack.toml", "a/copy.toml"])
@pytest.mark.slow
def test_a_copy_is_refused_while_the_original_is_there(team, world, copy):
    team.deploy("app", ENDPOINT + OTHER, file="a/stack.toml")
    team.write("app", ENDPOINT.replace("v1", "v2"), copy)
    for command in ("apply --yes --adopt", "destroy --yes", "rollback 1 --yes", "state rm *"):
        assert "is that of a/stack.toml, which is still in this checkout" in world.refused(*command.split(), "-f", copy)
    team.deploy("copy", ENDPOINT, file=copy)
    assert (len(world.all("endpoint")), world.changes("-f", "a")) == (2, {})


@shared
@pytest.mark.slow
def test_a_folder_that_has_moved_goes_through_and_is_the_original_from_then_on(team, world):
    team.deploy("app", ENDPOINT, file="a/stack.toml")
    (world.folder / "a").rename(world.folder / "b")
    assert "last written from a/stack.toml" in notes(world, "-f", "b")
    world.ok("apply", "--yes", "-f", "b")
    assert (world.writes, notes(world, "-f", "b")) == ([], "")
    shutil.copytree(world.folder / "b", world.folder / "a")
    assert "is that of b/stack.toml" in world.refused("plan", "-f", "a")


@pytest.mark.slow
def test_a_state_of_the_last_release_knows_a_copy_and_a_new_name_too(team, world):
    team.deploy("app", ENDPOINT, file="a/stack.toml")
    as_released(team)
    assert (world.changes("-f", "a"), notes(world, "-f", "a")) == ({}, "")
    team.write("app", ENDPOINT, "b/stack.toml")
    assert "is that of a/stack.toml" in world.refused("plan", "-f", "b")
    shutil.rmtree(world.folder / "b")
    team.write("second", ENDPOINT, "a/stack.toml")
    assert "state rename app" in world.refused("plan", "-f", "a")


@pytest.mark.slow
def test_another_clone_and_another_files_stage_are_no_copies(team, world):
    team.deploy("app", ENDPOINT, file="a/stack.toml")
    team.deploy("app", ENDPOINT + "[stage.prod]", "--stage", "prod", file="prod/stack.toml")
    team.write("app", ENDPOINT, file := team.origin.clone() / "a/stack.toml")
    assert (world.changes("-f", file), notes(world, "-f", file)) == ({}, "")


# A new name


@shared
@pytest.mark.slow
def test_a_new_name_is_refused_until_every_stage_has_moved(team, world):
    stack = API + "[stage.prod]\n[stage.old]\n"
    for stage, tag in (("default", "v1"), ("default", "v2"), ("prod", "v1"), ("old", "v1")):
        team.deploy("app", stack.replace("v1", tag), "--stage", stage, file="stack.toml")
    world.ok("destroy", "--yes", "--stage", "old")
    held = team.held("stack"), team.held("stack", "--stage", "prod")
    team.write("second", stack.replace("[stage.old]", ""), "stack.toml")
    assert "state rename app" in world.refused("destroy", "--yes", "--stage", "prod")
    follow(world, world.refused("apply", "--yes"))
    assert (team.held("stack"), team.held("stack", "--stage", "prod")) == held
    world.ok("rollback", "--yes")
    assert [each["image"] for each in world.all("endpoint")] == ["acme/app:v1"] * 2
    team.write("second", stack, "stack.toml")
    assert "1 created" in world.ok("history", "--stage", "old").out
    team.write("app", stack, "stack.toml")
    assert 'has been renamed to "second"' in world.refused("apply", "--yes")


@pytest.mark.parametrize("how", ["clone", "shallow clone", "moved"])
@pytest.mark.slow
def test_a_new_name_is_noticed_far_from_where_the_stack_was_applied(team, world, tmp_path_factory, how):
    team.deploy("app", ENDPOINT, file="a/stack.toml")
    team.commit()
    team.write("second", ENDPOINT, "a/stack.toml")
    if how == "moved":
        folder = (world.folder / "a").rename(world.folder / "b")
    else:
        team.commit()
        git(world.folder, "push", "origin", "main")
        depth = ["--depth", "1"] * (how == "shallow clone")
        git(world.folder, "clone", *depth, f"file://{team.origin.path}", clone := tmp_path_factory.mktemp("clone"))
        folder = clone / "a"
    assert "state rename app" in world.refused("plan", "-f", folder)


@in_places("s3")
@pytest.mark.slow
def test_another_teams_stack_with_the_same_path_and_addresses_is_no_former_name(team, world, tmp_path_factory):
    team.deploy("theirs", ENDPOINT, file="stack.toml")
    file = team.origin.clone(url="/srv/git/ours.git") / "stack.toml"
    team.write("ours", ENDPOINT, file)
    assert notes(world, "-f", file) == ""
    team.write("theirs", OTHER, file)
    assert "is that of another repository" in world.refused("apply", "--yes", "-f", file)


@pytest.mark.slow
def test_one_file_can_be_several_stacks(team, world):
    stack = ENDPOINT + '[vars]\nwho = "ada"\n'
    team.deploy("app-${var.who}", stack, file="stack.toml")
    world.apply("--var", "who=bob")
    assert len(world.all("endpoint")) == 2


@pytest.mark.slow
def test_a_rename_takes_no_other_stacks_state_and_overwrites_none(team, world):
    team.deploy("a", ENDPOINT)
    team.deploy("b", ENDPOINT)
    team.write("c", OTHER)
    assert "is named" in team.refused("b", "state", "rename", "b")
    assert "no state of a stack" in team.refused("b", "state", "rename", "nothing")
    assert "under both names" in team.refused("b", "state", "rename", "a")
    assert 'a.toml is still named "a"' in team.refused("c", "state", "rename", "a")
    (world.folder / "a.toml").unlink()
    assert "holds nothing that c.toml declares" in team.refused("c", "state", "rename", "a")


@in_places("local")
def test_a_local_state_is_renamed_in_place(team, world):
    team.deploy("app", ENDPOINT, file="stack.toml")
    team.write("second", OTHER, "stack.toml")
    assert "`rpctl state rename app`" in world.refused("plan")
    assert world.ok("state", "rename", "app", "--json").json() == [
        {"from": "app", "stack": "second", "stage": "default"}
    ]
    assert team.actions("stack") == {"template.other": "create", "endpoint.api": "delete"}


@shared
@pytest.mark.slow
def test_a_rename_survives_a_kill_at_every_write(team, world):
    without_uv(world)
    stack = WITH_CODE + '\nname = "api"\n'
    write_code(world, 1)
    team.deploy("a", stack, file="stack.toml")
    id = world.one("endpoint")["id"]
    for point in itertools.count():
        old, new = "ba" if point % 2 else "ab"
        team.write(new, stack, "stack.toml")
        with killed_at(point) as killed:
            world.ok("state", "rename", old)
        views = []
        for name in (old, new):
            team.write(name, stack, "stack.toml")
            views.append((id in team.held("stack").values(), bool(team.would_delete("stack"))))
        assert views in ([(True, True), (False, False)], [(True, False), (True, True)], [(False, False), (True, True)])
        world.ok("state", "rename", old)
        if not killed:
            break
    assert point >= 12
    write_code(world, 2)
    world.ok("apply", "--yes")
    world.ok("rollback", "1", "--yes")
    assert running(world.one("endpoint")) == 1


def test_a_clone_with_the_old_name_is_refused_after_a_rename(team, world):
    team.deploy("app", ENDPOINT, file="stack.toml")
    team.commit()
    stale = cloned(team, "stale")
    team.write("second", ENDPOINT, "stack.toml")
    world.ok("state", "rename", "app")
    said = world.refused("apply", "--yes", "-f", stale)
    assert ('has been renamed to "second"' in said, "rpctl state rename" in said) == (True, False)


@pytest.mark.parametrize("also", ["folder", "url", "key"])
@pytest.mark.slow
def test_a_new_name_is_refused_whatever_else_has_changed(team, world, also):
    team.deploy("app", ENDPOINT, file="a/stack.toml")
    team.commit()
    folder = "b" if also == "folder" else "a"
    (world.folder / "a").rename(world.folder / folder)
    team.write("second", OTHER if also == "key" else ENDPOINT, f"{folder}/stack.toml")
    team.commit()
    clone = cloned(team, "clone", *["--depth=1"] * (also == "folder"))
    if also == "url":
        (alias := team.origin.path.with_name("renamed.git")).symlink_to(team.origin.path)
        git(clone, "remote", "set-url", "origin", alias)
    assert "state rename app" in world.refused("apply", "--yes", "-f", clone / folder)


@pytest.mark.slow
def test_a_sparse_checkout_still_knows_the_files_that_it_leaves_out(team, world):
    team.deploy("app", ENDPOINT, file="a/stack.toml")
    team.write("app", ENDPOINT, "copy/stack.toml")
    team.write("second", ENDPOINT, "b/stack.toml")
    team.commit()
    clone = cloned(team, "clone", "--depth=1")
    git(clone, "sparse-checkout", "set", "--no-cone", "/copy/", "/b/")
    assert "is that of a/stack.toml" in world.refused("apply", "--yes", "-f", clone / "copy")
    assert notes(world, "-f", clone / "b") == ""


@pytest.mark.slow
def test_a_copy_cannot_claim_a_stage_that_the_original_has_not_applied(team, world):
    stack = ENDPOINT + "[stage.prod]\n[stage.staging]\n"
    team.deploy("app", stack, "--stage", "prod", file="a/stack.toml")
    team.write("app", stack, "b/stack.toml")
    assert "is that of a/stack.toml" in world.refused("apply", "--yes", "--stage", "staging", "-f", "b")
    world.ok("plan", "--stage", "staging", "-f", "a")


@in_places("s3")
@pytest.mark.slow
def test_a_copy_in_another_repository_is_refused_until_it_has_the_deployed_commits(team, world):
    team.write("app", ENDPOINT + OTHER, "stack.toml")
    team.commit()
    world.apply()
    git(world.folder, "init", "--initial-branch=main", other := world.folder / "other")
    git(other, "remote", "add", "origin", "/srv/git/other.git")
    team.write("app", ENDPOINT, other / "stack.toml")
    for command in ("apply", "destroy"):
        assert "in another repository" in world.refused(command, "--yes", "-f", other)
    team.write("app", ENDPOINT + OTHER, other / "stack.toml")
    git(other, "fetch", world.folder)
    world.ok("apply", "--yes", "-f", other)
    # The state now knows its new repository, so a clone that lacks the old commits may use it.
    git(world.folder, "init", fresh := world.folder / "fresh")
    git(fresh, "remote", "add", "origin", "git@work-alias:git/other")
    shutil.copy(other / "stack.toml", fresh)
    assert world.changes("-f", fresh) == {}
