"""The sandbox's bill. Its clock starts at 08:00 UTC on 15 January 2027."""

import pytest

HOUR = 3600
DISK = 10 * 0.10 / 720


def totals(api, route, query=""):
    return api.get(f"billing{route}?{query}")["metadata"]["totals"]


def test_a_pod_pays_for_its_machine_while_it_runs_and_for_its_disk_until_it_is_deleted(api):
    pod = api.create("pods", mounts={"persistent": {"size": 10, "path": "/w"}})
    api.wait(2 * HOUR)
    api.send("POST", f"pods/{pod['id']}/action", {"action": "stop"})
    api.wait(3 * HOUR)
    api.delete("pods", pod)
    api.wait(9 * HOUR)
    records = api.get(f"billing/pods?bucketSize=hour&lastN=48&podId={pod['id']}")["records"]
    assert [record["gpuAmount"] for record in records] == pytest.approx([0.49, 0.49, 0, 0, 0])
    assert [record["diskAmount"] for record in records] == pytest.approx([2 * DISK] * 5)
    assert api.get("billing/pods?podId=other")["records"] == []


def test_charges_are_posted_late(api):
    api.create("pods")
    api.wait(HOUR)
    assert api.get("billing/pods")["records"] == []
    api.wait(HOUR)
    assert totals(api, "/pods")["gpuAmount"] == pytest.approx(0.49)
    api.settings.billing_lag = 0
    assert totals(api, "/pods")["gpuAmount"] == pytest.approx(0.98)


def test_the_total_is_the_sum_of_the_routes_in_any_bucket(api):
    api.settings.billing_lag = 0
    api.create("clusters")
    api.create("network-volumes")
    api.create("serverless", workers={"min": 2})
    api.wait(720 * HOUR)
    expected = {"/pods": 0, "/endpoints": 0, "/network-volumes": 1.4, "/clusters": 720 * 2 * (0.49 + DISK)}
    assert {route: totals(api, route)["totalAmount"] for route in expected} == pytest.approx(expected)
    serverless = totals(api, "/serverless")
    assert (serverless["gpuAmount"], serverless["feeAmount"]) == pytest.approx((720 * 2 * 1.34, 0))
    for size in ("hour", "day", "week", "month", "year"):
        total = totals(api, "", f"bucketSize={size}")["totalAmount"]
        assert total == pytest.approx(sum(expected.values()) + serverless["totalAmount"])


def test_a_worker_on_demand_bills_from_its_start_to_its_idle_timeout_and_its_job_is_counted(api):
    endpoint = api.create("serverless")
    api.send("POST", endpoint["requestUrls"]["run"], {"input": {"sleep": 60}})
    api.wait(2 * HOUR)
    assert totals(api, "/serverless")["gpuAmount"] == pytest.approx((2 + 60 + 10) * 1.34 / HOUR)
    metrics = f"serverless/{endpoint['id']}/metrics/requests"
    (record,) = api.get(metrics)["records"]
    assert (record["time"], record["completed"], record["executionTimeMs"]["max"]) == ("2027-01-15T08:00:00Z", 1, 60000)
    api.get(f"{metrics}?startTime=2026-01-01T00:00:00Z", 400)
    api.delete("serverless", endpoint)
    api.get(metrics, 404)


def test_a_range_needs_both_ends_and_is_widened_to_buckets(api):
    start, end = "startTime=2027-01-03T05:00:00Z", "endTime=2027-01-04T05:00:00Z"
    for query in (start, end, f"{start}&{end}&lastN=2"):
        api.get(f"billing/pods?{query}", 400)
    window = api.get(f"billing?{start}&{end}")["metadata"]["query"]
    assert window == {"startTime": "2027-01-03T00:00:00Z", "endTime": "2027-01-05T00:00:00Z", "bucketSize": "day"}
