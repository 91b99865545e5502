import pytest

from tests.commands.helpers import ENDPOINT, POD, edited
from tests.support.world import refuse


def rows(world, *arguments):
    return {row["address"]: row for row in world.ok("status", "--json", *arguments).json()["resources"]}


def test_one_table_shows_health_workers_rollout_url_and_cost(world):
    world.deploy(ENDPOINT + POD + '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"')
    world.clock.sleep(5)
    found, endpoint, pod = rows(world), world.one("endpoint"), world.one("pod")
    api = found["endpoint.api"]
    assert (api["health"], api["workers"]["idle"], api["rollout"]) == ("ready", 3, {"on_latest": 4, "total": 4})
    assert api["worker_states"] == {"idle": 1, "throttled": 1, "stopped": 2}
    assert api["hourly_cost"] > 0
    assert (found["pod.box"]["health"], found["pod.box"]["hourly_cost"]) == ("running", pod["cost"])
    assert found["volume.data"]["monthly_cost"] > 0
    text = world.ok("status").out
    assert endpoint["requestUrls"]["run"].removesuffix("/run") in text
    assert f"{pod['id']}-8000" in text
    assert "1 idle, 1 throttled, 2 stopped (1-2)" in text


def test_it_needs_no_secret_takes_no_lock_and_writes_nothing(world):
    world.env(TOKEN="MARKERsecret")
    world.deploy(
        ENDPOINT + 'env = { A = "${env.TOKEN}", B = "${var.b}" }\n[vars]\nb = { required = true }', "--var", "b=1"
    )
    world.env(TOKEN=None)
    world.patch.setattr("runpod_iac._state.stores.local.LocalStore.lock", None)
    before = world.on_disk()
    assert not rows(world)["endpoint.api"]["drifted"]
    assert (world.writes, world.on_disk()) == ([], before)
    world.edit_live("endpoint.api", env={"B": "2"})
    assert rows(world)["endpoint.api"]["drift"] == ["env.A", "env.B"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("extra", "edit", "drift"),
    [
        ("", {"workers": {"max": 5}}, ["workers.max"]),
        ("", {"timeout": 1000}, ["job_timeout"]),
        ("", {"disk": 50}, []),
        ("disk = 20", {"disk": 50}, ["disk"]),
        ("", {"env": {"THEIRS": "1"}}, []),
        ("prune_env = true", {"env": {"THEIRS": "1"}}, ["env.THEIRS"]),
        ('ignore = ["workers"]', {"workers": {"max": 5}}, []),
        ("", {"gpu": {"pools": ["AMPERE_24"]}}, ["gpu"]),
    ],
)
def test_drift_agrees_with_the_plan(world, extra, edit, drift):
    world.deploy(ENDPOINT + extra)
    world.edit_live("endpoint.api", **edit)
    planned = [field["path"] for change in world.changes().values() for field in change["fields"]]
    assert rows(world)["endpoint.api"]["drift"] == planned == drift


