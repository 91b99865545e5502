from tests.support.console import actions
from tests.support.every_kind import API, EVERYTHING, SECRETS, ids


def test_the_object_and_its_url_are_kept(world):
    world.deploy(API)
    before = world.one("endpoint")
    world.edit("[endpoint.api]", '[endpoint.chat]\nrenamed_from = "api"')
    assert actions(world) == {"endpoint.chat": "move"}
    world.apply()
    assert ids(world) == {"endpoint.chat": before["id"]}
    assert world.one("endpoint")["version"] == before["version"]
    world.edit('renamed_from = "api"', "")
    assert actions(world) == {}


def test_what_links_to_a_renamed_resource_is_not_touched(world):
    world.env(**SECRETS)
    world.deploy(EVERYTHING)
    before = ids(world)
    for kind, key in (("volume", "data"), ("registry", "hub"), ("secret", "token")):
        world.edit(f"[{kind}.{key}]", f'[{kind}.new]\nrenamed_from = "{key}"')
    for old, new in (('["data"]', '["new"]'), ('registry = "hub"', 'registry = "new"'), ("token.ref", "new.ref")):
        world.edit(old, new)
    world.apply()
    assert set(ids(world).values()) == set(before.values())
    assert [sent.body for sent in world.writes] == [{"name": "app-new"}]


def test_a_near_twin_draws_the_suggestion(world):
    world.deploy(API)
    world.edit("[endpoint.api]", "[endpoint.chat]")
    assert 'renamed_from = "api" to endpoint.chat' in world.ok("plan").out
    world.write('[endpoint.chat]\nimage = "other"\ncpu = "cpu5c-2"\n')
    assert "renamed_from" not in world.ok("plan").out


def test_a_protected_twin_draws_it_in_the_error(world):
    world.deploy('[volume.a]\nsize = 10\ndata_center = "EU-RO-1"\n')
    world.edit("volume.a", "volume.b")
    assert 'renamed_from = "a"' in world.refused()


def test_a_failed_rename_leaves_the_former_address(world):
    world.deploy(API + "check.input.a = 1\n")
    before = ids(world)
    world.edit("[endpoint.api]", '[endpoint.chat]\nrenamed_from = "api"')
    assert world.run("apply", "--yes", "--var", "tag=broken").code == 3
    assert ids(world) == before
    assert world.one("endpoint")["name"].startswith("app-api")


def test_a_stage_that_never_had_the_former_key_creates(world):
    world.write(API + 'renamed_from = "old"\n')
    assert actions(world) == {"endpoint.api": "create"}
