import pytest

from tests.support.stacks import POD, VOLUME, fields, rewriting
from tests.support.world import problem, refuse

FOUR_090 = "NVIDIA GeForce RTX 4090"
CHOOSY = POD.replace('"RTX 4090"', '["RTX 4090", "A40"]') + 'data_centers = ["US-KS-2", "EU-RO-1"]\n'


def test_it_falls_back_through_gpus_and_data_centres_with_no_drift_afterwards(world):
    world.settings.out_of_stock = {FOUR_090, "NVIDIA A40@US-KS-2"}
    world.deploy(CHOOSY)
    assert [(sent.body["gpu"], *sent.body["dataCenterIds"]) for sent in world.writes] == [
        ({"id": id, "count": 1}, place) for id in (FOUR_090, "NVIDIA A40") for place in ("US-KS-2", "EU-RO-1")
    ]
    world.settings.out_of_stock = set()
    world.edit('"RTX 4090", "A40"', '"A40", "L4"')
    assert world.changes() == {}


def test_with_nothing_in_stock_the_error_lists_what_was_tried_and_the_old_pod_is_untouched(world):
    world.deploy(POD.replace("RTX 4090", "L4"))
    old = world.one("pod")["id"]
    world.settings.out_of_stock = {FOUR_090, "NVIDIA A40"}
    world.write(CHOOSY + 'cuda = ">=12.4"')
    result = world.run("apply", "--yes")
    assert result.code == 3
    assert "1 x NVIDIA A40 (cuda >=12.4) in EU-RO-1" in result.err
    assert {sent.method for sent in world.writes} == {"POST"}
    assert world.one("pod")["id"] == old


def test_no_balance_is_not_mistaken_for_no_stock(world):
    world.write(CHOOSY)
    world.on("POST", "/v2/pods", refuse(402, "Your account balance is too low to rent a pod"), times=None)
    assert "Add credit" in world.run("apply", "--yes").err
    assert len(world.writes) == 1


def test_any_takes_the_cheapest_in_stock(world):
    offered = [gpu for gpu in world.sandbox.catalog.gpus if gpu["secure"]]
    cheapest, second = sorted(offered, key=lambda gpu: gpu["price"]["secure"])[:2]
    world.settings.out_of_stock = {cheapest["id"]}
    world.deploy(POD.replace("RTX 4090", "any"))
    assert world.one("pod")["cost"] == second["price"]["secure"]


@pytest.mark.slow
def test_running_is_managed_only_while_declared(world):
    world.deploy(POD)
    world.console("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": "stop"})
    assert world.changes() == {}
    world.deploy(POD + "running = true")
    assert world.one("pod")["status"] == "RUNNING"
    world.write(POD + "running = false")
    assert "one-way" in world.changes()["pod.box"]["effects"]
    world.apply()
    assert world.one("pod")["status"] == "EXITED"


def test_a_pod_can_be_created_stopped_and_locked_and_still_be_destroyed(world):
    world.deploy(POD + "running = false\nlocked = true")
    assert (world.one("pod")["status"], world.one("pod")["locked"]) == ("EXITED", True)
    world.ok("destroy", "--yes")
    assert world.all("pod") == []


def test_a_pod_that_stays_locked_is_not_stopped(world):
    world.deploy(POD + "locked = true")
    world.write(POD + "locked = true\nrunning = false")
    assert "it is locked" in world.refused()


@pytest.mark.slow
def test_mounts_are_patched_as_a_delta(world):
    volumes = VOLUME + VOLUME.replace("data]", "more]")
    world.deploy(volumes + POD + 'volumes = { data = "/a" }')
    world.deploy(volumes + POD + 'volumes = { more = "/a" }')
    data, more = (world.live(f"volume.{key}")["id"] for key in ("data", "more"))
    assert world.writes[0].body == {
        "mounts": {"network": [{"volumeId": data, "remove": True}, {"volumeId": more, "path": "/a"}]}
    }


def test_a_persistent_disk_makes_way_for_a_volume_only_by_replacement(world):
    world.deploy(VOLUME + POD + 'persistent_disk.size = 10\ndata_centers = ["EU-RO-1"]')
    world.write(VOLUME + POD + 'volumes.data = "/workspace"')
    assert "it is protected" in world.refused()
    change = world.changes("--allow-delete", "pod.box")["pod.box"]
    assert (change["action"], change["effects"]) == ("replace", ["loses-data", "new-url"])


def test_a_field_that_cannot_be_read_is_labelled_and_compared_by_its_hash(world):
    world.deploy(POD + "ssh = true")
    world.write(POD)
    assert fields(world.changes()["pod.box"]) == {"ssh": (None, False, "edit")}
    assert "forces replacement, write-only" in world.ok("plan").out


def test_its_attributes(world):
    world.env(RPCTL_POD_URL=None)
    world.deploy(POD + '[output]\nx = ["${pod.box.url.80}", "${pod.box.internal_dns}", "${pod.box.data_center}"]')
    id, place = world.one("pod")["id"], world.one("pod")["dataCenterId"]
    assert world.ok("output", "--json").json()["x"] == [
        f"https://{id}-80.proxy.runpod.net",
        f"{id}.runpod.internal",
        place,
    ]


def test_a_gpu_that_cannot_have_the_count_is_not_tried(world):
    small = next(gpu for gpu in world.sandbox.catalog.gpus if gpu["id"] == FOUR_090)
    small["maxCount"] = {"secure": 2, "community": 2}
    world.deploy(CHOOSY + "gpu_count = 4")
    assert [sent.body["gpu"] for sent in world.writes] == [{"id": "NVIDIA A40", "count": 4}]


def test_an_env_too_large_for_a_create_is_refused(world):
    world.write(POD + f'env.BIG = "{"x" * 110_000}"')
    assert "Runpod takes 102,400" in world.refused()


def test_a_locked_pod_that_cannot_be_deleted_is_locked_again(world):
    world.deploy(POD + "locked = true")
    world.on("DELETE", ".*", refuse(409, "the pod is locked"), times=None)
    assert world.run("destroy", "--yes").code == 5
    assert world.one("pod")["locked"] is True


def test_a_start_that_ends_in_error_is_not_called_rolled_back(world):
    world.deploy(POD + "running = false")
    world.edit_live("pod.box", image="acme/fatal:v1")
    world.write(POD.replace("app", "fatal") + "running = true")
    result = world.run("apply", "--yes")
    assert (result.code, "is in ERROR" in result.err) == (4, True)


def test_a_protected_pod_that_never_started_can_be_fixed_in_place(world):
    world.write(POD.replace("app", "fatal") + "persistent_disk.size = 10")
    assert world.run("apply", "--yes", "--no-rollback").code == 4
    first = world.one("pod")["id"]
    world.deploy(POD + "persistent_disk.size = 10\nrunning = true")
    assert (world.one("pod")["id"], world.one("pod")["status"]) == (first, "RUNNING")


@pytest.mark.slow
def test_the_pod_of_a_lost_create_is_found_however_runpod_spells_it(world):
    def lost(request, forward):
        forward()
        return problem(500, "oops")

    world.on("POST", "/v2/pods", lost)
    world.on(".*", "/v2/pods.*", rewriting(lambda pod: pod.update(image=pod["image"] + "@sha256:1")), times=None)
    world.deploy(POD)
    assert len(world.all("pod")) == 1
