import httpx
import pytest

from tests.sandbox.driver import BY_COUNT


@pytest.fixture(autouse=True)
def held_answers_move_the_clock(api):
    api.sandbox.clock.sleep = api.wait


def submit(api, endpoint, how="runSync", **job_input):
    return api.send("POST", endpoint["requestUrls"][how], {"input": job_input or {"n": 1}})


def job_url(endpoint, action, job):
    return endpoint["requestUrls"][action].format(job_id=job["id"])


def workers(api, endpoint):
    """Without the standby workers."""
    return [each for each in api.get(f"serverless/{endpoint['id']}/workers")["workers"] if each["startedAt"]]


def test_hidden_defaults_and_injected_key(api):
    made = api.create("serverless")
    assert (made["gpu"]["minCudaVersion"], made["timeout"], list(made["env"])) == ("12.0", 0, ["RUNPOD_API_KEY"])
    assert api.patch("serverless", made, env={"A": "1"})["env"] == {"A": "1"}
    api.patch("serverless", made, 400, gpu={"allowedCudaVersions": ["12.4"]})
    gpu = api.patch("serverless", made, gpu={"allowedCudaVersions": ["12.4"], "minCudaVersion": ""})["gpu"]
    assert gpu["minCudaVersion"] is None


def test_names_stay_taken(api):
    api.delete("serverless", api.create("serverless", name="deleted"))
    api.create("serverless", 400, name="failed", workers={"max": 11})
    renamed = api.patch("serverless", api.create("serverless", name="renamed"), name="other")
    for name in ("deleted", "failed", "renamed", "other"):
        assert "must be unique" in api.create("serverless", 400, name=name)["detail"]
    api.patch("serverless", renamed, name="renamed")


def test_pools_clear_exclusions(api):
    made = api.create("serverless", gpu={"pools": ["AMPERE_48"], "excludedTypes": ["NVIDIA A40"]})
    assert api.patch("serverless", made, gpu={"count": 2})["gpu"]["excludedTypes"] == ["NVIDIA A40"]
    assert "excludedTypes" not in api.patch("serverless", made, gpu={"pools": ["AMPERE_48"]})["gpu"]
    for excluded in ("NVIDIA A40", "NVIDIA GeForce RTX 4090"):
        api.patch("serverless", made, 400, gpu={"pools": ["ADA_24"], "excludedTypes": [excluded]})


def test_cpu_endpoints(api):
    made = api.create("serverless", gpu=None, cpu=[{"id": "cpu5g", "vcpuCount": 4}])
    assert made["cpu"][0]["memory"] == 16
    api.patch("serverless", made, 400, gpu={"pools": ["ADA_24"]})
    api.patch("serverless", made, 400, cpu=[{"id": "cpu5g", "vcpuCount": 3}])


def test_a_queue_scaled_by_count_has_no_idle_timeout(api):
    made = api.patch("serverless", api.create("serverless"), scaling=BY_COUNT)
    assert "idleTimeout" not in made["workers"]
    api.patch("serverless", made, 422, workers={"idleTimeout": 5})


def test_worker_quota(api):
    big = api.create("serverless", workers={"max": 8})
    assert "workers quota (10)" in api.create("serverless", 400)["detail"]
    api.patch("serverless", big, workers={"max": 7})
    api.patch("serverless", api.create("serverless"), 400, workers={"max": 4})
    api.delete("serverless", big)
    api.create("serverless", workers={"max": 7})


def test_both_spellings_of_volumes(api):
    one, two, shared = (api.create(kind)["id"] for kind in ("network-volumes", "network-volumes", "global-volumes"))
    made = api.create("serverless", networkVolumes=[one])
    assert made["mounts"]["network"] == [{"volumeId": one}]
    assert api.patch("serverless", made, mounts={"network": [{"volumeId": two}]})["networkVolumes"] == [two]
    api.patch("serverless", made, 400, networkVolumes=[one, two])
    api.patch("serverless", made, 400, mounts={"global": [{"volumeId": shared}]})
    api.patch("serverless", made, mounts={"global": [{"volumeId": shared}], "network": []})


def test_a_template_is_copied_once(api):
    template = api.create("templates", serverless=True, image="base:1", env={"A": "1", "B": "1"})
    made = api.create("serverless", templateId=template["id"], image=None, env={"B": "2"})
    assert (made["image"], made["env"]["A"], made["env"]["B"]) == ("base:1", "1", "2")
    api.create("pods", 422, templateId=template["id"])
    api.patch("templates", template, image="base:2")
    api.delete("templates", template)
    assert api.get(f"serverless/{made['id']}") == made


def test_private_ecr_needs_a_delegation(api):
    image = "123456789012.dkr.ecr.us-east-2.amazonaws.com/team/app:1"
    api.create("serverless", 400, image=image)
    api.create("registries/delegations")
    api.create("serverless", image=image)


@pytest.mark.parametrize(("image", "cold_start"), [("app:1", 2), ("app:slow", 20)])
def test_a_job_waits_for_a_cold_start(api, image, cold_start):
    made = api.create("serverless", image=image)
    job = submit(api, made, sleep=3)
    for seconds, status in ((cold_start - 1, "IN_QUEUE"), (1, "IN_PROGRESS"), (3, "COMPLETED")):
        api.wait(seconds)
        shown = api.get(job_url(made, "status", job))
        assert shown["status"] == status
    assert shown["output"] == {"echo": {"sleep": 3}, "image": image}
    assert shown["workerId"] == workers(api, made)[0]["id"]


