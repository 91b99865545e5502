"""What `pin` means for plans, applies, the history and the commands that ask no registry."""

import pytest

import runpod_iac
from tests.code.shipping.helpers import without_uv
from tests.deploy.pins.mocks import AMD64, ARM64
from tests.deploy.pins.stacks import pinned, planned_image, with_login
from tests.support.stacks import ENDPOINT, VOLUME, fields, notes
from tests.support.world import refuse

STAGES = '[stack]\nname = "app"\nremember = ["tag"]\n[vars]\ntag = "v1"\n[stage.staging]\n[stage.prod]\n'


@pytest.fixture
def first(world, registry):
    """The image of an endpoint that is deployed."""
    image = registry.push("acme/app:v1")
    world.deploy(pinned(registry))
    registry.requests.clear()
    return image


def drift(world):
    return [path for each in world.ok("status", "--json").json()["resources"] for path in each["drift"] or ()]


def test_a_moved_tag_is_an_edit_that_shows_its_tag(world, registry, first):
    second = registry.push("acme/app:v1")
    assert fields(world.changes()["endpoint.api"]) == {"image": (first, second, "edit")}
    result = world.run("plan", "--detailed-exitcode")
    assert result.code == 2
    assert f"pinned from {registry.host}/acme/app:v1" in result.text
    assert "acme/app:v1 has moved since the last apply" in result.text
    world.ok("apply", "--yes", "--fail-on-drift")
    assert [sent.body for sent in world.writes] == [{"image": second}]


@pytest.mark.slow
def test_a_rollback_and_a_saved_plan_ask_no_registry(world, registry, first):
    second = registry.push("acme/app:v1")
    world.ok("plan", "--out", "plan.json")
    registry.push("acme/app:v1")
    registry.requests.clear()
    world.ok("apply", "plan.json")
    assert world.one("endpoint")["image"] == second
    for revision, image in ((1, first), (2, second), (3, first)):
        world.ok("rollback", revision, "--yes")
        assert world.one("endpoint")["image"] == image
    assert registry.requests == []


def test_the_python_api_applies_the_digest_that_it_planned(world, registry, first):
    second = registry.push("acme/app:v1")
    plan = runpod_iac.plan(runpod_iac.load("stack.toml"))
    registry.push("acme/app:v1")
    runpod_iac.apply(plan)
    assert world.one("endpoint")["image"] == second


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "command",
    [
        ["status", "--detailed-exitcode"],
        ["validate"],
        ["graph"],
        ["history", "1"],
        ["invoke", "endpoint.api", "--input", '{"a": 1}'],
        ["restart", "endpoint.api"],
        ["destroy", "--yes"],
    ],
    ids=lambda command: command[0],
)
def test_other_commands_ask_no_registry(world, registry, first, command):
    registry.push("acme/app:v1")
    world.ok(*command)
    assert registry.requests == []
    assert [each["image"] for each in world.all("endpoint")] == ([] if "destroy" in command else [first])


def test_without_pin_no_registry_is_asked(world, registry):
    world.deploy(with_login(world, registry).replace("pin = true", "pin = false"))
    assert (world.one("endpoint")["image"], registry.requests) == (f"{registry.host}/acme/app:v1", [])


@pytest.mark.slow
def test_an_ignored_image_needs_the_registry_only_to_be_created(world, registry):
    registry.push("acme/app:v1")
    world.deploy(pinned(registry, extra='ignore = ["image"]'))
    second = registry.push("acme/app:v1")
    registry.requests.clear()
    assert "has moved" not in world.apply().text
    assert (registry.requests, len(world.state()["history"])) == ([], 1)
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    world.apply()
    assert world.one("endpoint")["image"] == second


def test_the_tag_in_place_of_its_digest_is_drift(world, registry, first):
    assert drift(world) == []
    world.edit_live("endpoint.api", image=(tag := f"{registry.host}/acme/app:v1"))
    assert drift(world) == ["image"]
    assert fields(world.changes()["endpoint.api"]) == {"image": (tag, first, "drift")}


