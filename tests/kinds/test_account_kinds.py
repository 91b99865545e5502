"""Secrets, registries, delegations, SSH keys, global volumes and clusters."""

import pytest

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Kind
from tests.support.stacks import ENDPOINT, POD, fields
from tests.support.world import refuse

SECRET = '[secret.token]\nvalue = "${env.TOKEN}"\n'
REGISTRY = '[registry.hub]\nusername = "me"\npassword = "${env.TOKEN}"\n'
DELEGATION = '[ecr_delegation.aws]\narn = "arn:aws:ecr:us-east-2:123456789012:repository/team/app"\n'
SSH_KEY = '[ssh_key.me]\npublic_key = "ssh-ed25519 AAAAmine me@laptop"\n'
CLUSTER = '[cluster.big]\nimage = "acme/train:1"\ntype = "training"\ngpu = "H200"\ngpu_count = 8\npods = 2\n'


@pytest.fixture(autouse=True)
def token(world):
    world.env(TOKEN="first-token")


def ssh_keys(world):
    return world.console("GET", "/v2/account/ssh-keys")["keys"]


def test_a_rotation_from_outside_is_drift(world):
    world.deploy(SECRET)
    world.clock.sleep(5)
    world.edit_live("secret.token", value="theirs")
    assert fields(world.changes("--target", "secret.token")["secret.token"]) == {"value": (None, None, "drift")}
    world.apply("--target", "secret.token")


def test_a_new_password_is_sent_with_its_username(world):
    world.deploy(REGISTRY)
    world.env(TOKEN="second-token")
    world.apply()
    assert [sent.body for sent in world.writes] == [{"username": "me", "password": "second-token"}]


def test_an_api_that_cannot_change_a_credential_is_explained(world):
    world.deploy(REGISTRY + ENDPOINT + 'registry = "hub"')
    world.env(TOKEN="second-token")
    world.on("PATCH", "/v2/registries/.*", refuse(405), times=None)
    result = world.run("apply", "--yes")
    assert (result.code, "Give it another `name`" in result.err) == (3, True)
    world.deploy(REGISTRY + 'name = "hub2"' + ENDPOINT + 'registry = "hub"')
    assert world.one("endpoint")["registry"] == world.one("registry")["id"]


def test_a_workload_with_an_ecr_image_waits_for_the_delegation(world):
    image = "123456789012.dkr.ecr.us-east-2.amazonaws.com/team/app:v1"
    world.deploy(ENDPOINT.replace("acme/app:v1", image) + DELEGATION)
    assert world.state()["resources"]["endpoint.api"]["dependencies"] == ["ecr_delegation.aws"]
    world.console("DELETE", f"/v2/registries/delegations/{world.one('ecr_delegation')['id']}")
    assert world.changes()["ecr_delegation.aws"]["action"] == "create"


def test_other_ssh_keys_are_kept_and_pods_wait_for_ours(world):
    world.console("PUT", "/v2/account/ssh-keys", {"keys": ["ssh-rsa AAAAtheirs"]})
    more = "".join(SSH_KEY.replace("me]", f"k{n}]").replace("mine", f"k{n}") for n in range(5))
    world.deploy(POD + "ssh = true\n" + SSH_KEY + more)
    assert len(ssh_keys(world)) == 7
    assert "AAAAmine" in world.one("pod")["env"]["PUBLIC_KEY"]
    world.edit("me@laptop", "me@desktop")
    assert world.changes() == {}
    world.ok("destroy", "--yes")
    assert ssh_keys(world) == ["ssh-rsa AAAAtheirs"]


def test_an_ssh_key_that_is_removed_outside_comes_back_and_one_that_was_there_is_not_taken(world):
    world.deploy(SSH_KEY)
    world.console("PUT", "/v2/account/ssh-keys", {"keys": []})
    world.apply()
    assert len(ssh_keys(world)) == 1
    world.state_path().unlink()
    assert "--adopt" in world.refused()


def test_an_endpoint_switches_between_network_and_global_volumes(world):
    volumes = '[global_volume.g]\n[volume.v]\nsize = 10\ndata_center = "EU-RO-1"\n'
    world.deploy(volumes + ENDPOINT + 'volumes = ["v"]')
    world.deploy(volumes + ENDPOINT + 'global_volume = "g"')
    mounts = world.one("endpoint")["mounts"]
    assert (mounts["network"], mounts["global"]) == ([], [{"volumeId": world.one("global_volume")["id"]}])
    world.deploy(volumes + ENDPOINT + 'volumes = ["v"]')
    assert world.one("endpoint")["mounts"]["global"] == []


@pytest.mark.slow
def test_a_cluster_is_awaited_renamed_in_place_and_otherwise_replaced(world):
    world.deploy(CLUSTER + '[output]\nplace = "${cluster.big.data_center}"')
    first = world.one("cluster")
    assert first["pods"]["byStatus"] == {"RUNNING": 2}
    assert world.ok("output", "place").out.strip() == first["dataCenterId"]
    world.edit_live("cluster.big", name="renamed")
    assert fields(world.changes()["cluster.big"]) == {"name": ("renamed", "app-big", "drift")}
    world.edit("train:1", "crash:2")
    assert world.run("apply", "--yes").code == 3
    assert world.one("cluster")["id"] == first["id"]


def test_a_new_kind_needs_only_its_class_and_a_registration(world):
    class Shelf(Kind):
        name = "shelf"
        doc = "A kind that rpctl does not have."
        collection = "/v2/global-volumes"
        list_key = "globalVolumes"
        fields = (NAME,)

    world.patch.setitem(KINDS, "shelf", Shelf())
    world.deploy("[shelf.a]")
    world.deploy('[shelf.a]\nname = "other"')
    assert world.one("global_volume")["name"] == "other"
    assert "shelf" in world.ok("schema").json()["properties"]
    world.ok("destroy", "--yes")
    assert world.all("global_volume") == []
