"""Deleting what is obsolete, after the commit."""

import signal

import pytest

from runpod_iac._errors import LockLostError
from tests.apply.faults import meanwhile, send_signal
from tests.apply.rig import assert_all_tracked
from tests.apply.stacks import ENDPOINT, IN_ORDER, TEMPLATE, endpoint, pod, sent, table, template, volume
from tests.support.world import refuse

DESTROY = ("destroy", "--yes", "--parallelism", 1, "--json")


def deleted(rig):
    return [each.path.rpartition("/")[2] for each in sent(rig, "DELETE")]


def ids(rig, *addresses):
    return [rig.state()["resources"][address]["id"] for address in addresses]


def steps(result):
    events = (each for each in result.events() if each.get("action") == "delete" and "address" in each)
    return [(each["event"], each["address"], each.get("id"), each.get("message") or "") for each in events]


def test_each_object_is_deleted_after_its_users(rig):
    rig.deploy(template("a") + template("b", depends_on=["template.a"]) + template("c", depends_on=["template.b"]))
    addresses = ["template.c", "template.b", "template.a"]
    order = ids(rig, *addresses)
    result = rig.ok(*DESTROY)
    assert deleted(rig) == order
    assert steps(result) == [
        (type, address, id, "") for address, id in zip(addresses, order, strict=True) for type in ("started", "done")
    ]


def test_an_object_is_not_deleted_when_the_delete_of_its_user_has_failed(rig):
    """Runpod itself would delete a secret that is in use."""
    rig.env(TOKEN="token-one")
    user = endpoint(env__TOKEN="${secret.token.ref}", workers__min=1)
    rig.deploy(table("secret.token", value="${env.TOKEN}") + user + template(depends_on=["secret.token"]))
    api, secret, base = ids(rig, "endpoint.api", "secret.token", "template.base")
    rig.on("DELETE", ENDPOINT, refuse(402, "busy"))
    result = rig.run(*DESTROY)
    assert (result.code, sorted(deleted(rig)), rig.objects().keys()) == (5, sorted([api, base]), {api, secret})
    outcome = result.events()[-1]
    assert {
        left["address"]: (left["id"], left["message"], left["hourly_cost"] > 0) for left in outcome["leftovers"]
    } == {
        "endpoint.api": (api, "is not deleted", True),
        "secret.token": (secret, "is not deleted, because endpoint.api still uses it", False),
    }
    (failure,) = outcome["failures"]
    assert (failure["address"], "Add credit" in failure["remedy"]) == ("endpoint.api", True)
    message = failure["message"].removeprefix(f"Couldn't delete endpoint.api ({api}): ")
    assert "busy" in message and ("failed", "endpoint.api", api, message) in steps(result)
    assert_all_tracked(rig)


def test_objects_of_two_revisions_that_each_needed_the_other_are_all_deleted(rig):
    rig.deploy(endpoint("a") + endpoint("b", depends_on=["endpoint.a"]))
    rig.write(endpoint("a", depends_on=["endpoint.b"]) + endpoint("b", type="load-balancer"))
    rig.on("DELETE", ENDPOINT, refuse(400))
    assert (rig.run(*IN_ORDER).code, len(rig.objects())) == (5, 3)
    rig.ok(*DESTROY)
    assert rig.objects() == {}


def test_a_volume_that_is_refused_for_a_moment_is_deleted_in_the_same_run(rig):
    rig.deploy(volume(protect=False))
    rig.clock.sleep(600)
    rig.at_write(0, refuse(400, "still attached"))
    assert [type for type, *_ in steps(rig.ok(*DESTROY))] == ["started", "waiting", "done"]
    assert rig.objects() == {}


def test_an_interrupt_starts_no_further_delete(rig):
    rig.deploy(template("a") + template("b"))
    rig.at_write(0, meanwhile(lambda: send_signal(rig, signal.SIGINT)))
    result = rig.run(*DESTROY)
    assert (result.code, len(rig.objects()), len(steps(result))) == (5, 1, 2)
    assert_all_tracked(rig)


def test_an_interrupted_wait_for_a_delete_is_reported_as_the_interrupt(rig):
    rig.deploy(template())
    rig.at_write(0, meanwhile(lambda: send_signal(rig, signal.SIGINT), then=refuse(502)))
    result = rig.run(*DESTROY)
    assert (result.code, [each["message"] for each in result.events()[-1]["failures"]]) == (5, ["Interrupted."])


def test_once_the_lock_is_lost_no_further_delete_is_tried(rig):
    def lose_the_lock(request, forward):
        raise LockLostError("Lost the lock.")

    rig.deploy(template("a") + template("b"))
    rig.on("DELETE", TEMPLATE, lose_the_lock)
    assert (rig.run(*DESTROY).code, len(deleted(rig)), len(rig.objects())) == (4, 1, 2)


def test_a_bug_in_one_delete_does_not_stop_the_others(rig):
    def crash(request, forward):
        raise ZeroDivisionError("oops")

    rig.deploy(pod() + template())
    rig.on("DELETE", TEMPLATE, crash)
    with pytest.raises(AssertionError, match="unexpected ZeroDivisionError"):
        rig.run(*DESTROY)
    assert [raw["kind"] for raw in rig.objects().values()] == ["template"]
