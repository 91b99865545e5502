"""A terse client for the sandbox's own tests. Everything it sends passes through the OpenAPI check."""

import json
from contextlib import suppress

import httpx

from runpod_iac._clock import Clock
from runpod_iac._sandbox import Sandbox
from tests.support.openapi import Checked

KEY = {"Authorization": "Bearer dummy"}
L4 = "NVIDIA L4"
BY_COUNT = {"type": "REQUEST_COUNT", "requestCount": 1}
MINIMAL = {
    "templates": {"image": "app:1"},
    "serverless": {
        "image": "app:1",
        "type": "QUEUE",
        "gpu": {"pools": ["ADA_24"]},
        "scaling": {"type": "QUEUE_DELAY", "queueDelay": 4},
    },
    "pods": {"image": "app:1", "disk": 10, "gpu": {"id": L4, "count": 1}},
    "clusters": {
        "image": "app:1",
        "disk": 10,
        "type": "RAY",
        "compute": {"gpuTypeId": L4, "gpuCountPerPod": 1, "podCount": 2},
    },
    "network-volumes": {"size": 20, "dataCenter": "US-KS-2"},
    "global-volumes": {},
    "registries": {"username": "me", "password": "marker-password"},
    "registries/delegations": {"resource": "arn:aws:ecr:us-east-2:123456789012:repository/team/app"},
    "account/secrets": {"value": "marker-value"},
}


class StillClock(Clock):
    time = 1_800_000_000.0

    def now(self):
        return self.time


class Driver:
    def __init__(self):
        self.sandbox = Sandbox(clock=StillClock())
        self.settings = self.sandbox.settings
        self.http = httpx.Client(transport=Checked(self.sandbox), base_url="https://api.invalid/v2/", headers=KEY)
        self._made = 0

    def wait(self, seconds):
        self.sandbox.clock.time += seconds

    def send(self, method, path, body=None, status=200):
        response = self.http.request(method, path, json=body)
        assert response.status_code == status, response.text
        return response.json() if response.content else None

    def get(self, path, status=200):
        return self.send("GET", path, None, status)

    def create(self, collection, status=201, **fields):
        """A field given as None is left out."""
        self._made += 1
        body = {"name": f"n{self._made}", **MINIMAL[collection], **fields}
        return self.send("POST", collection, {key: value for key, value in body.items() if value is not None}, status)

    def patch(self, collection, thing, status=200, **fields):
        return self.send("PATCH", f"{collection}/{thing['id']}", fields, status)

    def delete(self, collection, thing, status=204):
        return self.send("DELETE", f"{collection}/{thing['id']}", None, status)

    def events(self, path, headers=None):
        """The (id, line) pairs that a log stream sends before it goes quiet."""
        rows = []
        with suppress(httpx.ReadTimeout), self.http.stream("GET", path, headers=headers, timeout=0.001) as response:
            for row in response.raise_for_status().iter_lines():
                rows.append(row)
        ids = [row[4:] for row in rows if row.startswith("id: ")]
        return list(zip(ids, [json.loads(row[6:])["line"] for row in rows if row.startswith("data: ")], strict=True))

    def log(self, path):
        return [line for _, line in self.events(path)]
