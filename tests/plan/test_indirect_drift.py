"""A console change to another object never restarts a pod or replaces a cluster, and an edit still does."""

import pytest

from tests.apply.stacks import endpoint, pod, table
from tests.plan.test_left_alone import CLUSTER, follow, left_alone

USES_URL = 'env.API = "${endpoint.api.url}"\n'
FROM_TEMPLATE = {
    "pod.box": table("pod.box", template="theirs", gpu="A40"),
    "cluster.big": CLUSTER.replace('image = "acme/train:1"', 'template = "theirs"'),
}


def container_writes(world):
    return [sent.path for sent in world.writes if "/pods" in sent.path or "/clusters" in sent.path]


def console_template(world, name="theirs", image="their/app:1"):
    return "/v2/templates/" + world.console("POST", "/v2/templates", {"name": name, "image": image})["id"]


@pytest.mark.parametrize(
    ("address", "change"),
    [("pod.box", {"env": {"X": "1"}}), ("pod.box", {"image": "their/app:2"}), ("cluster.big", {"env": {"X": "1"}})],
)
def test_a_change_to_an_existing_template_is_left_alone(world, address, change):
    template = console_template(world)
    world.deploy(table("template.theirs", existing="theirs") + FROM_TEMPLATE[address] + endpoint())
    world.console("PATCH", template, change)
    world.edit("api:1", "api:2")
    world.ok("apply", "--yes")
    assert container_writes(world) == []
    follow(world, left_alone(world)[address])


@pytest.mark.parametrize(
    ("old", "new", "image"),
    [('existing = "theirs"', 'existing = "other"', "other/app:1"), ('image = "own/app:1"\n', "", "their/app:1")],
)
def test_an_edit_of_what_a_pod_inherits_is_applied(world, old, new, image):
    console_template(world)
    console_template(world, "other", "other/app:1")
    world.deploy(table("template.theirs", existing="theirs") + FROM_TEMPLATE["pod.box"] + (old if not new else ""))
    world.edit(old, new)
    world.apply()
    assert world.one("pod")["image"] == image


@pytest.mark.parametrize("command", [("apply",), ("rollback", "1")])
def test_a_cluster_is_not_replaced_when_its_endpoint_is_made_anew(world, command):
    world.deploy(endpoint() + endpoint("other", image="acme/other:1") + CLUSTER + USES_URL)
    world.edit("other:1", "other:2")
    world.apply()
    world.console("DELETE", f"/v2/serverless/{world.live('endpoint.api')['id']}")
    world.ok(*command, "--yes")
    assert container_writes(world) == []
    world.ok("apply", "--yes")
    assert (container_writes(world), list(left_alone(world))) == ([], ["cluster.big"])


def test_renaming_an_existing_volume_does_not_restart_a_pod_that_names_it(world):
    volume = world.console("POST", "/v2/network-volumes", {"name": "models", "size": 10, "dataCenter": "EU-RO-1"})
    world.deploy(table("volume.models", existing="models") + pod(env__VOLUME="${volume.models.name}"))
    world.console("PATCH", f"/v2/network-volumes/{volume['id']}", {"name": "weights"})
    world.ok("apply", "--yes")
    assert world.writes == []
    follow(world, left_alone(world)["pod.box"])


@pytest.mark.parametrize("first", [(), ("--exclude", "pod.box")])
def test_a_pod_follows_an_endpoint_that_an_edit_replaces(world, first):
    world.deploy(endpoint() + pod() + USES_URL)
    world.write(endpoint(type="load-balancer") + pod() + USES_URL)
    world.ok("apply", "--yes", "--allow-delete", "endpoint.api", *first)
    world.apply()
    assert world.one("endpoint")["id"] in world.one("pod")["env"]["API"]


def test_a_new_secret_beside_a_reference_is_an_edit(world):
    world.env(TOKEN="first-value")
    world.deploy(endpoint() + pod(env__API="${endpoint.api.url}?token=${env.TOKEN}"))
    world.env(TOKEN="second-value")
    world.apply()
    assert world.one("pod")["env"]["API"].endswith("second-value")
