"""Nothing protected, borrowed, hand-made, in use or another stage's is deleted, whichever command would like to."""

import shutil

import pytest

from tests.apply.faults import kill_before_effect
from tests.apply.rig import KILLED, Rig
from tests.support.console import actions
from tests.support.stacks import ENDPOINT, POD, VOLUME, rewriting
from tests.support.world import refuse

SECRET = '[secret.token]\nvalue = "${env.TOKEN}"\n'
REGISTRY = '[registry.hub]\nusername = "acme"\npassword = "${env.TOKEN}"\n'
LOOSE_VOLUME = VOLUME + "protect = false\n"
TWO_STAGES = ENDPOINT + 'name = "api"\n[stage.prod]\nendpoint.api.name = "api"\n'


@pytest.fixture(autouse=True)
def token(world):
    world.env(TOKEN="some-token")


def ids(world, kind):
    return [each["id"] for each in world.all(kind)]


def held(world, stage="default"):
    return {address: record["id"] for address, record in world.state(stage)["resources"].items()}


# Protection


@pytest.mark.slow
@pytest.mark.parametrize("is_applied", [True, False])
def test_a_rollback_does_not_replace_what_is_protected_today(world, is_applied):
    world.deploy(LOOSE_VOLUME)
    world.deploy(LOOSE_VOLUME.replace("EU-RO-1", "US-KS-2"))
    world.edit("protect = false", "protect = true")
    if is_applied:
        world.apply()
    assert "--allow-delete volume.data" in world.refused("rollback", "1", "--yes")
    world.ok("rollback", "1", "--yes", "--allow-delete", "volume.data")
    assert world.one("volume")["dataCenter"] == "EU-RO-1"


def test_a_rollback_does_not_replace_what_its_revision_protects(world):
    world.deploy(POD + "protect = true")
    world.write(POD.replace("RTX 4090", "A40"))
    world.apply("--allow-delete", "pod.box")
    assert "it is protected" in world.refused("rollback", "--yes")


def test_a_rollback_does_not_delete_what_only_todays_file_protects(world):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT + POD)
    world.write(ENDPOINT + POD + "protect = true")
    assert "was added since, and is kept" in world.ok("rollback", "--yes").out
    assert len(world.all("pod")) == 1


def test_dropping_protect_in_the_edit_that_replaces_is_not_enough(world):
    world.deploy(POD + "protect = true")
    world.write(POD.replace("RTX 4090", "A40"))
    assert "it is protected" in world.refused()
    world.deploy(POD.replace("RTX 4090", "A40") + "protect = false")


def test_protection_holds_for_a_resource_that_is_being_renamed(world):
    world.deploy(POD)
    world.write(POD.replace("box", "main") + 'renamed_from = "box"\nprotect = true')
    assert "is protected, so it is kept" in world.ok("destroy", "--yes").out
    world.ok("destroy", "--yes", "--allow-delete", "pod.main")
    assert world.all("pod") == []


def test_a_saved_plan_does_not_delete_what_the_file_has_protected_since(world):
    world.deploy(POD)
    world.write(ENDPOINT)
    world.ok("plan", "--out", "plan.json")
    world.write(ENDPOINT + POD + "protect = true")
    assert "it is protected" in world.refused("apply", "plan.json")


# What rpctl did not create


@pytest.mark.slow
def test_a_rollback_keeps_a_hand_made_pod_at_an_address_that_the_revision_had(world, console):
    world.deploy(POD.replace("box", "web"))
    world.deploy("")
    hand_made = console.make("pod", "by-hand")
    world.ok("import", "pod.web", hand_made)
    before = world.one("pod")
    for arguments in ([], ["1"], ["2"], ["1", "--allow-delete", "*"]):
        world.ok("rollback", "--yes", *arguments)
        assert (world.writes, world.one("pod")["image"], held(world)) == ([], before["image"], {"pod.web": hand_made})


def test_a_rollback_never_replaces_what_was_adopted(world, console):
    id = console.make("pod", "app-box", image="acme/app:v1", gpu={"id": "NVIDIA GeForce RTX 4090", "count": 1})
    world.deploy(POD, "--adopt")
    world.on("GET", "/v2/pods.*", rewriting(lambda pod: pod.update(gpu={"id": "NVIDIA A40", "count": 1})), times=None)
    world.deploy(POD.replace("RTX 4090", "A40"))
    assert "rpctl did not create it" in world.refused("rollback", "--yes", "--allow-delete", "*")
    assert ids(world, "pod") == [id]


