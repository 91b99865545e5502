"""Less obvious ways to reach the delete gate or a rollback, and refusals that must not happen."""

import json

import pytest

import runpod_iac
from tests.support.console import ARN, ECR_IMAGE
from tests.support.stacks import ENDPOINT, POD, VOLUME

SECOND = '[stack]\nname = "second"\n'


def id_of(world, address):
    return world.state()["resources"][address]["id"]


def test_a_copied_folder_that_borrows_the_first_projects_volume_is_still_a_copy(world):
    world.deploy(VOLUME + ENDPOINT)
    world.write(SECOND + '[volume.data]\nexisting = "app-data"' + POD)
    assert 'belongs to the stack "app"' in world.refused()
    world.ok("destroy", "--yes", "--allow-delete", "*")
    assert (len(world.all("endpoint")), len(world.all("volume"))) == (1, 1)


def test_a_renamed_stack_may_let_go_of_all_that_it_has(world):
    world.deploy(VOLUME)
    world.deploy(SECOND + '[volume.data]\nexisting = "app-data"')
    assert (world.writes, world.state()["resources"]) == ([], {})


@pytest.mark.parametrize("edit", ["count = 1", "count = 2\nenabled = false"])
def test_protect_covers_what_its_table_no_longer_declares(world, edit):
    world.deploy(POD + "count = 2")
    world.write(POD + "protect = true\n" + edit)
    assert "pod.box[1]: it is no longer in the stack, but it is protected" in world.refused()
    world.ok("destroy", "--yes")
    assert len(world.all("pod")) == 2
    world.apply("--allow-delete", "pod.box")


def test_a_table_that_is_switched_off_still_names_what_is_existing(world):
    world.deploy(POD)
    world.write(f'[pod.box]\nexisting = "{id_of(world, "pod.box")}"\nenabled = false')
    world.ok("destroy", "--yes")
    assert len(world.all("pod")) == 1


def test_a_delegation_goes_while_another_covers_the_same_repository(world, console):
    world.deploy(f'[ecr_delegation.app]\narn = "{ARN}"\n[stage.preview]')
    world.apply("--stage", "preview")
    console.make("endpoint", "theirs", image=ECR_IMAGE)
    world.ok("destroy", "--yes", "--stage", "preview")
    assert "still uses it" in world.ok("destroy", "--yes").out
    assert [each["id"] for each in world.all("ecr_delegation")] == [id_of(world, "ecr_delegation.app")]


def test_a_template_with_the_name_of_our_secret_counts_as_its_user(world, console):
    world.env(TOKEN="some-token")
    world.deploy('[secret.token]\nvalue = "${env.TOKEN}"')
    theirs = console.make("template", "app-token", env={"T": "{{ RUNPOD_SECRET_app-token }}"})
    assert theirs in world.ok("destroy", "--yes").out
    assert len(world.all("secret")) == 1


