"""Waiting for pods and for the rate limit, and what a large stack costs in requests and saves."""

import signal

import pytest

from runpod_iac._state.stores.local import LocalStore
from tests.apply.faults import gateway_error, meanwhile, send_signal
from tests.apply.stacks import APPLY, POD, PODS, TEMPLATES, failing, pod, template
from tests.support.world import problem, refuse


def test_a_pod_that_is_not_readable_yet_is_polled(rig):
    rig.on("GET", POD, refuse(404), times=8)
    rig.on("GET", POD, gateway_error, times=8)
    assert "not readable yet" in rig.deploy(pod()).err
    assert rig.one("pod")["status"] == "RUNNING"


def test_the_wait_is_bounded_and_ends_in_a_rollback(rig):
    rig.settings.pod_start = 10_000
    rig.write(pod())
    result = rig.run(*APPLY, "--wait-timeout", "2m")
    assert (result.code, rig.objects()) == (3, {})
    assert "after 2m" in result.err


def test_a_pod_that_ends_in_error_is_removed_and_its_logs_are_shown(rig):
    rig.write(pod(image="acme/fatal:1"))
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, {})
    assert "Last log lines of pod.box" in result.err
    assert "Couldn't start pod.box: the pod ended in ERROR" in result.err


def test_a_404_for_a_pod_that_does_not_show_yet_is_not_taken_for_its_deletion(rig):
    def hide():
        send_signal(rig, signal.SIGTERM)
        rig.on("GET|DELETE", POD, refuse(404), times=3)

    rig.write(pod())
    rig.on("POST", PODS, meanwhile(hide))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})


def test_the_id_is_on_disk_before_the_wait(rig):
    seen = []
    rig.on("GET", POD, meanwhile(lambda: seen.append(rig.state_path().read_text())))
    rig.deploy(pod())
    assert rig.one("pod")["id"] in seen[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_wait_rolls_back(rig, number):
    rig.settings.pod_start = 10_000
    rig.write(pod())
    rig.on("GET", POD, meanwhile(lambda: send_signal(rig, number)))
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, {})
    assert result.err.endswith("Error: Interrupted.\nChanges rolled back.\n")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("size", [3, 300])
def test_the_state_is_saved_as_often_for_a_large_stack_as_for_a_small_one(rig, size):
    saves, write = [], LocalStore.write
    rig.patch.setattr(LocalStore, "write", lambda store, data: saves.append(1) or write(store, data))
    rig.skip_wire_checks()
    for tag in "12":
        rig.deploy("".join(template(f"t{n}", image=f"acme/base:{tag}") for n in range(size)))
    rig.ok("destroy", "--yes")
    assert len(saves) == 2 + 2 + 2


@pytest.mark.slow
def test_a_large_apply_and_its_rollback_keep_to_the_rate_limit(rig):
    statuses = []

    def counted(request, forward):
        response = forward()
        statuses.append(response.status_code)
        return response

    rig.settings.rate_limit = 180
    rig.skip_wire_checks()
    rig.on(".*", ".*", counted, times=None)
    keys = [f"t{n}" for n in range(300)]
    rig.write("".join(map(template, keys)) + failing(*(f"template.{key}" for key in keys)))
    result = rig.run(*APPLY)
    print(f"{statuses.count(429)} of {len(statuses)} requests got a 429")
    assert (result.code, rig.objects()) == (3, {})
    assert "for Runpod's rate limit" in result.err
    assert len(statuses) > 900
    assert statuses.count(429) == 0


def test_a_429_is_waited_out_and_is_no_doubt(rig):
    rig.on("POST", TEMPLATES, lambda request, forward: problem(429, "slow down", **{"Retry-After": "40"}))
    assert "Waiting 40s for Runpod's rate limit." in rig.deploy(template()).err
    assert len(rig.all("template")) == 1
    assert "pending" not in rig.state()


def test_a_rate_limit_beyond_the_wait_timeout_is_refused(rig):
    rig.write(template())
    rig.on("POST", TEMPLATES, lambda request, forward: problem(429, "slow down", **{"Retry-After": "7200"}))
    result = rig.run(*APPLY)
    assert (result.code, len(rig.writes)) == (3, 1)
    assert "raise --wait-timeout" in result.err