def test_a_killed_create_does_not_claim_an_endpoint_with_another_suffix(tmp_path):
    (folder := tmp_path / "rig").mkdir()
    with Rig(folder) as rig:
        rig.write(ENDPOINT)
        rig.at_write(0, kill_before_effect)
        assert rig.run("apply", "--yes") is KILLED
        body = {"image": "acme/app:v1", "type": "QUEUE", "gpu": {"pools": ["ADA_24"]}, "name": "app-api--0a1b2c"}
        theirs = rig.console("POST", "/v2/serverless", body | {"scaling": {"type": "QUEUE_DELAY", "queueDelay": 4}})
        assert theirs["id"] in rig.refused("destroy", "--yes")
        assert ids(rig, "endpoint") == [theirs["id"]]


# `existing`


@pytest.mark.parametrize("by", ["id", "name"])
@pytest.mark.parametrize("key", ["api", "shared"])
def test_destroy_lets_go_of_what_the_file_names_as_existing(world, by, key):
    world.deploy(ENDPOINT)
    endpoint = world.one("endpoint")
    world.write(f'[endpoint.{key}]\nexisting = "{endpoint[by]}"')
    world.ok("destroy", "--yes", "--allow-delete", "*")
    assert (ids(world, "endpoint"), held(world)) == ([endpoint["id"]], {})


def test_destroy_keeps_what_is_existing_by_a_variable_that_is_not_set(world):
    world.deploy(ENDPOINT)
    world.write('[vars]\nid.required = true\n[endpoint.api]\nexisting = "${var.id}"')
    world.ok("destroy", "--yes")
    assert len(world.all("endpoint")) == 1


def test_a_rollback_takes_back_what_became_existing(world):
    world.deploy(ENDPOINT)
    id = world.one("endpoint")["id"]
    world.deploy(f'[endpoint.api]\nexisting = "{id}"')
    world.ok("rollback", "--yes")
    assert (world.writes, held(world)) == ([], {"endpoint.api": id})
    world.deploy(ENDPOINT)
    assert world.writes == []


@pytest.mark.slow
def test_a_rollback_lets_go_of_a_newer_resource_that_the_file_now_borrows(world):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT + POD)
    world.write(ENDPOINT + f'[pod.box]\nexisting = "{world.one("pod")["id"]}"')
    world.ok("rollback", "--yes", "--allow-delete", "pod.box")
    assert (len(world.all("pod")), list(held(world))) == (1, ["endpoint.api"])


# Users, in this stack or not


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("table", "kind", "user", "body"),
    [
        (SECRET, "secret", "endpoint", lambda id: {"env": {"T": "{{ RUNPOD_SECRET_app-token }}"}}),
        (SECRET, "secret", "template", lambda id: {"env": {"T": "{{ RUNPOD_SECRET_app-token }}"}}),
        (SECRET, "secret", "cluster", lambda id: {"env": {"T": "{{ RUNPOD_SECRET_app-token }}"}}),
        (REGISTRY, "registry", "pod", lambda id: {"registry": id}),
        (LOOSE_VOLUME, "volume", "endpoint", lambda id: {"networkVolumes": [id]}),
    ],
)
def test_what_someone_else_uses_is_kept_and_named(world, console, table, kind, user, body):
    world.deploy(table)
    (id,) = ids(world, kind)
    theirs = console.make(user, "theirs", **body(id))
    said = world.ok("destroy", "--yes").out
    assert f'({id}) is kept, because the {user} "theirs" ({theirs}) still uses it' in said
    world.write("")
    assert theirs in world.refused()
    assert (ids(world, kind), list(actions(world, "--allow-delete", "*").values())) == ([id], ["delete"])


def test_a_credential_that_someone_else_uses_is_not_replaced(world, console):
    world.deploy(REGISTRY + 'name = "one"')
    console.make("template", "theirs", registry=ids(world, "registry")[0])
    world.edit('"one"', '"two"')
    assert "still uses it, and it would be replaced" in world.refused()


def test_a_key_that_may_not_list_the_users_gets_a_note_and_goes_on(world):
    world.deploy(SECRET)
    world.settings.denied_scopes = {"serverless:read", "pods:read"}
    assert "Couldn't read the account's endpoint resources" in world.ok("destroy", "--yes").out
    assert world.all("secret") == []