def test_jobs_fail_stream_cancel_and_time_out(api):
    made = api.create("serverless", workers={"min": 1}, timeout=5000)
    api.wait(2)
    assert submit(api, made, fail="no luck")["error"] == "no luck"
    streaming, cancelled, _ = (submit(api, made, "run", stream=["a", "b"], sleep=sleep) for sleep in (2, 4, 9))
    assert api.get(job_url(made, "stream", streaming)) == {"status": "IN_PROGRESS", "stream": [{"output": "a"}]}
    api.settings.cancel_time = 0
    assert api.send("POST", job_url(made, "cancel", cancelled))["status"] == "CANCELLED"
    api.wait(5)
    assert api.get(job_url(made, "stream", streaming)) == {"status": "COMPLETED", "stream": [{"output": "b"}]}
    api.wait(20)
    counts = api.get(made["requestUrls"]["health"])["jobs"]
    assert (counts["completed"], counts["failed"]) == (1, 2)


@pytest.mark.parametrize("least", [0, 1])
def test_warm_workers_serve_the_old_release_for_a_while(api, least):
    made = api.create("serverless", workers={"min": least})
    submit(api, made)
    api.wait(2)
    assert api.patch("serverless", made, timeout=1000)["version"] == 1
    assert api.patch("serverless", made, image="app:broken")["version"] == 2
    assert submit(api, made)["output"]["image"] == "app:1"
    assert workers(api, made)[0]["isStale"]
    assert api.get(f"serverless/{made['id']}/releases")["rollout"]["inProgress"]
    api.wait(5)
    job = submit(api, made)
    api.wait(2)
    assert api.get(job_url(made, "status", job))["status"] == "FAILED"
    (worker,) = workers(api, made)
    assert not worker["isStale"]
    assert "Traceback (most recent call last):" in api.log(f"serverless/{made['id']}/workers/{worker['id']}/logs")


def test_a_paused_endpoint_refuses_jobs_until_well_after_it_is_resumed(api):
    api.create("serverless", 500, workers={"max": 0})
    made = api.create("serverless", workers={"min": 2})
    assert len(workers(api, made)) == 2
    api.patch("serverless", made, workers={"min": 0, "max": 0})
    assert workers(api, made) == []
    assert api.send("POST", made["requestUrls"]["run"], {"input": {"n": 1}}, 409)["code"] == "ENDPOINT_PAUSED"
    api.patch("serverless", made, workers={"max": 1})
    api.wait(19)
    api.send("POST", made["requestUrls"]["run"], {"input": {"n": 1}}, 409)
    api.wait(1)
    assert submit(api, made)["status"] == "IN_QUEUE"


def test_input_must_be_an_object_and_an_empty_one_times_out(api):
    made = api.create("serverless")
    for scalar in (1, "text", [{}]):
        api.send("POST", made["requestUrls"]["run"], {"input": scalar}, 400)
    job = api.send("POST", made["requestUrls"]["run"], {"input": {}})
    api.wait(62)
    assert api.get(job_url(made, "status", job))["error"] == "job timed out after 1 retries"


@pytest.mark.parametrize(("how", "kept"), [("run", 1800), ("runSync", 60)])
def test_a_result_expires(api, how, kept):
    made = api.create("serverless")
    job = submit(api, made, how)
    api.wait(2 + kept - 1)
    api.get(job_url(made, "status", job))
    api.wait(1)
    api.get(job_url(made, "status", job), 404)


def test_cancelling_a_running_job_is_slow(api):
    made = api.create("serverless")
    job = submit(api, made, "run", sleep=100)
    api.wait(2)
    with pytest.raises(httpx.ReadTimeout):
        api.http.post(job_url(made, "cancel", job), timeout=20)
    assert api.get(job_url(made, "status", job))["status"] == "CANCELLED"


def test_standby_workers_run_nothing_and_stay_on_the_old_release(api):
    made = api.create("serverless", workers={"max": 2})
    api.patch("serverless", made, image="app:2")
    for is_stale in (True, False):
        listed = api.get(f"serverless/{made['id']}/workers")["workers"]
        assert [(worker["isStale"], worker["uptimeSeconds"]) for worker in listed] == [(is_stale, None)] * 3
        api.wait(3600)


@pytest.mark.parametrize("collection", ["templates", "serverless"])
def test_only_an_empty_string_clears_a_registry(api, collection):
    registry = api.create("registries")["id"]
    made = api.create(collection, registry=registry)
    assert api.patch(collection, made, registry=None)["registry"] == registry
    assert api.patch(collection, made, registry="")["registry"] is None


def test_a_crashing_image_leaves_jobs_queued(api):
    made = api.create("serverless", image="app:crash")
    job = submit(api, made)
    api.wait(60)
    assert api.get(job_url(made, "status", job))["status"] == "IN_QUEUE"
    assert [worker["status"] for worker in workers(api, made)] == ["UNHEALTHY"]


@pytest.mark.parametrize(
    ("image", "status", "seconds"), [("app:1", 200, 2), ("app:broken", 502, 2), ("app:noping", 400, 300)]
)
def test_a_cold_load_balancer_holds_a_request(api, image, status, seconds):
    made = api.create("serverless", type="LOAD_BALANCER", scaling=BY_COUNT, image=image)
    started = api.sandbox.clock.now()
    response = api.http.get(f"{made['requestUrls']['base']}/v1/models", timeout=400)
    assert (response.status_code, api.sandbox.clock.now() - started) == (status, seconds)
    assert response.headers.get("X-Runpod-Worker-Id") == (workers(api, made)[0]["id"] if status != 400 else None)
