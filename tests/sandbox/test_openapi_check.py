"""The check that other tests rely on must itself be able to fail."""

import httpx
import pytest

from runpod_iac._sandbox import Sandbox
from tests.sandbox.driver import KEY, MINIMAL
from tests.support.openapi import Checked, needs_openapi

pytestmark = needs_openapi
ENDPOINT = {"name": "a", **MINIMAL["serverless"]}


def assert_violates(transport, method, path, body=None):
    checked = Checked(transport)
    with pytest.raises(AssertionError, match="breaks the OpenAPI document"):
        checked.handle_request(httpx.Request(method, f"https://api.invalid/v2/{path}", json=body, headers=KEY))
    assert len(checked.violations) == 1


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "endpoints", None),
        ("PUT", "pods", {}),
        ("GET", "pods?page=2", None),
        ("GET", "registries?limit=5", None),
        ("GET", "catalog/gpus?include=AVAILABILITY&product=GPU", None),
        ("POST", "templates", {"name": "a"}),
        ("POST", "serverless", ENDPOINT | {"workersMax": 1}),
        ("POST", "serverless", ENDPOINT | {"image": None}),
        ("POST", "serverless", ENDPOINT | {"gpu": {"pools": ["ADA_24"], "id": "x"}}),
        ("POST", "serverless", ENDPOINT | {"type": "LOAD_BALANCER"}),
        ("PATCH", "serverless/x", {"type": "QUEUE"}),
        ("PATCH", "network-volumes/x", {}),
    ],
)
def test_bad_requests(method, path, body):
    assert_violates(Sandbox(), method, path, body)


@pytest.mark.parametrize(
    ("status", "body"), [(200, {"registries": [{"id": "x"}]}), (200, {"registries": None}), (202, {}), (404, {})]
)
def test_bad_responses(status, body):
    assert_violates(httpx.MockTransport(lambda request: httpx.Response(status, json=body)), "GET", "registries")