@pytest.mark.slow
def test_turning_pin_off_and_on_is_an_edit(world, registry, first):
    tag = f"{registry.host}/acme/app:v1"
    for old, new, before, after in (("true", "false", first, tag), ("false", "true", tag, first)):
        world.edit(f"pin = {old}", f"pin = {new}")
        assert drift(world) == []
        assert fields(world.changes()["endpoint.api"]) == {"image": (before, after, "edit")}
        world.apply()
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == tag


@pytest.mark.slow
def test_a_new_tag_for_the_same_digest_sends_nothing_and_is_recorded(world, registry, first):
    registry.stored["/v2/acme/app/manifests/v2"] = registry.stored["/v2/acme/app/manifests/v1"]
    world.edit(":v1", ":v2")
    world.ok("plan", "--detailed-exitcode")
    for _ in range(2):
        world.apply()
        assert (world.writes, len(world.state()["history"])) == ([], 2)


def test_a_digest_in_the_stack_stays_as_written_and_is_checked_when_it_is_sent(world, registry):
    good, arm = (registry.push("acme/app:v1", platform).partition("@")[2] for platform in (AMD64, ARM64))
    world.write(pinned(registry, f"acme/app:v1@{arm}"))
    assert "no image for linux/amd64" in world.refused()
    world.edit(arm, good)
    world.apply()
    assert world.one("endpoint")["image"] == f"{registry.host}/acme/app:v1@{good}"
    registry.requests.clear()
    assert (world.changes(), registry.requests) == ({}, [])


def test_going_from_a_written_digest_to_pin_rolls_no_worker(world, registry):
    digest = registry.push("acme/app:v1").partition("@")[2]
    world.deploy(pinned(registry, f"acme/app:v1@{digest}").replace("pin = true", ""))
    world.deploy(pinned(registry))
    assert (world.writes, drift(world)) == ([], [])


@pytest.mark.slow
def test_pin_is_inherited_from_a_template_and_through_extends(world, registry):
    app, other = registry.push("acme/app:v1"), registry.push("acme/other:latest")
    world.deploy(f"""
        [template.base]
        image = "{registry.host}/acme/app:v1"
        pin = true
        serverless = true
        [endpoint.a]
        template = "base"
        workers.max = 1
        gpu = "ADA_24"
        [endpoint.b]
        extends = "a"
        image = "{registry.host}/acme/other"
        [endpoint.c]
        extends = "a"
        pin = false
        [endpoint.d]
        extends = "a"
        unset = ["pin"]
    """)
    addresses, tag = ["template.base", *(f"endpoint.{key}" for key in "abcd")], f"{registry.host}/acme/app:v1"
    assert [world.live(address)["image"] for address in addresses] == [app, app, other, tag, tag]
    registry.push("acme/app:v1")
    assert set(world.changes()) == {"template.base", "endpoint.a"}
    world.apply()
    world.ok("rollback", "--yes")
    assert [world.live(address)["image"] for address in addresses] == [app, app, other, tag, tag]


def test_the_image_of_an_existing_template_is_pinned(world, registry):
    first = registry.push("acme/app:v1")
    body = {"name": "theirs", "image": f"{registry.host}/acme/app:v1", "serverless": True}
    world.console("POST", "/v2/templates", body)
    world.deploy('[template.t]\nexisting = "theirs"\n[endpoint.api]\ntemplate = "t"\npin = true\ngpu = "ADA_24"')
    second = registry.push("acme/app:v1")
    assert drift(world) == []
    world.apply()
    assert world.one("endpoint")["image"] == second
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == first


@pytest.mark.parametrize(
    ("table", "extra", "action"), [("pod.box", "", "update"), ("cluster.big", 'type = "training"\npods = 2', "replace")]
)
def test_pods_and_clusters_follow_a_moved_tag(world, registry, table, extra, action):
    first = registry.push("acme/app:v1")
    world.deploy(pinned(registry, table=table, extra=extra))
    assert [sent.body["image"] for sent in world.writes] == [first]
    second = registry.push("acme/app:v1")
    assert drift(world) == []
    change = world.changes()[table]
    assert (change["action"], fields(change)["image"][1:]) == (action, (second, "edit"))


def test_a_task_is_pinned_when_it_runs_and_not_by_a_plan(world, registry):
    world.deploy(with_login(world, registry, table="task.train") + 'command = "echo hello"')
    assert registry.requests == []
    registry.need_password()
    assert "the tag was not found" in world.refused("run", "task.train")
    image = registry.push("acme/app:v1")
    world.ok("run", "task.train")
    assert [sent.body["image"] for sent in world.writes if sent.method == "POST"] == [image]


