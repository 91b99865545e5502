import re

from tests.support.stacks import ENDPOINT, POD, VOLUME, notes


def hand_made_volume(world, name):
    return world.console("POST", "/v2/network-volumes", {"name": name, "size": 10, "dataCenter": "US-KS-2"})["id"]


def test_a_name_that_exists_is_neither_duplicated_nor_taken(world):
    id = hand_made_volume(world, "app-data")
    world.write(VOLUME)
    error = world.refused()
    assert id in error
    assert "--adopt" in error


def test_destroy_touches_only_its_own_stage(world):
    world.settings.page_size = 1
    hand_made_volume(world, "other")
    world.deploy(ENDPOINT + 'name = "api"\n[stage.prod]')
    world.apply("--stage", "prod")
    world.ok("destroy", "--yes")
    assert world.one("endpoint")["name"] == "api-prod"
    assert world.one("volume")["name"] == "other"


def test_a_default_endpoint_name_always_has_a_suffix_and_another_only_when_taken(world):
    world.deploy(ENDPOINT)
    assert re.fullmatch("app-api--[0-9a-f]{6}", world.one("endpoint")["name"])
    world.deploy(ENDPOINT + 'name = "chat"')
    assert world.one("endpoint")["name"] == "chat"
    world.deploy(ENDPOINT + 'name = "chat"\ntype = "load-balancer"')
    assert re.fullmatch("chat--[0-9a-f]{6}", world.one("endpoint")["name"])
    world.ok("destroy", "--yes")
    world.apply()
    assert re.fullmatch("chat--[0-9a-f]{6}", world.one("endpoint")["name"])


def test_a_unique_name_can_pass_from_one_address_to_another(world):
    world.deploy('[template.a]\nimage = "a"\nname = "shared"')
    world.deploy('[template.b]\nimage = "b"\nname = "shared"')
    assert world.one("template")["image"] == "b"


def test_protection_outlives_the_table(world):
    world.deploy(VOLUME + POD + "persistent_disk.size = 10")
    world.write("")
    error = world.refused()
    assert "--allow-delete volume.data" in error
    assert "--allow-delete pod.box" in error
    assert world.changes("--allow-delete", "*")["volume.data"]["effects"] == ["loses-data"]
    world.apply("--allow-delete", "volume.*", "--allow-delete", "pod.box")
    assert world.all("volume") == world.all("pod") == []


def test_a_protected_resource_is_not_replaced(world):
    world.deploy(VOLUME)
    world.edit("EU-RO-1", "US-KS-2")
    assert "Runpod cannot change data_center in place, and its data would be lost" in world.refused()
    world.deploy(VOLUME.replace("EU-RO-1", "US-KS-2") + "protect = false")
    assert world.one("volume")["dataCenter"] == "US-KS-2"


def test_destroy_keeps_what_is_protected_and_what_that_uses_and_needs_no_secret(world):
    world.env(PASSWORD="hunter2-hunter2")
    registry = '[vars]\nuser.required = true\n[registry.r]\nusername = "${var.user}"\npassword = "${env.PASSWORD}"\n'
    world.deploy(registry + ENDPOINT + POD + 'registry = "r"\nprotect = true', "--var", "user=me")
    world.env(PASSWORD=None)
    said = world.ok("destroy", "--yes").out
    assert "--allow-delete pod.box" in said
    assert "pod.box still uses it" in said
    assert sorted(world.state()["resources"]) == ["pod.box", "registry.r"]
    world.ok("destroy", "--yes", "--allow-delete", "*")
    assert [sent.path.split("/")[2] for sent in world.writes] == ["pods", "registries"]


def test_what_an_ignored_link_still_uses_is_not_deleted(world):
    world.deploy(VOLUME + "protect = false" + ENDPOINT + 'volumes = ["data"]')
    world.write(ENDPOINT + 'ignore = ["volumes", "data_centers"]')
    assert "volume.data: it is no longer in the stack, but endpoint.api still uses it" in world.refused()


def test_existing_is_read_and_never_changed(world):
    id = hand_made_volume(world, "shared")
    world.deploy(VOLUME + 'existing = "shared"' + ENDPOINT + 'volumes = ["data"]')
    assert (world.one("endpoint")["networkVolumes"], world.one("endpoint")["dataCenterIds"]) == ([id], ["US-KS-2"])
    world.ok("destroy", "--yes", "--allow-delete", "*")
    assert world.one("volume")["size"] == 10


def test_a_managed_object_that_becomes_existing_is_let_go(world):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT + 'existing = "app-api"')
    assert (world.writes, world.state()["resources"]) == ([], {})


def test_an_existing_template_is_merged_in_and_its_env_is_not_shown(world):
    body = {"name": "theirs", "image": "their/app:1", "serverless": True, "env": {"TOKEN": "their-own-token"}}
    id = world.console("POST", "/v2/templates", body)["id"]
    result = world.deploy(f'[template.t]\nexisting = "{id}"\n[endpoint.api]\ntemplate = "t"\ngpu = "L4"')
    assert world.one("endpoint")["env"]["TOKEN"] == "their-own-token"
    assert "their-own-token" not in result.text + world.on_disk()
    world.console("PATCH", f"/v2/templates/{id}", {"image": "their/app:2"})
    world.apply()
    assert world.one("endpoint")["image"] == "their/app:2"