def test_nothing_is_deleted_while_the_users_cannot_be_listed(world):
    world.deploy(SECRET)
    world.on("GET", "/v2/serverless", refuse(503), times=None)
    assert "endpoint" in world.refused("destroy", "--yes")


def test_a_plan_that_deletes_nothing_does_not_look_for_users(world):
    world.deploy(SECRET)
    world.ok("plan")
    assert {sent.path for sent in world.requests} == {"/v2/account", "/v2/account/secrets"}


@pytest.mark.slow
def test_a_replaced_credential_waits_for_a_user_that_was_not_selected(world):
    world.deploy(REGISTRY + 'name = "one"' + ENDPOINT + 'registry = "hub"')
    world.edit('"one"', '"two"')
    assert "is kept, because endpoint.api" in world.ok("apply", "--yes", "--target", "registry.hub").out
    world.apply()
    assert world.one("endpoint")["registry"] == world.one("registry")["id"]


# Other stages and other stacks


@pytest.mark.slow
def test_adopt_refuses_what_another_stage_holds_and_names_the_way_to_hand_it_over(world):
    world.deploy(TWO_STAGES)
    (id,) = ids(world, "endpoint")
    for flags in (["--adopt"], []):
        error = world.refused("apply", "--yes", "--stage", "prod", *flags)
        assert "`rpctl state mv endpoint.api --to-stage prod --stage default`" in error
    world.ok("state", "mv", "endpoint.api", "--to-stage", "prod", "--stage", "default")
    world.apply("--stage", "prod")
    world.ok("destroy", "--yes")
    assert (ids(world, "endpoint"), held(world, "prod")) == ([id], {"endpoint.api": id})


@pytest.mark.slow
@pytest.mark.parametrize("is_damaged", [False, True])
def test_what_two_stages_hold_is_deleted_only_by_the_last(world, is_damaged):
    world.deploy(TWO_STAGES)
    text = world.state_path().read_text().replace('"stage": "default"', '"stage": "prod"')
    world.state_path("prod").write_text(text[:-3] if is_damaged else text)
    assert "the stage prod holds it too" in world.ok("destroy", "--yes", "--allow-delete", "*").out
    assert (len(world.all("endpoint")), held(world)) == (1, {})
    world.state_path("prod").write_text(text)
    world.ok("destroy", "--yes", "--stage", "prod")
    assert world.all("endpoint") == []


def test_replacing_what_another_stage_holds_leaves_the_old_object(world):
    world.deploy(TWO_STAGES)
    (old,) = ids(world, "endpoint")
    shutil.copy(world.state_path(), world.state_path("prod"))
    world.write(TWO_STAGES.replace("gpu =", 'delete_first = true\ntype = "load-balancer"\ngpu ='))
    world.apply()
    assert old in ids(world, "endpoint")
    assert held(world)["endpoint.api"] != old


def test_a_stage_that_keeps_its_state_elsewhere_is_asked_too(world, s3):
    world.env(**s3.environ)
    world.deploy(TWO_STAGES + f'stack.state = "{s3.url}"', "--stage", "prod")
    assert "belongs to the stage prod" in world.refused("apply", "--yes", "--adopt")


def test_a_copied_folder_cannot_touch_the_first_project(world, console):
    world.deploy(ENDPOINT)
    before = world.state_path().read_bytes()
    console.make("pod", "by-hand")
    world.write('[stack]\nname = "second"\n' + POD)
    for command in ("apply --yes --allow-delete *", "apply --yes --target pod.box", "rollback 1 --yes", "import --all"):
        assert 'belongs to the stack "app"' in world.refused(*command.split())
    assert 'is kept, because the state is that of the stack "app"' in world.ok("destroy", "--yes").out
    world.ok("status")
    assert (len(world.all("endpoint")), world.state_path().read_bytes()) == (1, before)


def test_a_destroy_in_a_copied_folder_does_not_put_its_name_on_the_state(world):
    world.deploy(ENDPOINT + POD)
    world.console("DELETE", f"/v2/pods/{world.one('pod')['id']}")
    world.write('[stack]\nname = "second"\n' + VOLUME)
    for _ in range(2):
        world.ok("destroy", "--yes")
    assert (len(world.all("endpoint")), world.state()["stack"]) == (1, "app")


def test_a_renamed_stack_with_the_same_resources_keeps_its_state(world):
    world.deploy(ENDPOINT + POD)
    world.deploy('[stack]\nname = "second"\n' + ENDPOINT)
    assert (world.one("endpoint")["name"].startswith("second-api"), world.all("pod")) == (True, [])
