"""Writes that get no clear answer."""

import json
import re
import signal
import threading

import httpx
import pytest

from tests.apply.faults import (
    error_after_effect,
    gateway_error,
    kill_before_effect,
    lose_answer,
    meanwhile,
    send_signal,
)
from tests.apply.rig import KILLED, assert_all_tracked
from tests.apply.stacks import (
    APPLY,
    ENDPOINT,
    POD,
    PODS,
    TEMPLATE,
    TEMPLATES,
    endpoint,
    failing,
    pod,
    sent,
    table,
    template,
)
from tests.support.world import refuse

TRANSPORT_ERRORS = [
    httpx.ConnectTimeout,
    httpx.ReadTimeout,
    httpx.WriteTimeout,
    httpx.PoolTimeout,
    httpx.ConnectError,
    httpx.ReadError,
    httpx.WriteError,
    httpx.CloseError,
    httpx.RemoteProtocolError,
    httpx.ProxyError,
    httpx.DecodingError,
]
STRANGER = {"name": "app-box", "image": "acme/box:1", "disk": 20, "gpu": {"id": "NVIDIA A40", "count": 1}}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("error", TRANSPORT_ERRORS)
def test_a_create_whose_answer_is_lost_is_found_and_not_resent(rig, error):
    def handler(request, forward):
        forward()
        raise error("lost")

    rig.on("POST", PODS, handler)
    rig.deploy(pod())
    assert len(rig.writes) == len(rig.all("pod")) == 1
    assert_all_tracked(rig)


@pytest.mark.parametrize(
    "answer", [httpx.Response(201), httpx.Response(200, html="<p>OK"), httpx.Response(201, json={})]
)
def test_a_success_that_names_no_object_is_doubt_too(rig, answer):
    rig.on("POST", PODS, lambda request, forward: forward() and answer)
    rig.deploy(pod())
    assert len(rig.writes) == len(rig.all("pod")) == 1


def test_it_is_found_though_listings_lag_and_fail(rig):
    rig.settings.list_lag = 8
    rig.on("POST", PODS, meanwhile(lambda: rig.on("GET", PODS, gateway_error, times=5), error_after_effect))
    rig.deploy(pod())
    assert len(rig.writes) == len(rig.all("pod")) == 1


def test_a_strangers_new_object_of_the_same_name_is_not_taken(rig):
    theirs = STRANGER | {"image": "theirs:1"}
    rig.on("POST", PODS, meanwhile(lambda: rig.console("POST", PODS, theirs), gateway_error))
    rig.deploy(pod())
    assert rig.live("pod.box")["image"] == "acme/box:1"
    assert len(rig.all("pod")) == 2


def test_of_two_lookalikes_after_one_send_neither_is_taken_or_deleted(rig):
    rig.write(pod())
    rig.on("POST", PODS, meanwhile(lambda: rig.console("POST", PODS, STRANGER), lose_answer))
    result = rig.run(*APPLY)
    assert (result.code, len(rig.writes), len(rig.all("pod"))) == (4, 1, 2)
    assert sorted(re.search("several new objects look like it: (.*)", result.err)[1].split(", ")) == sorted(
        rig.objects()
    )


def test_creates_of_one_name_do_not_take_each_others_objects(rig):
    rig.on("POST", PODS, lose_answer, times=None)
    rig.deploy("".join(pod(key, name="same") for key in "abc"))
    assert len(rig.all("pod")) == 3
    assert_all_tracked(rig)


def test_two_creates_of_one_name_take_turns(rig):
    """If both were in doubt at once, each would find two lookalikes and could claim neither."""
    arrived, overlapped = [], threading.Event()

    def wait_for_the_other(request, forward):
        arrived.append(forward())
        if len(arrived) == 1:
            arrived.append(overlapped.wait(0.3))
        overlapped.set()
        raise httpx.ReadTimeout("timed out")

    rig.on("POST", PODS, wait_for_the_other, times=None)
    rig.deploy(pod("a", name="same") + pod("b", name="same"))
    assert (arrived[1], len(rig.all("pod"))) == (False, 2)
    assert_all_tracked(rig)


def test_creates_of_different_names_run_side_by_side(rig):
    together = threading.Barrier(2)
    rig.on("POST", TEMPLATES, meanwhile(lambda: together.wait(60)), times=2)
    rig.deploy(template("a") + template("b"))
    assert len(rig.writes) == 2


def test_doubt_after_two_sends_is_said_and_stays_in_the_state(rig):
    rig.write(pod())
    rig.on("POST", PODS, gateway_error, times=None)
    result = rig.run(*APPLY)
    assert (result.code, len(rig.writes)) == (4, 2)
    assert "pod.box may have been created" in result.err
    assert "rolled back" not in result.err
    assert [intent["action"] for intent in rig.state()["pending"]] == ["create"]
    late = rig.console("POST", PODS, rig.writes[0].body)
    rig.heal()
    rig.apply()
    assert (rig.writes, rig.live("pod.box")["id"]) == ([], late["id"])


def test_nothing_is_resent_while_the_listing_cannot_be_read(rig):
    rig.write(pod())
    rig.on("POST", PODS, meanwhile(lambda: rig.on("GET", PODS, gateway_error, times=None), lose_answer))
    assert (rig.run(*APPLY).code, len(rig.writes)) == (4, 1)
    rig.heal()
    rig.apply()
    assert len(rig.all("pod")) == 1