def test_a_task_that_something_depends_on_runs_again_when_its_tag_has_moved(world, registry):
    registry.push("acme/app:v1")
    user = '\n[endpoint.api]\nimage = "acme/api:1"\ngpu = "L4"\ndepends_on = ["task.train"]\n'
    world.deploy(with_login(world, registry, table="task.train") + 'command = "echo hello"' + user)
    image = registry.push("acme/app:v1")
    world.ok("plan", "--out", "plan.json")
    world.ok("apply", "plan.json")
    assert [sent.body["image"] for sent in world.writes if sent.method == "POST"] == [image]


def test_an_image_that_refers_to_another_resource(world, registry):
    image = registry.push("acme/app:EU-RO-1")
    world.write(VOLUME + pinned(registry, "acme/app:${volume.data.id}"))
    assert "not deployed yet, so it cannot be pinned" in world.refused()
    world.edit("data.id", "data.data_center")
    world.apply()
    assert world.one("endpoint")["image"] == image


@pytest.mark.slow
def test_a_target_asks_only_for_its_own_images_and_the_others_keep_their_digests(world, registry):
    first = registry.push("acme/app:v1")
    world.deploy(pinned(registry) + pinned(registry, table="endpoint.other"))
    second = registry.push("acme/app:v1")
    world.write(pinned(registry) + pinned(registry, "acme/app:never", table="endpoint.other"))
    world.apply("--target", "endpoint.api")
    world.edit(":never", ":v1")
    registry.push("acme/app:v1")
    world.apply()
    world.ok("rollback", "2", "--yes")
    assert [world.live(f"endpoint.{key}")["image"] for key in ("api", "other")] == [second, first]


@pytest.mark.parametrize("image", ["acme/app:latest", "acme/app"])
def test_the_policy_judges_the_tag(world, registry, image):
    registry.push("acme/app:latest")
    world.write(pinned(registry, image) + '[policy]\ndeny_tags = ["latest"]\nrequire_check = true')
    error = world.refused()
    assert "`deny_tags` refuses" in error
    assert "`require_check`" in error


@pytest.mark.parametrize(("glob", "is_allowed"), [("*:v1", True), ("*@sha256:*", True), ("*:v2@sha256:*", False)])
def test_the_policy_sees_both_tag_and_digest(world, registry, glob, is_allowed):
    registry.push("acme/app:v1")
    world.write(pinned(registry) + f'[policy]\nimages = ["{glob}"]')
    assert world.run("plan").code == (0 if is_allowed else 1)


def test_a_registry_that_the_policy_forbids_is_not_asked(world, registry):
    world.write(with_login(world, registry) + '[policy]\nimages = ["acme/*"]')
    assert "the policy's `images` does not allow" in world.refused()
    assert registry.requests == []


@pytest.mark.parametrize("image", ["acme/app:${var.tag}", "${env.OWNER}/app:${var.tag}"])
def test_promotion_takes_the_digest_that_was_tested(world, registry, image):
    world.env(OWNER="acme")
    tested = registry.push("acme/app:v2")
    world.deploy(STAGES + pinned(registry, image), "--stage", "staging", "--var", "tag=v2")
    registry.push("acme/app:v2")
    registry.requests.clear()
    world.ok("plan", "--stage", "prod", "--vars-from", "staging", "--out", "plan.json")
    world.ok("apply", "plan.json")
    assert (world.live("endpoint.api", "prod")["image"], registry.requests) == (tested, [])

    other = registry.push("acme/app:v3")
    result = world.ok("apply", "--yes", "--stage", "prod", "--vars-from", "staging", "--var", "tag=v3")
    assert world.live("endpoint.api", "prod")["image"] == other
    assert "staging did not pin this image" in result.text


def test_promotion_needs_no_remembered_variable(world, registry):
    tested = registry.push("acme/app:v1")
    world.deploy(pinned(registry) + "[stage.staging]\n[stage.prod]", "--stage", "staging")
    registry.push("acme/app:v1")
    assert planned_image(world, "--stage", "prod", "--vars-from", "staging") == tested


