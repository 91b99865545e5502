"""One object has one owner, among all the stacks whose states can be seen."""

import json
import re
import shutil

import pytest

from runpod_iac._deploy import neighbours
from tests.support.console import SSH_KEY
from tests.support.git import git
from tests.support.neighbours import API, OTHER, follow, in_places
from tests.support.stacks import VOLUME

UNREACHABLE = '[remote.gone]\nstate = "git:../no-such-repository.git"\n'


@in_places("local", "git", "s3")
@pytest.mark.slow
def test_a_stack_is_split_by_following_the_advice(team, world):
    team.deploy("old", API + OTHER)
    id = world.one("endpoint")["id"]
    team.write("new", API)
    assert 'belongs to the stack "old"' in team.refused("new", "import", "endpoint.api", id)
    follow(world, team.refused("new", "apply", "--yes", "--adopt"))
    team.deploy("old", OTHER)
    assert (team.actions("new"), team.held("new")) == ({}, {"endpoint.api": id})
    team.ok("old", "rollback", "1", "--yes")
    team.ok("old", "destroy", "--yes")
    assert (world.one("endpoint")["id"], team.would_delete("new")) == (id, {"endpoint.api"})


@pytest.mark.slow
def test_the_advice_crosses_stages_and_addresses(team, world):
    team.deploy("old", API + '[stage.prod.endpoint.api]\nname = "api"', "--stage", "prod")
    team.write("new", API.replace("endpoint.api", "endpoint.chat") + "[vars]\nonly_here = 1", "new/stack.toml")
    follow(world, world.refused("plan", "-f", "new", "--var", "only_here=2"))
    assert world.changes("-f", "new") == {}


@pytest.mark.slow
def test_import_leaves_out_what_a_neighbour_holds(team):
    team.deploy("old", API)
    team.write("new", "")
    assert 'What belongs to the stack "old"' in team.ok("new", "import", "--all").text
    assert team.held("new") == {}


@in_places("local")
@pytest.mark.parametrize("format_version", [None, 99])
def test_what_an_earlier_split_left_in_two_stacks_is_deleted_only_by_the_last(team, world, format_version):
    team.deploy("old", API)
    team.write("new", API)
    state = json.loads((world.folder / ".rpctl/old.default.state.json").read_text())
    state |= {
        "stack": "new",
        "file": "new",
        "origin": None,
        "format_version": format_version or state["format_version"],
    }
    (world.folder / ".rpctl/new.default.state.json").write_text(json.dumps(state))
    assert 'the stack "new" (stage default) holds it too' in team.deploy("old", OTHER).out
    assert len(world.all("endpoint")) == 1


@in_places("local")
def test_a_newer_state_that_has_handed_an_object_over_does_not_hold_it(team, world):
    team.deploy("old", API + OTHER)
    team.write("new", API)
    team.ok("old", "state", "mv", "endpoint.api", "--to-stack", "new")
    path = world.folder / ".rpctl/old.default.state.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    team.ok("new", "destroy", "--yes")
    assert world.all("endpoint") == []


@in_places("local")
def test_a_renamed_file_takes_its_objects_back_by_name(team, world):
    team.deploy("app", API)
    (world.folder / "app.toml").rename(world.folder / "main.toml")
    team.ok("main", "apply", "--yes", "--adopt")
    assert team.would_delete("main") == {"endpoint.api"}


@in_places("local")
def test_only_a_state_that_mentions_the_object_is_parsed(team, world, monkeypatch):
    for name in ("a", "b", "app"):
        team.deploy(name, OTHER)
    parsed = []
    monkeypatch.setattr(neighbours, "parse_state", lambda data, store: parsed.append(store.location))
    team.deploy("app", "")
    assert (len(world.all("template")), parsed) == (2, [])


@in_places("local")
@pytest.mark.parametrize("by", ["name", "id"])
def test_what_a_neighbour_borrows_is_in_use_until_it_is_destroyed(team, world, by):
    team.deploy("platform", API + OTHER)
    borrowing = f'[endpoint.theirs]\nexisting = "{world.one("endpoint")[by] if by == "id" else "api"}"\n'
    team.deploy("product", borrowing + OTHER + 'env.URL = "${endpoint.theirs.url}"')
    team.write("platform", OTHER)
    assert 'the stack "product" (stage default) still uses it' in team.refused("platform", "apply", "--yes")
    team.ok("product", "destroy", "--yes")
    assert team.actions("platform") == {"endpoint.api": "delete"}