def test_an_edit_is_no_drift_nor_is_a_change_that_the_stack_has_taken_up(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", workers={"max": 4})
    world.edit("max = 2", "max = 4")
    world.edit("v1", "v2")
    assert not rows(world)["endpoint.api"]["drifted"]


def test_a_stack_with_errors_still_shows_drift(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", workers={"max": 4})
    world.edit('gpu = "ADA_24"', "gpuu = 1")
    assert rows(world)["endpoint.api"]["drift"] == ["workers.max"]


def test_undeployed_deleted_dropped_and_existing_resources(world):
    world.deploy(ENDPOINT + POD)
    world.console("DELETE", f"/v2/pods/{world.one('pod')['id']}")
    theirs = world.console("POST", "/v2/network-volumes", {"name": "theirs", "size": 10, "dataCenter": "EU-RO-1"})
    world.write(POD + '[volume.shared]\nexisting = "theirs"\n[global_volume.new]')
    found = rows(world)
    assert (found["pod.box"]["health"], found["pod.box"]["drifted"]) == ("missing", True)
    assert (found["volume.shared"]["id"], found["volume.shared"]["existing"]) == (theirs["id"], True)
    assert found["global_volume.new"]["health"] == "not-deployed"
    assert "endpoint.api: no longer in the stack" in world.ok("status").out


def test_before_the_first_apply_it_says_how_to_deploy(world):
    world.write(ENDPOINT)
    assert "rpctl apply" in world.ok("status").out


def test_a_rollout_and_unhealthy_workers_show(world):
    world.deploy(ENDPOINT)
    workers = [{"id": "a", "status": "IDLE", "isStale": True}, {"id": "b", "status": "UNHEALTHY", "isStale": False}]
    world.on("GET", ".*/workers", edited(lambda body: body.update(workers=workers)))
    row = rows(world)["endpoint.api"]
    assert (row["health"], row["rollout"]) == ("degraded", {"on_latest": 1, "total": 2})
    world.on("GET", ".*/workers", refuse(403))
    assert rows(world)["endpoint.api"]["health"] == "unknown"


def test_an_endpoint_whose_workers_have_all_stopped_is_idle(world):
    world.deploy(ENDPOINT.replace("min = 1", "min = 0"))
    row = rows(world)["endpoint.api"]
    assert (row["health"], row["detail"], row["hourly_cost"]) == ("idle", "stopped", 0)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("fleet", "health", "detail", "shown"),
    [
        ([("INITIALIZING", None)], "starting", "pulling", "1 pulling"),
        ([("INITIALIZING", 3), ("IDLE", None)], "starting", None, "1 starting, 1 stopped"),
        ([("UNHEALTHY", 0), ("IDLE", None)], "unhealthy", "restarting", "1 restarting, 1 stopped"),
        ([("THROTTLED", None), ("IDLE", None)], "throttled", None, "1 throttled, 1 stopped"),
        ([("RUNNING", 9), ("IDLE", 0)], "ready", None, "1 running, 1 idle"),
        ([("NAPPING", 9)], "unknown", None, "1 unknown"),
        ([], "idle", None, "0"),
    ],
)
def test_pulling_restarting_and_stopped_workers_are_told_from_working_ones(world, fleet, health, detail, shown):
    world.deploy(ENDPOINT)
    workers = [{"id": f"w{n}", "status": status, "uptimeSeconds": up} for n, (status, up) in enumerate(fleet)]
    world.on("GET", ".*/workers", edited(lambda body: body.update(workers=workers)), times=None)
    row = rows(world)["endpoint.api"]
    assert (row["health"], row["detail"]) == (health, detail)
    assert f" {shown} (1-2)" in world.ok("status").out


def test_a_pod_that_pulls_or_restarts_is_not_called_running(world):
    world.deploy(POD)
    world.settings.pod_start = 100
    world.edit_live("pod.box", image="acme/box:v2")
    row = rows(world)["pod.box"]
    assert (row["health"], row["detail"]) == ("starting", "pulling")
    world.edit_live("pod.box", image="acme/box:crash")
    world.clock.sleep(300)
    assert "error (restarting)" in world.ok("status").out


def test_an_object_that_cannot_be_read_is_unknown_and_the_rest_is_shown(world):
    world.deploy(ENDPOINT + POD)
    world.on("GET", "/v2/serverless", edited(lambda body: body["endpoints"][0].update(env=5)), times=None)
    found = rows(world)
    assert (found["endpoint.api"]["health"], found["pod.box"]["health"]) == ("unknown", "running")
    assert "cannot read" in world.ok("status").out


def test_a_replaced_object_that_was_not_deleted_is_listed_with_id_and_cost(world):
    world.deploy(POD)
    old = world.one("pod")
    world.edit("RTX 4090", "L40S")
    world.on("DELETE", ".*", refuse(400), times=None)
    assert world.run("apply", "--yes").code == 5
    (left,) = world.ok("status", "--json").json()["leftovers"]
    assert (left["id"], left["hourly_cost"]) == (old["id"], old["cost"])
    assert old["id"] in world.ok("status").out


def test_a_create_in_doubt_is_listed(world):
    world.write(POD)
    world.on("POST", "/v2/pods", refuse(500), times=None)
    world.run("apply", "--yes")
    (left,) = world.ok("status", "--json").json()["leftovers"]
    assert (left["address"], left["id"]) == ("pod.box", None)


def test_watch_prints_a_line_per_round_until_interrupted(world):
    world.deploy(ENDPOINT)

    def interrupt(request, forward):
        raise KeyboardInterrupt

    world.on("GET", "/v2/serverless", lambda request, forward: forward())
    world.on("GET", "/v2/serverless", refuse(503), times=4)
    world.on("GET", "/v2/serverless", lambda request, forward: forward())
    world.on("GET", "/v2/serverless", interrupt)
    rounds = world.ok("status", "--watch", "--json").events()
    assert [any("out of date" in note for note in each["notes"]) for each in rounds] == [False, True, False]


def test_unknown_hardware_and_a_deleted_volume_are_no_obstacle(world):
    volume = '[vars]\ngpu = { required = true }\n[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n'
    workloads = ENDPOINT + 'volumes = ["data"]\n' + POD + 'volumes = { data = "/data" }\n'
    workloads = workloads.replace('"ADA_24"', '"${var.gpu}"').replace('"RTX 4090"', '"${var.gpu}"')
    world.deploy(volume + workloads, "--var", "gpu=ADA_24")
    assert not any(row["drifted"] for row in rows(world).values())
    world.on("GET", "/v2/network-volumes", edited(lambda body: body.update(networkVolumes=[])))
    world.on("GET", "/v2/network-volumes/.+", refuse(404))
    assert [address for address, row in rows(world).items() if row["drifted"]] == ["volume.data"]