@pytest.mark.slow
def test_an_image_from_a_secret_is_neither_shown_nor_stored(world, registry):
    world.env(IMAGE=f"{registry.host}/hidden-project/hidden-app:v1")
    world.write('[endpoint.api]\nimage = "${env.IMAGE}"\npin = true\ngpu = "ADA_24"')
    printed, images = world.refused("plan", "--verbose"), []
    for _ in range(2):
        images.append(registry.push("hidden-project/hidden-app:v1"))
        printed += world.ok("plan", "--out", "plan.json").text + world.apply("--verbose").text
    printed += "".join(world.ok(*command).text for command in (["rollback", "--yes"], ["history", "2"], ["status"]))
    assert world.one("endpoint")["image"] == images[0]
    assert "hidden-" not in printed + world.on_disk()


@pytest.mark.parametrize("has_digest", [True, False])
def test_an_import_records_what_is_live(world, registry, has_digest):
    first = registry.push("acme/app:v1")
    live = first if has_digest else f"{registry.host}/acme/app:v1"
    world.deploy(ENDPOINT.replace("acme/app:v1", live))
    world.ok("state", "rm", "endpoint.api")
    world.write(pinned(registry))
    world.ok("import", "endpoint.api", world.one("endpoint")["id"])
    assert (drift(world), registry.requests) == ([], [])
    second = registry.push("acme/app:v1")
    assert fields(world.changes()["endpoint.api"]) == {"image": (live, second, "edit")}
    world.apply()
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == live


def test_an_imported_cluster_is_not_replaced(world, registry):
    registry.push("acme/app:v1")
    world.deploy(pinned(registry, table="cluster.big", extra='type = "training"\npods = 2'))
    world.ok("state", "rm", "cluster.big")
    world.ok("import", "cluster.big", world.one("cluster")["id"])
    assert world.changes() == {}


def test_the_sandbox_makes_up_digests_that_keep_the_words_of_the_tag(world):
    world.write(ENDPOINT + "pin = true\ncheck = { input = { a = 1 } }")
    assert "the digest is made up" in notes(world, "--sandbox")
    assert planned_image(world, "--sandbox").startswith("acme/app@sha256:")
    world.apply("--sandbox")
    world.edit(":v1", ":broken")
    assert world.run("apply", "--yes", "--sandbox").code == 3
    world.edit(":broken", ":missing")
    assert "cannot pin acme/app:missing" in world.refused("plan", "--sandbox")


def test_the_sandbox_asks_a_registry_on_loopback_with_the_real_password(world, registry):
    image = registry.push("acme/app:v1")
    registry.need_password()
    world.write(with_login(world, registry))
    assert planned_image(world, "--sandbox") == image


def test_the_default_image_of_code_is_pinned(world):
    without_uv(world)
    world.write("def predict():\n    return 1\n", "main.py")
    world.write('[endpoint.api]\ncode = "main.py"\nfunction = "main:predict"\ncpu = "cpu3c-2-4"\npin = true')
    assert planned_image(world, "--sandbox").startswith("python@sha256:")


def test_pin_reaches_the_instances_of_a_module_in_one_stage(world, registry):
    image = registry.push("acme/app:v1")
    world.write("[vars]\npin = false\n" + pinned(registry).replace("true", '"${var.pin}"'), "service.toml")
    stages = "[vars]\npin = false\n[stage.dev]\n[stage.prod.vars]\npin = true\n"
    world.write(stages + '[module.m]\nsource = "service.toml"\nfor_each = ["a", "b"]\nvars.pin = "${var.pin}"')
    world.apply("--stage", "dev")
    assert registry.requests == []
    world.ok("destroy", "--yes", "--stage", "dev")
    world.apply("--stage", "prod")
    assert [each["image"] for each in world.all("endpoint")] == [image, image]


def test_a_failed_release_goes_back_to_the_old_digest(world, registry, first):
    registry.push("acme/app:v1")
    world.write(pinned(registry) + VOLUME + 'depends_on = ["endpoint.api"]')
    world.on("POST", "/v2/network-volumes", refuse(422))
    assert world.run("apply", "--yes").code == 3
    assert [sent.method for sent in world.writes] == ["PATCH", "POST", "PATCH"]
    assert (world.one("endpoint")["image"], drift(world)) == (first, [])