def test_adding_or_removing_count_keeps_the_first_pod(world):
    world.deploy(POD)
    first = world.one("pod")["id"]
    world.deploy(POD + "count = 3")
    assert sorted(pod["name"] for pod in world.all("pod")) == ["app-box-0", "app-box-1", "app-box-2"]
    assert world.live("pod.box[0]")["id"] == first
    world.deploy(POD)
    assert (world.one("pod")["id"], world.one("pod")["name"]) == (first, "app-box")
    world.deploy(POD + "count = 0")
    assert world.all("pod") == []


def test_a_replacement_takes_over_what_only_the_old_object_holds(world):
    world.deploy(POD + 'ignore = ["command"]\nenv.DROPPED = 1\njupyter = true')
    theirs = {"DATABASE_URL": "postgres://u:MARKER@h/db"}
    old = world.edit_live("pod.box", args="bot --api-key=MARKER", env=world.one("pod")["env"] | theirs)
    result = world.deploy(POD.replace("RTX 4090", "A40") + 'ignore = ["command"]')
    new = world.one("pod")
    assert new["id"] != old["id"]
    assert (new["args"], new["env"]) == (old["args"], theirs)
    assert "takes over what the stack does not declare: command, env.DATABASE_URL" in result.out
    assert "MARKER" not in result.text + world.on_disk()
    assert "command" not in world.state()["resources"]["pod.box"]["fields"]


def test_destroy_finds_a_resource_by_the_key_that_it_is_being_renamed_to(world):
    world.deploy(ENDPOINT + POD)
    world.write(ENDPOINT.replace("api", "chat") + 'renamed_from = "api"' + POD)
    world.ok("destroy", "--yes", "--target", "endpoint.chat")
    assert list(world.state()["resources"]) == ["pod.box"]


def test_nothing_to_do_claims_no_more_than_was_looked_at(world):
    world.write(ENDPOINT)
    assert "--adopt" in world.ok("destroy", "--yes").out
    assert "up to date" not in world.ok("plan", "--exclude", "endpoint.api").out


def test_a_replacement_that_never_committed_leaves_the_old_data_protected(world):
    world.deploy(VOLUME)
    old = world.one("volume")["id"]
    failing = ENDPOINT.replace("v1", "missing") + 'depends_on = ["volume.data"]'
    world.write(VOLUME.replace("EU-RO-1", "US-KS-2") + failing)
    assert world.run("apply", "--yes", "--no-rollback", "--allow-delete", "*").code == 4
    world.ok("destroy", "--yes")
    assert len(world.all("volume")) == 2
    world.deploy(VOLUME)
    assert world.live("volume.data")["id"] == old
    world.apply("--allow-delete", "volume.data")
    assert world.one("volume")["id"] == old


def test_a_disk_that_the_state_has_not_heard_of_protects_its_pod_unless_the_stack_says_otherwise(world):
    world.deploy(POD + POD.replace("box", "scratch") + "protect = false")
    for address in ("pod.box", "pod.scratch"):
        world.edit_live(address, mounts={"persistent": {"size": 10, "path": "/workspace"}})
    world.write("")
    world.ok("destroy", "--yes")
    assert world.one("pod")["name"] == "app-box"


def test_what_an_ignored_or_undeclared_env_value_names_is_not_deleted(world):
    world.env(TOKEN="some-token")
    secret = '[secret.s]\nvalue = "${env.TOKEN}"\n'
    world.deploy(secret + ENDPOINT + POD + 'env.API = "${endpoint.api.url}"')
    world.edit_live("pod.box", env=world.one("pod")["env"] | {"THEIRS": "{{ RUNPOD_SECRET_app-s }}"})
    world.write(POD + 'ignore = ["env.API"]')
    assert "secret.s: it is no longer in the stack, but pod.box still uses it" in world.refused()
    world.deploy(secret + POD + 'ignore = ["env.API"]')
    assert "is kept, because pod.box still uses it" in notes(world)
    assert len(world.all("secret")) == len(world.all("endpoint")) == 1


def test_a_mounted_volume_cannot_be_deleted_first(world):
    world.deploy(VOLUME + "protect = false\ndelete_first = true" + ENDPOINT + 'volumes = ["data"]')
    world.edit("EU-RO-1", "US-KS-2")
    assert "endpoint.api still mounts it" in world.refused()


def test_a_credential_that_is_deleted_first_is_linked_again(world):
    world.env(TOKEN="some-token")
    registry = '[registry.r]\nname = "one"\nusername = "u"\npassword = "${env.TOKEN}"\ndelete_first = true\n'
    world.deploy(registry + '[template.t]\nimage = "a"\nregistry = "r"')
    world.edit('"one"', '"two"')
    world.apply()
    assert world.one("template")["registry"] == world.one("registry")["id"]


def test_a_partial_destroy_drops_the_outputs_of_what_it_deletes(world):
    world.deploy(ENDPOINT + POD + '[output]\napi = "${endpoint.api.id}"\nbox = "${pod.box.id}"')
    world.ok("destroy", "--yes", "--target", "endpoint.api")
    assert list(world.ok("output", "--json").json()) == ["box"]
