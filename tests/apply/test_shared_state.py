"""Runners that share nothing but a bucket."""

import json
import signal
import sys
from collections import Counter

import pytest

from runpod_iac._errors import StateError
from runpod_iac._state.stores.s3.bucket import Bucket
from tests.apply.faults import meanwhile
from tests.apply.processes import finish
from tests.apply.stacks import APPLY, ENDPOINTS, PODS, TEMPLATES, endpoint, pod, template

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

CHAIN = template() + endpoint(depends_on=["template.base"]) + pod(depends_on=["endpoint.api"])
WAITING = (*APPLY, "--lock-timeout", "2m")
STATE = "app/default.json"


@pytest.fixture(autouse=True)
def shared(rig, s3):
    rig.env(**s3.environ, RPCTL_STATE=s3.url, RPCTL_LEASE_SECONDS="3")
    rig.write(CHAIN)


def checkout(rig, name):
    rig.write((rig.folder / "stack.toml").read_text(), f"{name}/stack.toml")
    return rig.folder / name


def assert_deployed_once(rig, s3):
    state = json.loads(s3.get(STATE))
    assert sorted(raw["kind"] for raw in rig.objects().values()) == ["endpoint", "pod", "template"]
    assert {record["id"] for record in state["resources"].values()} == rig.objects().keys()
    assert not state.get("pending") and not state.get("retired")


@pytest.mark.slow
def test_eight_racing_processes_create_each_resource_once(rig, s3, processes):
    # Eight interpreters that start at once can starve a holder of a short lease.
    racers = [processes.start(*WAITING, folder=checkout(rig, f"ci{n}"), RPCTL_LEASE_SECONDS="15") for n in range(8)]
    results = [finish(racer) for racer in racers]
    assert [result.code for result in results] == [0] * 8, [result.err for result in results]
    assert sum("Applied: 3 created." in result.out for result in results) == 1
    assert Counter(each.path for each in rig.writes) == {TEMPLATES: 1, ENDPOINTS: 1, PODS: 1}
    assert_deployed_once(rig, s3)


@pytest.mark.slow
def test_a_killed_holder_is_finished_from_another_folder(rig, s3, processes):
    create = processes.hold("POST", ENDPOINTS)
    holder = processes.start(*APPLY)
    create.reached()
    holder.kill()
    result = finish(processes.start(*WAITING, folder=checkout(rig, "other")))
    assert result.code == 0, result.err
    assert len(rig.writes) == 3
    assert_deployed_once(rig, s3)


@pytest.mark.slow
def test_a_stalled_holder_that_wakes_writes_nothing_and_exits_4(rig, s3, processes):
    create = processes.hold("POST", TEMPLATES)
    stalled = processes.start(*APPLY)
    create.reached()
    stalled.send_signal(signal.SIGSTOP)
    create.release()
    assert finish(processes.start(*WAITING, folder=checkout(rig, "other"))).code == 0
    stored = {key: s3.get(key) for key in s3.keys()}  # noqa: SIM118
    stalled.send_signal(signal.SIGCONT)
    result = finish(stalled)
    assert result.code == 4
    assert "Lost the lock" in result.err
    assert len(rig.writes) == 3
    assert {key: s3.get(key) for key in s3.keys()} == stored  # noqa: SIM118
    assert_deployed_once(rig, s3)


@pytest.mark.slow
def test_a_store_that_fails_midway_loses_nothing_and_lets_no_unannounced_write_out(rig, s3):
    announced = set()

    def fail(*arguments, **options):
        raise StateError("The store is out of reach.")

    with pytest.MonkeyPatch.context() as outage:

        def begin():
            announced.update(intent["address"] for intent in json.loads(s3.get(STATE))["pending"])
            for method in ("get", "put", "swap"):
                outage.setattr(Bucket, method, fail)

        rig.on("POST", ENDPOINTS, meanwhile(begin))
        result = rig.run(*APPLY)
    assert announced == {"template.base", "endpoint.api", "pod.box"}
    # A store that is out of reach may have cost the run its lease, which is exit 4 even with nothing left.
    assert result.code in ((4,) if rig.objects() else (3, 4)), result.err
    assert "out of reach" in result.err
    assert all(id in result.err.partition("Not everything is as it was")[2] for id in rig.objects())
    rig.ok(*WAITING)
    assert_deployed_once(rig, s3)
