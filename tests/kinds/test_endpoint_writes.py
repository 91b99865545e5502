"""Writes to endpoints, templates and volumes where Runpod differs from its specification."""

import json

import httpx
import pytest

from tests.support.stacks import ENDPOINT, POD, VOLUME, notes
from tests.support.world import problem, refuse

REGISTRY = '[registry.hub]\nusername = "me"\npassword = "${env.TOKEN}"\n'
USERS = {"template": '[template.base]\nimage = "acme/app:v1"\n', "endpoint": ENDPOINT, "pod": POD}


def clear_registry_only_with(world, honoured, status):
    """The other way of saying "none" is refused with `status`, or ignored if that is None."""

    def handler(request, forward):
        body = json.loads(request.content)
        if "registry" not in body or body["registry"]:
            return forward()
        if body.pop("registry") == honoured:
            body["registry"] = ""
        elif status:
            return problem(status, "bad registry")
        return forward(httpx.Request("PATCH", request.url, json=body, headers={"Authorization": "Bearer dummy"}))

    world.on("PATCH", ".*", handler, times=None)


@pytest.mark.parametrize("kind", USERS)
def test_a_registry_credential_is_removed_with_one_write(world, kind):
    world.env(TOKEN="first-token")
    world.deploy(REGISTRY + USERS[kind] + 'registry = "hub"')
    world.deploy(REGISTRY + USERS[kind])
    assert (world.one(kind)["registry"], len(world.writes)) == (None, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "honoured", "status"),
    [(kind, "" if kind == "pod" else None, status) for kind in USERS for status in (None, 422)]
    + [("endpoint", None, 404)],
)
def test_a_registry_credential_is_removed_and_undone_whichever_way_runpod_wants(world, kind, honoured, status):
    world.env(TOKEN="first-token")
    plain, linked = REGISTRY + USERS[kind], REGISTRY + USERS[kind].replace("v1", "v2") + 'registry = "hub"\n'
    clear_registry_only_with(world, honoured, status)
    world.deploy(linked)
    world.deploy(plain)
    assert world.one(kind)["registry"] is None
    address = USERS[kind].split("]")[0].strip("\n[")
    world.write(linked + f'[template.bad]\nimage = "acme/missing"\ndepends_on = ["{address}"]')
    # A pod that was restarted has lost its disk, so its rollback is never called complete.
    assert world.run("apply", "--yes").code == (4 if kind == "pod" else 3)
    assert (world.one(kind)["registry"], world.one(kind)["image"]) == (None, "acme/app:v1")


def test_a_credential_that_cannot_be_removed_fails_the_apply_and_the_rest_is_undone(world):
    world.env(TOKEN="first-token")
    world.deploy(REGISTRY + ENDPOINT + 'registry = "hub"')
    clear_registry_only_with(world, "neither", None)
    world.write(REGISTRY + ENDPOINT.replace("v1", "v2"))
    result = world.run("apply", "--yes")
    assert (result.code, "registry did not stick" in result.err) == (3, True)
    assert world.one("endpoint")["image"] == "acme/app:v1"


@pytest.mark.parametrize("creates_paused", [False, True])
def test_an_endpoint_is_created_paused_even_if_runpod_fails_on_that(world, creates_paused):
    world.settings.creates_paused = creates_paused
    world.deploy(ENDPOINT + "workers.max = 0")
    assert world.one("endpoint")["workers"]["max"] == 0
    assert [sent.body["workers"]["max"] for sent in world.writes] == ([0] if creates_paused else [0, 1, 0])


def test_a_paused_endpoint_that_was_created_in_spite_of_the_error_is_not_made_twice(world):
    world.settings.creates_paused = True
    world.on("POST", "/v2/serverless", lambda request, forward: forward() and problem(500, "oops"))
    world.deploy(ENDPOINT + "workers.max = 0")
    assert (world.one("endpoint")["workers"]["max"], len(world.writes)) == (0, 1)


def test_an_endpoint_that_cannot_be_paused_after_its_create_is_removed(world):
    world.write(ENDPOINT + "workers.max = 0")
    world.on("PATCH", "/v2/serverless/.*", refuse(400), times=None)
    assert world.run("apply", "--yes").code != 0
    assert world.all("endpoint") == []


@pytest.mark.parametrize(
    ("status", "detail"),
    [(409, "conflict"), (400, "That name is already in use"), (422, "duplicate template name"), (400, "Name taken")],
)
def test_a_name_clash_gets_a_suffix_in_any_words(world, status, detail):
    world.on("POST", "/v2/serverless", refuse(status, detail))
    world.deploy(ENDPOINT)
    assert world.one("endpoint")["name"].startswith("app-api--")


def test_another_refusal_does_not_use_up_more_names(world):
    world.write(ENDPOINT)
    world.on("POST", "/v2/serverless", refuse(400, "plan allows 3 endpoints with FlashBoot"))
    assert (world.run("apply", "--yes").code, len(world.writes)) == (3, 1)


@pytest.mark.parametrize(("status", "times"), [(400, 4), (409, 15)])
def test_a_refused_volume_delete_is_tried_again_in_any_words(world, status, times):
    world.settings.volume_min_age = 0
    world.deploy(VOLUME + "protect = false")
    world.on("DELETE", ".*", refuse(status, "no"), times=times)
    world.ok("destroy", "--yes")
    assert world.all("volume") == []


def test_changes_to_an_endpoint_from_the_console_warn_of_its_linked_template(world):
    template = world.console("POST", "/v2/templates", {"name": "shared", "image": "acme/app:v1", "serverless": True})
    settings = {"type": "QUEUE", "gpu": {"pools": ["ADA_24"]}, "scaling": {"type": "QUEUE_DELAY", "queueDelay": 4}}
    world.console("POST", "/v2/serverless", {"name": "app-api", "templateId": template["id"], **settings})
    world.write(ENDPOINT)
    world.ok("apply", "--yes", "--adopt")
    for stack, said in (
        (ENDPOINT.replace("v1", "v2"), "may change that template"),
        ("", "may delete that template"),
        (ENDPOINT + 'name = "other"', "renames that template"),
    ):
        world.write(stack)
        assert said in notes(world)
    world.apply()
    assert world.one("template")["name"] == "other-template"
    world.edit('name = "other"', 'name = "other"\nworkers.max = 2')
    assert "template" not in notes(world)


def test_an_endpoint_that_rpctl_made_draws_no_such_warning(world):
    world.deploy(ENDPOINT)
    world.write(ENDPOINT.replace("v1", "v2") + 'name = "other"')
    assert "template" not in notes(world)
