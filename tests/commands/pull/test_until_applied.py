"""A pull edits the file alone. The next apply records it."""

import shutil

import pytest

from runpod_iac._state.stores.local import LocalStore
from tests.commands.pull.helpers import API, change, pull, text
from tests.support.git import git, new_origin

VOLUME = '[volume.data]\nsize = 20\ndata_center = "EU-RO-1"\n'


def test_the_old_file_still_shows_drift(world):
    world.deploy(API)
    old = text(world)
    change(world, "endpoint.api", workers={"max": 5})
    pull(world)
    (world.folder / "stack.toml").write_text(old)
    assert "drift: workers.max was changed" in world.refused("apply", "--yes", "--fail-on-drift")
    assert pull(world) == ["+workers.max = 5"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("what", ["value", "new key", "removed key", "new link", "removed link", "output"])
def test_the_next_plan_is_empty_and_the_next_apply_records_it(world, console, what):
    output = '[output]\nname = "${endpoint.api.name}"\n'
    world.deploy(API + 'env.A = "a"\nvolumes = ["data"]\n' + VOLUME + output)
    bodies = {
        "value": {"workers": {"max": 5}},
        "new key": {"env": {"B": "b"}},
        "removed key": {"env": {"A": None}},
        "new link": {"registry": console.make("registry", "hub")},
        "removed link": {"networkVolumes": []},
        "output": {"name": "chat"},
    }
    change(world, "endpoint.api", **bodies[what])
    assert pull(world)
    world.ok("plan", "--detailed-exitcode", "--fail-on-drift")
    world.ok("status", "--detailed-exitcode")
    assert "recorded as a revision" in world.apply("--fail-on-drift").out
    assert world.writes == []
    state = world.state()
    assert [each["summary"] for each in state["history"][1:]] == ["recorded what was already live"]
    record = state["resources"]["endpoint.api"]
    assert ("env.A" in record["fields"], "env.B" in record["fields"]) == (what != "removed key", what == "new key")
    assert ("registry.hub" in record.get("dependencies", [])) == (what == "new link")
    assert (state["outputs"]["name"] == "chat") == (what == "output")
    world.apply()
    assert world.state() == state


def test_what_no_edit_to_a_live_value_explains_is_still_shown(world):
    world.deploy(API + "disk = 30\n" + '[output]\nname = "${endpoint.api.name}"\n')
    world.edit("api.name", "api.id")
    assert list(world.changes()) == ["output.name"]
    change(world, "endpoint.api", env={"A": "a"})
    world.edit("disk = 30", 'env.A = "a"\nprotect = true')
    assert world.changes()["endpoint.api"]["reasons"] == ["it becomes protected", "disk is no longer managed"]


def test_a_field_is_pulled_again_and_again(world):
    world.deploy(API + 'env.OLD = "x"\n')
    for most, new, old in ((5, "a", None), (7, "b", "x"), (3, None, "y"), (4, "a", None)):
        change(world, "endpoint.api", workers={"max": most}, env={"NEW": new, "OLD": old})
        assert f"+workers.max = {most}" in pull(world)
        assert ("NEW" in text(world), "OLD" in text(world)) == (bool(new), bool(old))


def test_a_pull_of_something_else_forgets_nothing(world):
    world.deploy(API)
    for body in ({"workers": {"max": 5}}, {"timeout": 60_000}, {"workers": {"max": 6}}):
        change(world, "endpoint.api", **body)
        assert pull(world)


def test_an_edit_of_a_pulled_value_is_the_users_own(world):
    world.deploy(API)
    change(world, "endpoint.api", workers={"max": 5}, env={"A": "a"})
    pull(world)
    world.edit("max = 5", "max = 6")
    world.edit('A = "a"', 'A = "b"')
    assert pull(world, left=["endpoint.api"]) == []


def test_after_an_apply_the_same_value_is_the_users_own(world):
    world.deploy(API)
    change(world, "endpoint.api", workers={"max": 5})
    pull(world)
    world.edit("max = 5", "max = 3")
    world.apply()
    world.edit("max = 3", "max = 5")
    assert pull(world, left=["endpoint.api"]) == []


@pytest.mark.parametrize("damage", ["garbled", "not a folder"])
def test_without_its_note_a_pull_only_leaves_more(world, damage):
    world.deploy(API)
    change(world, "endpoint.api", workers={"max": 5})
    pull(world)
    folder = world.folder / ".rpctl" / "pulled"
    if damage == "garbled":
        (folder / "stack.default").write_bytes(b"\xff\x00{")
    else:
        shutil.rmtree(folder)
        folder.touch()
    change(world, "endpoint.api", workers={"max": 6}, timeout=60_000)
    assert pull(world, left=["endpoint.api"]) == ['+job_timeout = "1m"']
    assert "undo that edit and pull again" in world.said


def test_it_takes_no_lock(world):
    world.deploy(API)
    change(world, "endpoint.api", workers={"max": 5})
    with LocalStore(world.folder / ".rpctl", "stack", "default").lock(0, print):
        assert pull(world) == ["+workers.max = 5"]


@pytest.mark.slow
def test_with_state_in_git_nothing_is_pushed_and_only_the_stack_file_changes(world, tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), "path") as origin:
        origin.clone(world.folder)
        world.deploy('[stack]\nname = "app"\nstate = "git"\n' + API)
        git(world.folder, "add", "--all")
        git(world.folder, "commit", "--message", "Deploy")
        refs = origin.refs()
        for most in (5, 6):
            world.console("PATCH", f"/v2/serverless/{world.one('endpoint')['id']}", {"workers": {"max": most}})
            assert f"+workers.max = {most}" in pull(world)
        assert origin.refs() == refs
        assert git(world.folder, "status", "--porcelain") == b" M stack.toml\n"
        assert "recorded as a revision" in world.apply().out
