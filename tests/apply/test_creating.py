"""Names, stock and second sends of a create."""

import threading

import httpx

from tests.apply.faults import gateway_error, kill_after_effect, lose_answer, meanwhile
from tests.apply.rig import KILLED, assert_all_tracked
from tests.apply.stacks import APPLY, ENDPOINTS, PODS, TEMPLATES, endpoint, pod, template, volume
from tests.support.world import refuse

NO_STOCK = "There are no instances currently available"
TAKEN = refuse(409, "an endpoint with this name already exists: the name must be unique")


def names(rig):
    return [each.body["name"] for each in rig.writes if each.method == "POST"]


def use_up_the_name(rig):
    rig.deploy(endpoint(name="chat"))
    rig.deploy("")
    rig.write(endpoint(name="chat"))


def test_a_taken_name_is_tried_with_two_suffixes_and_no_more(rig):
    rig.write(endpoint(name="chat"))
    rig.on("POST", ENDPOINTS, TAKEN, times=None)
    assert rig.run(*APPLY).code == 3
    assert [name.partition("--")[0] for name in set(names(rig))] == ["chat"] * 3


def test_a_new_name_is_saved_before_it_is_sent(rig):
    use_up_the_name(rig)
    rig.at_write(1, kill_after_effect)
    assert rig.run(*APPLY) is KILLED
    rig.apply()
    assert (rig.writes, len(rig.objects())) == ([], 1)


def test_a_name_that_someone_has_just_taken_gets_no_suffix(rig):
    rig.write(endpoint(name="chat"))
    rig.on("POST", ENDPOINTS, lambda request, forward: forward() and TAKEN(request, forward))
    assert (rig.run(*APPLY).code, names(rig), rig.tracked()) == (3, ["chat"], set())


def test_somebody_elses_endpoint_of_another_name_does_not_hold_ours(rig):
    rig.deploy(endpoint("other"))
    rig.ok("state", "rm", "endpoint.other")
    use_up_the_name(rig)
    rig.apply()
    assert rig.live("endpoint.api")["name"].startswith("chat--")


def test_a_refused_second_send_finds_what_the_first_one_made(rig):
    def land_the_first(request, forward):
        rig.settings.list_lag = 5
        forward()
        return TAKEN(request, forward)

    rig.on("POST", ENDPOINTS, gateway_error)
    rig.on("POST", ENDPOINTS, land_the_first)
    result = rig.deploy(endpoint(name="chat"))
    assert (names(rig), len(rig.objects())) == (["chat", "chat"], 1)
    assert "No clear answer to creating endpoint.api; looking for it on Runpod.\n" in result.err
    assert_all_tracked(rig)


def test_after_a_second_send_two_lookalikes_are_both_ours(rig):
    rig.on("POST", PODS, gateway_error)
    rig.on("POST", PODS, lambda request, forward: forward() and lose_answer(request, forward))
    rig.deploy(pod())
    assert len(rig.all("pod")) == 1
    assert_all_tracked(rig)


def test_two_answers_that_name_no_object_are_reported_as_such(rig):
    rig.write(template())
    rig.on("POST", TEMPLATES, lambda request, forward: httpx.Response(201, json={"name": "app-base"}), times=None)
    result = rig.run(*APPLY)
    assert (result.code, len(rig.writes)) == (4, 2)
    assert "Couldn't create template.base: Runpod's answer names no object\n" in result.err


def test_a_listing_that_fails_for_a_while_does_not_end_the_search(rig):
    def fail_until_later():
        until = rig.clock.now() + 6
        rig.on("GET", PODS, lambda *call: gateway_error(*call) if rig.clock.now() < until else call[1](), times=None)

    rig.on("POST", PODS, meanwhile(fail_until_later, lose_answer))
    rig.deploy(pod())
    assert len(rig.writes) == 1


def test_a_server_error_that_says_no_stock_moves_on_to_the_next_gpu(rig):
    rig.on("POST", PODS, refuse(500, NO_STOCK))
    rig.deploy(pod(gpu=["L40S", "A40"]))
    assert [each.body["gpu"]["id"] for each in rig.writes] == ["NVIDIA L40S", "NVIDIA A40"]


def test_a_refusal_that_is_not_about_stock_tries_no_other_gpu(rig):
    rig.write(pod(gpu=["L40S", "A40"]))
    rig.on("POST", PODS, refuse(402))
    assert (rig.run(*APPLY).code, len(rig.writes)) == (3, 1)


def test_each_gpu_that_was_out_of_stock_is_named(rig):
    rig.write(pod(gpu=["L40S", "A40"]))
    rig.on("POST", PODS, refuse(400, NO_STOCK), times=None)
    error = rig.run(*APPLY).err.rpartition("Error:")[2]
    assert ("L40S" in error, "A40" in error, "out of stock" in error) == (True, True, True)


def test_pods_are_created_two_at_a_time(rig):
    together, third, arrived = threading.Barrier(2), threading.Event(), []

    def hold(request, forward):
        together.wait(60)
        arrived.append(third.wait(0.2))
        return forward()

    rig.on("POST", PODS, hold, times=2)
    rig.on("POST", PODS, meanwhile(third.set))
    rig.deploy(pod(count=3))
    assert arrived[0] is False


def test_a_duplicate_volume_is_kept_by_a_rollback_and_deleted_after_the_next_commit(rig):
    rig.on("POST", "/v2/network-volumes", gateway_error)
    rig.on("POST", "/v2/network-volumes", lambda request, forward: forward() and forward())
    rig.on("POST", ENDPOINTS, refuse(400))
    rig.write(volume() + endpoint(volumes=["data"]))
    assert (rig.run(*APPLY).code, len(rig.all("volume")), len(rig.tracked())) == (4, 2, 2)
    rig.apply()
    assert rig.one("endpoint")["networkVolumes"] == [rig.one("volume")["id"]]


def test_a_duplicate_that_cannot_be_listed_is_left_to_the_next_run(rig):
    rig.write(pod())
    rig.on("POST", PODS, gateway_error)
    rig.on(
        "POST", PODS, meanwhile(lambda: rig.on("GET", PODS, refuse(403)), lambda _, forward: forward() and forward())
    )
    rig.ok(*APPLY)
    assert len(rig.all("pod")) == 2
    rig.apply()
    assert len(rig.all("pod")) == 1
