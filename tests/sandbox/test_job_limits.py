"""The limits of the job API."""

import pytest

from tests.sandbox.test_endpoints import job_url, submit


@pytest.mark.parametrize(("verb", "limit"), [("cancel", 100), pytest.param("status", 2000, marks=pytest.mark.slow)])
def test_each_route_of_each_endpoint_has_its_own_rate_limit(api, verb, limit):
    made, other = api.create("serverless"), api.create("serverless")
    url = job_url(made, verb, submit(api, made, "run"))
    assert [api.http.post(url).status_code for _ in range(limit + 1)] == [200] * limit + [429]
    assert api.http.post(job_url(other, verb, submit(api, other, "run"))).status_code == 200
    assert api.http.post(job_url(made, "stream", submit(api, made, "run"))).status_code == 200
    api.wait(10)
    assert api.http.post(url).status_code == 200


def test_a_job_is_dropped_at_the_end_of_its_lifetime_even_while_it_runs(api):
    made = api.create("serverless")
    job = api.http.post(made["requestUrls"]["run"], json={"input": {"sleep": 100}, "policy": {"ttl": 20_000}}).json()
    api.wait(19)
    assert api.get(job_url(made, "status", job))["status"] == "IN_PROGRESS"
    api.wait(1)
    api.get(job_url(made, "status", job), 404)