def test_a_rollback_leaves_alone_what_the_file_has_come_to_ignore(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", workers={"min": 0, "max": 7})
    world.deploy(ENDPOINT + 'ignore = ["workers"]')
    world.deploy(ENDPOINT.replace("v1", "v2") + 'ignore = ["workers"]')
    assert "ignores workers, so the rollback does too" in world.ok("rollback", "--yes").out
    assert (world.one("endpoint")["image"], world.one("endpoint")["workers"]["max"]) == ("acme/app:v1", 7)


def test_a_first_release_history_knows_an_adopted_object_across_a_rename(world, console):
    id = console.make("endpoint", "app-api")
    world.deploy(ENDPOINT, "--adopt")
    world.deploy(ENDPOINT.replace("api", "chat") + 'renamed_from = "api"')
    # That release kept the stack in place of ids, and listed a moved object as adopted again.
    state = world.state()
    state["history"][1]["adopted"] = ["endpoint.chat"]
    world.state_path().write_text(json.dumps(state))
    stack = {"stack": {"name": "app"}, "endpoint": {"api": {"image": "acme/app:v1", "gpu": "ADA_24"}}}
    revision = world.folder / ".rpctl" / "stack.default.history" / f"{state['history'][0]['config']}.json"
    revision.write_text(json.dumps({"format_version": 1, "secrets": {}, "stack": {"document": stack, "vars": {}}}))
    world.ok("rollback", "1", "--yes")
    assert [each["id"] for each in world.all("endpoint")] == [id]


def test_a_plan_is_not_called_up_to_date_while_the_state_has_lost_a_pod(world):
    world.deploy(ENDPOINT)
    before = world.state_path().read_bytes()
    world.deploy(ENDPOINT + POD)
    world.write(ENDPOINT)
    world.state_path().write_bytes(before)
    said = world.ok("plan").out
    assert world.one("pod")["id"] in said
    assert said.endswith("Nothing to apply, but the state has lost track of what is named above.\n")


def test_what_has_just_become_existing_does_not_count_against_the_cost_cap(world):
    capped = '[stack]\nname = "app"\nmax_hourly_cost = 1\n'
    world.deploy(capped + POD)
    world.deploy(capped + f'[pod.box]\nexisting = "{id_of(world, "pod.box")}"' + POD.replace("box", "next"))
    assert len(world.all("pod")) == 2


def test_the_address_of_a_problem_is_plain_text(world):
    world.write(POD + "colour = 1")
    with pytest.raises(runpod_iac.StackError) as raised:
        runpod_iac.load()
    assert [type(problem.address) for problem in raised.value.problems] == [str]


@pytest.mark.parametrize("command", ["state rm volume.data", "state mv volume.data volume.old", "restart endpoint.api"])
def test_a_lost_pod_is_still_named_after_a_command_has_overwritten_the_backup(world, command):
    world.deploy(ENDPOINT + VOLUME)
    before = world.state_path().read_bytes()
    world.deploy(ENDPOINT + VOLUME + POD)
    world.write(ENDPOINT + VOLUME)
    world.state_path().write_bytes(before)
    world.ok(*command.split())
    world.ok("restart", "endpoint.api")
    said = world.ok("plan", "--target", "endpoint.api").out
    assert (world.one("pod")["id"] in said, world.one("volume")["id"] in said) == (True, False)


def test_a_rollback_does_not_create_again_what_was_imported_later_and_then_deleted(world, console):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT.replace("v1", "v2"))
    world.ok("import", "pod.web", id := console.make("pod", "by-hand"))
    world.console("DELETE", f"/v2/pods/{id}")
    world.ok("rollback", "--yes")
    assert (world.one("endpoint")["image"], world.all("pod")) == ("acme/app:v1", [])


def test_a_rollback_restores_the_image_that_an_existing_template_had(world, console):
    id = console.make("template", "shared", serverless=True, env={"TOKEN": "MARKER-theirs"})
    world.deploy('[template.base]\nexisting = "shared"\n[endpoint.api]\ntemplate = "base"\ngpu = "ADA_24"')
    world.console("PATCH", f"/v2/templates/{id}", {"image": "acme/base:2"})
    world.apply()
    world.ok("rollback", "--yes")
    assert (world.one("endpoint")["image"], world.one("template")["image"]) == ("acme/base:1", "acme/base:2")
    assert "MARKER" not in world.on_disk()


@pytest.mark.parametrize("line", ["protect = true", 'existing = "app-dev-ada-api"'])
def test_dev_keeps_what_the_last_edit_guards_although_it_was_never_applied(world, line):
    def edit_and_interrupt(request, forward):
        world.write(ENDPOINT + line)
        raise KeyboardInterrupt

    world.write(ENDPOINT)
    world.on("GET", ".*/workers", edit_and_interrupt)
    world.ok("dev", "--yes", "--stage", "dev-ada")
    assert len(world.all("endpoint")) == 1
