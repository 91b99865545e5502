"""What the probe learns from the pods and endpoints that an account already has."""

import pytest

from tests.apply.stacks import POD, pod
from tests.commands.doctor.helpers import answering, examine, named, rewriting, said
from tests.support.stacks import ENDPOINT
from tests.support.world import refuse


@pytest.fixture(autouse=True)
def deployed(world):
    world.deploy(ENDPOINT + pod())
    world.on("POST", "/v2/serverless", refuse(500), times=None)


def test_they_are_only_read_and_answer_where_no_endpoint_can_be_made(world):
    ids, before = [world.one(kind)["id"] for kind in ("pod", "endpoint")], len(world.requests)
    checks = examine(world, "--probe")
    assert {f"probe.deployed.{name}" for name in ("uptime", "log", "workers", "unknown-job")} <= {*named(checks, "ok")}
    assert "gives 404" in said(checks, "probe.deployed.unknown-job")
    assert {sent.method for sent in world.requests[before:] if any(id in sent.path for id in ids)} == {"GET"}


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("path", "handler", "name", "status"),
    [
        (POD, rewriting(lambda body: body.update(runtime={"uptime": 0})), "uptime", "warn"),
        (POD + "/logs", refuse(403), "log", "warn"),
        (".*/workers", answering({"workers": [{"id": "w", "status": "NAPPING"}]}), "workers", "warn"),
        (".*/workers", refuse(403), "workers", "skip"),
    ],
)
def test_a_missing_sign_is_reported_and_fails_nothing(world, path, handler, name, status):
    world.on("GET", path, handler, times=None)
    checks = examine(world, "--probe")
    assert (f"probe.deployed.{name}" in named(checks, status), named(checks, "fail")) == (True, [])