@pytest.mark.slow
@in_places("local")
def test_a_remote_is_a_neighbour_wherever_its_state_is(team, world):
    git(world.folder, "init", "product")
    team.deploy("platform", API, file="platform/stack.toml")
    team.write("product", API + '[remote.platform]\nstate = "../platform"', "product/stack.toml")
    world.patch.chdir(world.folder / "product")
    follow(world, world.refused("apply", "--yes", "--adopt"))
    assert world.changes() == {}
    # The giver cannot see the taker's state, and still knows that the object is no longer its own.
    world.patch.chdir(world.folder / "platform")
    assert 'was handed to the stack "product"' in world.refused("apply", "--yes", "--adopt")
    world.patch.chdir(world.folder)
    team.deploy("product", API.replace("v1", "v2"), file="product/stack.toml")
    team.deploy("platform", OTHER, file="platform/stack.toml")
    world.ok("rollback", "--yes", "-f", "platform")
    assert world.one("endpoint")["image"] == "acme/app:v2"


@pytest.mark.slow
@in_places("local")
def test_an_unreachable_remote_stops_a_take_over_and_no_way_out(team, world, console):
    team.deploy("app", OTHER)
    team.deploy("app", OTHER.replace("v1", "v2"))
    id = console.make("endpoint", "api")
    team.write("app", OTHER + API + UNREACHABLE)
    for command in (["apply", "--yes", "--adopt"], ["import", "endpoint.api", id], ["import", "--all"]):
        assert "remote.gone" in team.refused("app", *command)
    team.ok("app", "status")
    team.ok("app", "rollback", "--yes")
    assert "Couldn't see what remote.gone holds" in team.ok("app", "destroy", "--yes").out
    assert (world.all("template"), world.one("endpoint")["id"]) == ([], id)


@in_places("local")
def test_two_members_each_own_their_copy_of_one_ssh_key(team, world):
    world.settings.organization_id = "org_acme"
    key = f'[ssh_key.ci]\npublic_key = "{SSH_KEY}"\n'
    team.deploy("one", key)
    world.env(RUNPOD_API_KEY="rpa_colleague0123456789")
    team.deploy("two", key)
    team.ok("two", "destroy", "--yes")
    assert [sent.body for sent in world.writes] == [{"keys": []}]


@pytest.mark.slow
@in_places("local", "git")
def test_every_reason_is_shown_before_the_flag_lifts_them(team, world):
    team.deploy("platform", VOLUME + 'name = "models"')
    mounting = API + 'volumes = ["models"]\n[volume.models]\nexisting = "models"\n'
    team.deploy("product", mounting)
    user = f'the endpoint "{world.one("endpoint")["name"]}"'
    for text in (VOLUME.replace("EU-RO-1", "EU-CZ-1") + 'name = "models"', ""):
        team.write("platform", text)
        said = team.refused("platform", "plan")
        assert ("it is protected" in said, user in said, 'the stack "product"' in said) == (True, True, True)
    assert user in team.ok("platform", "destroy", "--yes").out
    assert user in team.ok("platform", "plan", "--allow-delete", "volume.*").out


@in_places("local")
def test_a_copied_folder_with_its_local_state_is_refused(team, world):
    team.deploy("app", API, file="a/stack.toml")
    shutil.copytree(world.folder / "a", world.folder / "b")
    world.edit('"app"', '"copy"', "b/stack.toml")
    assert "is a copy of that of a/stack.toml" in world.refused("apply", "--yes", "-f", "b")
    shutil.rmtree(world.folder / "a")
    assert world.changes("-f", "b") == {}


