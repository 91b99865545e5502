"""Where the stack needs a value that `status` does not have, `status` judges by the last apply."""

import shutil

import pytest

from tests.deploy.test_remotes import PLATFORM, PRODUCT, THERE

EACH = '[endpoint.each]\nfor_each = "${remote.platform.names}"\nimage = "acme/x:1"\ngpu = "ADA_24"\nworkers.max = 1\n'


@pytest.fixture
def product(world):
    world.write(PLATFORM, "platform/stack.toml")
    world.apply(*THERE)
    world.deploy(PRODUCT + EACH)
    shutil.rmtree(world.folder / "platform/.rpctl")


def rows(world):
    return {row["address"]: row for row in world.ok("status", "--json").json()["resources"]}


def gate(world):
    return world.run("status", "--detailed-exitcode").code


def test_what_depends_on_a_remote_is_shown_as_last_applied(world, product):
    shown = world.ok("status").out
    assert "remote.platform" in shown and "no longer in the stack" not in shown
    volume = rows(world)["volume.models"]
    assert (volume["health"], volume["id"], volume["existing"]) == ("ok", world.one("volume")["id"], True)
    assert gate(world) == 0
    world.console("PATCH", f"/v2/serverless/{rows(world)['endpoint.each[a]']['id']}", {"workers": {"max": 2}})
    assert (gate(world), rows(world)["endpoint.each[a]"]["drift"]) == (2, ["workers.max"])


def test_a_table_that_was_removed_is_still_named(world, product):
    world.write(PRODUCT)
    assert "no longer in the stack" in world.ok("status").out


def test_a_borrowed_volume_that_was_deleted_fails_the_gate(world):
    world.write(PLATFORM, "platform/stack.toml")
    world.apply(*THERE)
    world.deploy(PRODUCT.replace('volumes = ["models"]', ""))
    world.clock.sleep(600)
    world.console("DELETE", f"/v2/network-volumes/{world.one('volume')['id']}")
    assert (gate(world), rows(world)["volume.models"]["health"]) == (2, "missing")
