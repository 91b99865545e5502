"""Making things by hand, as someone in Runpod's console would."""

import json
import tomllib

import httpx

from tests.support.world import COLLECTIONS

SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExample000 ada@laptop"
ARN = "arn:aws:ecr:us-east-2:123456789012:repository/app"
ECR_IMAGE = "123456789012.dkr.ecr.us-east-2.amazonaws.com/app:1"
BODIES = {
    "secret": {"value": "MARKER-value"},
    "registry": {"username": "acme", "password": "MARKER-password"},
    "ecr_delegation": {"resource": ARN},
    "volume": {"size": 50, "dataCenter": "EU-RO-1"},
    "global_volume": {},
    "template": {"image": "acme/base:1"},
    "endpoint": {
        "image": "acme/api:1",
        "type": "QUEUE",
        "gpu": {"pools": ["ADA_24"]},
        "scaling": {"type": "QUEUE_DELAY", "queueDelay": 4},
        "timeout": 300_000,
    },
    "pod": {"image": "acme/box:1", "disk": 20, "gpu": {"id": "NVIDIA L40S", "count": 1}},
    "cluster": {
        "image": "acme/train:1",
        "disk": 10,
        "type": "TRAINING",
        "compute": {"gpuTypeId": "NVIDIA H200", "gpuCountPerPod": 8, "podCount": 2},
    },
}


class Console:
    def __init__(self, world):
        self.world = world

    def attempt(self, kind, name, **body):
        """A field given as None is left out."""
        body = {key: value for key, value in (BODIES[kind] | {"name": name} | body).items() if value is not None}
        return self.world.sandbox.call("POST", f"/v2/{COLLECTIONS[kind]}", body)

    def make(self, kind, name, **body):
        response = self.attempt(kind, name, **body)
        assert response.is_success, response.text
        return response.json()["id"]

    def add_ssh_key(self):
        self.world.console("PUT", "/v2/account/ssh-keys", {"keys": [SSH_KEY]})

    def pretend(self, kind, **fields):
        """Have each object of a kind listed with values that the sandbox would never hold."""

        def listing(request, forward):
            page = forward().json()
            key = next(key for key in page if key != "pagination")
            return httpx.Response(200, text=json.dumps(page | {key: [each | fields for each in page[key]]}))

        self.world.on("GET", f"/v2/{COLLECTIONS[kind]}", listing, times=None)


def text(world):
    return (world.folder / "stack.toml").read_text(encoding="utf-8")


def tables(world):
    return tomllib.loads(text(world))


def imported(world, *arguments):
    """Import, and see that nothing was sent and that the next plan is empty."""
    result = world.ok("import", *arguments or ["--all"])
    assert world.writes == []
    stage = arguments[arguments.index("--stage") :][:2] if "--stage" in arguments else ()
    assert world.changes(*stage) == {}
    return result


def actions(world, *arguments):
    return {address: change["action"] for address, change in world.changes(*arguments).items()}