def test_an_interrupted_run_does_not_claim_a_second_send(rig):
    rig.write(pod())
    rig.on("POST", PODS, meanwhile(lambda: send_signal(rig, signal.SIGINT), gateway_error))
    assert (rig.run(*APPLY).code, len(rig.writes)) == (4, 1)
    assert [intent.get("resent") for intent in rig.unfinished()] == [None]


def _first_send_lands_with_the_second(rig, then=lambda request, forward: forward()):
    rig.on("POST", PODS, gateway_error)
    rig.on("POST", PODS, lambda request, forward: forward() and then(request, forward))


def test_the_duplicate_of_a_create_that_was_sent_twice_is_removed(rig):
    _first_send_lands_with_the_second(rig)
    rig.deploy(pod())
    assert len(rig.all("pod")) == 1
    assert_all_tracked(rig)


def test_a_rollback_removes_the_duplicate_too(rig):
    _first_send_lands_with_the_second(rig)
    rig.write(pod() + failing("pod.box"))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})


def test_a_duplicate_that_shows_after_the_run_is_removed_by_the_next(rig):
    rig.settings.list_lag = 60
    rig.on("POST", PODS, lose_answer)
    rig.deploy(pod())
    assert len(rig.all("pod")) == 2
    rig.clock.sleep(60)
    rig.apply()
    assert len(rig.all("pod")) == 1
    assert_all_tracked(rig)


def test_the_duplicate_of_a_killed_run_is_removed_however_late_the_next_run(rig):
    _first_send_lands_with_the_second(rig, lambda request, forward: forward() and kill_before_effect(request, forward))
    rig.write(pod())
    assert rig.run(*APPLY) is KILLED
    rig.clock.sleep(86400)
    rig.apply()
    assert len(rig.all("pod")) == 1


def test_a_lookalike_long_after_a_finished_run_is_named_and_left_alone(rig):
    rig.on("POST", PODS, gateway_error)
    rig.deploy(pod())
    rig.clock.sleep(86400)
    theirs = rig.console("POST", PODS, STRANGER)
    assert theirs["id"] in rig.apply().text
    assert rig.writes == []


def test_what_the_state_forgets_is_never_taken_for_a_duplicate(rig):
    rig.on("POST", PODS, gateway_error)
    rig.deploy(pod())
    state = rig.state()
    rig.state_path().write_text(json.dumps(state | {"resources": {}}))
    rig.deploy("")
    assert len(rig.all("pod")) == 1


@pytest.mark.slow
def test_a_patch_whose_answer_is_lost_is_read_back_and_not_resent(rig):
    rig.deploy(pod())
    rig.on("PATCH", POD, lose_answer)
    rig.deploy(pod(image="acme/box:2"))
    assert len(rig.writes) == 1


def test_a_patch_that_lands_while_its_resend_conflicts_counts_as_done(rig):
    rig.deploy(endpoint())
    rig.on("PATCH", ENDPOINT, gateway_error)
    rig.on("PATCH", ENDPOINT, meanwhile(lambda: rig.edit_live("endpoint.api", image="acme/api:2"), refuse(409)))
    rig.deploy(endpoint(image="acme/api:2"))
    assert_all_tracked(rig)


def test_a_patch_that_lands_during_the_rollback_is_undone(rig):
    def land_late():
        rig.on("GET", ENDPOINT, lambda request, forward: forward(), times=3)
        rig.on("GET", ENDPOINT, meanwhile(lambda: rig.edit_live("endpoint.api", image="acme/api:2")))

    rig.deploy(endpoint())
    rig.write(endpoint(image="acme/api:2"))
    rig.on("PATCH", ENDPOINT, gateway_error)
    rig.on("PATCH", ENDPOINT, meanwhile(land_late, refuse(400)))
    assert rig.run(*APPLY).code == 3
    assert [each.body["image"] for each in rig.writes] == ["acme/api:2", "acme/api:2", "acme/api:1"]


def test_a_patch_that_never_shows_is_rolled_back_cleanly(rig):
    rig.deploy(endpoint())
    rig.write(endpoint(image="acme/api:2"))
    rig.on("PATCH", ENDPOINT, gateway_error, times=None)
    assert (rig.run(*APPLY).code, len(rig.writes)) == (3, 3)


def test_doubt_about_a_password_is_said_and_the_next_apply_writes_it_either_way(rig):
    rig.env(PASSWORD="password-one")
    rig.deploy(table("registry.hub", username="acme", password="${env.PASSWORD}"))
    rig.env(PASSWORD="password-two")
    rig.on("PATCH", "/v2/registries/.*", lose_answer, times=None)
    result = rig.run(*APPLY)
    assert result.code == 4
    assert "may have been updated (password)" in result.err
    rig.heal()
    rig.env(PASSWORD="password-one")
    rig.apply()
    assert [each.body["password"] for each in rig.writes] == ["password-one"]


@pytest.mark.parametrize("times", [1, None])
def test_a_delete_whose_answer_is_lost_is_done(rig, times):
    rig.deploy(template())
    rig.on("DELETE", TEMPLATE, lose_answer, times=times)
    rig.deploy("")
    assert sent(rig, "DELETE")
    assert rig.tracked() == rig.objects().keys() == set()


def test_a_refusal_of_a_delete_that_has_already_happened_is_no_failure(rig):
    rig.deploy(pod())
    rig.on("DELETE", POD, lose_answer)
    rig.on("DELETE", POD, refuse(409, "the pod is terminated"))
    rig.deploy("")
    assert rig.tracked() == rig.objects().keys() == set()