@in_places("local")
def test_a_local_state_in_another_folder_of_the_checkout_is_a_neighbour(team, world):
    team.deploy("app", API + OTHER, file="app/stack.toml")
    team.write("search", API, "search/stack.toml")
    world.patch.chdir(world.folder / "search")
    follow(world, world.refused("apply", "--yes", "--adopt"))
    world.patch.chdir(world.folder)
    team.deploy("app", OTHER, file="app/stack.toml")
    assert team.held("search/stack") == {"endpoint.api": world.one("endpoint")["id"]}


@pytest.mark.slow
def test_the_advice_hands_an_object_to_another_repository(team, world, tmp_path_factory):
    team.deploy("old", API)
    file = type(team.origin)(tmp_path_factory.mktemp("other")).folder / "stack.toml"
    team.write("new", API, file)
    assert "under [remote]" in world.refused("plan", "-f", file)
    team.write("new", API + f'[remote.old]\nstate = "git:{team.origin.path}"', file)
    said = world.refused("apply", "--yes", "--adopt", "-f", file)
    team.write("old", API + "\n".join(re.search(r'add (\S+) with (state = ".*?")', said).groups()), "stack.toml")
    (world.folder / "old.toml").unlink()
    follow(world, said)
    assert (team.held("stack"), world.changes("-f", file)) == ({}, {})


@in_places("local")
@pytest.mark.parametrize("keeper", ["old", "new"])
def test_nobody_updates_what_two_states_hold_until_one_has_let_go(team, world, keeper):
    team.deploy("old", API)
    team.write("new", API)
    before = (path := world.folder / ".rpctl/old.default.state.json").read_bytes()
    team.ok("old", "state", "mv", "endpoint.api", "--to-stack", "new")
    path.write_bytes(before)
    team.write(keeper, API.replace("v1", "v2"))
    said = team.refused(keeper, "apply", "--yes")
    follow(world, said.partition("If it belongs here")[2])
    team.ok(keeper, "apply", "--yes")
    assert world.one("endpoint")["image"] == "acme/app:v2"


@in_places("local")
def test_an_object_that_is_handed_over_keeps_the_volume_that_its_name_stood_for(team, world):
    team.deploy("platform", VOLUME + 'name = "models"')
    mounting, id = API + 'volumes = ["m"]\n[volume.m]\nexisting = "models"\n', world.one("volume")["id"]
    team.deploy("old", mounting)
    team.deploy("platform", VOLUME + 'name = "retired"')
    team.deploy("platform", VOLUME + 'name = "retired"' + VOLUME.replace("data]", "new]") + 'name = "models"')
    team.write("new", mounting)
    team.ok("old", "state", "mv", "endpoint.api", "--to-stack", "new")
    assert f"was applied as {id}" in team.refused("new", "apply", "--yes")


@pytest.mark.slow
@in_places("local", "git")
def test_a_stack_with_only_tasks_borrows_until_it_is_destroyed(team, world):
    team.deploy("platform", VOLUME + 'name = "models"\nprotect = false')
    task = '[task.t]\nimage = "a/b:1"\ngpu = "L40S"\ncommand = "true"\nvolumes = { m = "/workspace" }\n'
    team.deploy("jobs", task + '[volume.m]\nexisting = "models"')
    assert team.would_delete("platform") == set()
    assert "Nothing looks wasted" in team.ok("platform", "cost").out
    team.ok("jobs", "destroy", "--yes")
    assert team.would_delete("platform") == {"volume.data"}


@pytest.mark.slow
def test_a_remote_that_names_a_folder_follows_that_stacks_state(team, world):
    team.deploy("platform", OTHER + '[output]\ntag = "v7"', file="platform/stack.toml")
    team.deploy("product", API.replace("v1", "${remote.platform.tag}") + '[remote.platform]\nstate = "platform"')
    assert world.one("endpoint")["image"] == "acme/app:v7"


@in_places("local")
def test_an_outdated_file_does_not_create_again_what_was_handed_over(team, world):
    team.deploy("old", OTHER)
    team.write("new", OTHER)
    team.ok("old", "state", "mv", "template.other", "--to-stack", "new")
    team.deploy("new", OTHER)
    assert "would create a second one" in team.refused("old", "apply", "--yes")
    team.deploy("old", OTHER + 'name = "fresh"')
    assert sorted(each["name"] for each in world.all("template")) == ["fresh", "new-other"]
