import pytest

from tests.support.console import actions, imported
from tests.support.every_kind import API, ids

STACK = API + 'env.DB = "${env.DB}"\n[global_volume.data]\n[stage."pr-*"]\n'


@pytest.fixture
def deployed(world):
    world.env(DB="MARKER-db")
    world.deploy(STACK)


def test_list_and_show_need_no_key_and_no_secrets(world, deployed):
    world.env(DB=None, RUNPOD_API_KEY=None)
    listed = world.ok("state", "list", "--json").json()
    assert {item["address"]: item["id"] for item in listed} == ids(world)
    assert {item["status"] for item in listed} == {"applied"}
    shown = world.ok("state", "show", "endpoint.api", "--json").json()
    assert (shown["env_keys"], shown["protect"]) == (["DB"], False)
    assert shown["id"] in world.ok("state", "list").out
    assert shown["config_hash"] in world.ok("state", "show", "endpoint.api").out
    assert "Did you mean `endpoint.api`" in world.refused("state", "show", "endpoint.apo")


def test_looking_creates_nothing(world):
    world.write(API)
    for command in (["state", "list"], ["state", "stages"], ["history"]):
        assert world.ok(*command, "--json").json() == []
    assert not (world.folder / ".rpctl").exists()


def test_rm_forgets_all_or_nothing_and_deletes_nothing(world, deployed):
    world.refused("state", "rm", "global_volume.data", "endpoint.other")
    assert len(ids(world)) == 2
    assert len(world.ok("state", "rm", "global_volume.data", "global_volume.data", "--json").json()) == 1
    assert (list(ids(world)), world.requests) == (["endpoint.api"], [])
    assert actions(world, "--adopt") == {"global_volume.data": "adopt"}


def test_rm_takes_all_of_a_count(world):
    world.deploy('[pod.a]\ncount = 2\nimage = "a"\ncpu = "cpu5c-2"\n')
    world.ok("state", "rm", "pod.a")
    assert ids(world) == {}


def test_stages_lists_those_that_have_something(world, deployed):
    for stage in ("pr-1", "pr-2"):
        world.apply("--stage", stage)
    world.ok("destroy", "--yes", "--stage", "pr-2", "--allow-delete", "*")
    world.edit('name = "app"', 'name = "app"\nrequire_stage = true')
    listed = world.ok("state", "stages", "--json").json()
    assert [(item["stage"], item["resources"]) for item in listed] == [("default", 2), ("pr-1", 2)]


def test_another_accounts_key_is_refused(world, deployed):
    before = world.on_disk()
    world.settings.account_id = "user_other"
    for command in (
        ["plan"],
        ["apply", "--yes"],
        ["destroy", "--yes"],
        ["rollback", "1", "--yes"],
        ["import", "--all"],
    ):
        assert "belongs to another Runpod account" in world.refused(*command)
    assert world.on_disk() == before


def test_an_import_ties_the_state_to_the_account(world, console):
    console.make("volume", "data")
    imported(world)
    world.settings.account_id = "user_other"
    assert "belongs to another Runpod account" in world.refused("plan")


@pytest.mark.slow
def test_migrate_both_ways_with_the_history(world, deployed, s3):
    world.env(**s3.environ)
    world.apply("--var", "tag=v2")
    assert f'state = "{s3.url}"' in world.ok("state", "migrate", "--to", s3.url).out
    assert not world.state_path().exists()
    world.edit('name = "app"', f'name = "app"\nstate = "{s3.url}"')
    world.ok("rollback", "--yes")
    assert actions(world) == {}
    assert [item["stage"] for item in world.ok("state", "stages", "--json").json()] == ["default"]

    world.ok("state", "migrate", "--to", "local")
    assert world.ok("state", "list", "--json").json() == []
    world.edit(f'state = "{s3.url}"', "")
    world.ok("rollback", "2", "--yes")
    assert world.one("endpoint")["image"] == "acme/api:v2"
    assert len(world.ok("history", "--json").json()) == 4


@pytest.mark.slow
def test_migrate_goes_where_the_stack_says_and_overwrites_nothing(world, deployed, s3, console):
    world.env(**s3.environ)
    assert "to itself" in world.refused("state", "migrate")
    assert "no state at" in world.refused("state", "migrate", "--from", s3.url)
    local = world.state_path().read_bytes()
    world.edit('name = "app"', f'name = "app"\nstate = "{s3.url}"')
    assert "Now set" not in world.ok("state", "migrate").out
    world.state_path().write_bytes(local)
    world.ok("state", "migrate")

    console.make("volume", "more")
    imported(world)
    world.state_path().write_bytes(local)
    assert "nothing is overwritten" in world.refused("state", "migrate")
    assert world.state_path().read_bytes() == local


def test_another_stack_of_the_same_name_cannot_empty_a_shared_state(world, s3):
    world.env(**s3.environ)
    world.deploy('[template.web]\nimage = "a"', "--state", s3.url)
    world.write('[stack]\nname = "app"\n[template.jobs]\nimage = "b"', "jobs.toml")
    assert "its own `name`" in world.refused("apply", "--yes", "-f", "jobs.toml", "--state", s3.url)


def test_a_local_state_that_was_never_migrated_is_pointed_out(world, s3):
    world.env(**s3.environ)
    world.deploy('[template.web]\nimage = "a"')
    assert "rpctl state migrate" in world.refused("destroy", "--yes", "--state", s3.url)
