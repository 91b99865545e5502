"""What a failed apply undoes, what it cannot, and how it says so."""

import pytest

from tests.apply.faults import gateway_error, meanwhile
from tests.apply.rig import assert_all_tracked, assert_truthful
from tests.apply.stacks import (
    APPLY,
    ENDPOINT,
    ENDPOINTS,
    IN_ORDER,
    POD,
    PODS,
    TEMPLATE,
    endpoint,
    failing,
    pod,
    sent,
    table,
    template,
    volume,
)
from tests.support.world import refuse


def test_a_refused_create_ends_in_two_exact_lines_and_its_retry_succeeds(rig):
    rig.write(endpoint("a_good") + endpoint("b_bad"))
    rig.at_write(1, refuse(400, "quota exceeded"))
    result = rig.run(*IN_ORDER)
    assert result.code == 3
    assert result.err.endswith("\nError: Couldn't create endpoint.b_bad: quota exceeded\nChanges rolled back.\n")
    assert rig.objects() == {}
    rig.apply()
    assert len(rig.all("endpoint")) == 2


def test_an_explicit_name_that_a_rollback_used_up_does_not_block_the_retry(rig):
    rig.write(endpoint(name="chat") + failing("endpoint.api"))
    assert rig.run(*APPLY).code == 3
    rig.deploy(endpoint(name="chat"))
    assert rig.one("endpoint")["name"].startswith("chat--")


def test_an_update_goes_back_to_what_was_live_and_not_to_what_was_applied(rig):
    rig.deploy(endpoint())
    rig.edit_live("endpoint.api", image="acme/hotfix:1", env={"BY_HAND": "1"})
    before = rig.objects()
    rig.write(endpoint(image="acme/api:2", env__NEW="1") + failing("endpoint.api"))
    assert rig.run(*APPLY).code == 3
    assert rig.objects() == before


def test_undoing_runs_in_reverse_graph_order(rig):
    rig.write(template("a") + template("b", depends_on=["template.a"]) + failing("template.b"))
    made = []
    rig.on("POST", PODS, meanwhile(lambda: made.extend(each["id"] for each in rig.all("template"))))
    assert rig.run(*APPLY).code == 3
    assert [each.path.rpartition("/")[2] for each in sent(rig, "DELETE")] == made[::-1] != []


def test_one_failed_undo_does_not_stop_the_others(rig):
    rig.write(endpoint() + pod(depends_on=["endpoint.api"]) + failing("pod.box"))
    rig.on("DELETE", POD, gateway_error, times=None)
    result = rig.run(*APPLY)
    assert result.code == 4
    assert rig.all("endpoint") == []
    assert f"pod.box ({rig.one('pod')['id']}) was created, and undoing that failed" in result.err
    assert "$0.59 an hour" in result.err
    assert result.err.endswith("run: rpctl apply\n")
    assert_all_tracked(rig)


def test_what_a_leftover_still_uses_stays_with_it(rig):
    rig.env(PASSWORD="hunter2-hunter2")
    registry = table("registry.hub", username="acme", password="${env.PASSWORD}")
    rig.write(registry + endpoint(registry="hub") + failing("endpoint.api"))
    rig.on("DELETE", ENDPOINT, refuse(400))
    result = rig.run(*APPLY)
    assert result.code == 4
    assert "stays because endpoint.api may still use it" in result.err
    assert rig.one("endpoint")["registry"] == rig.one("registry")["id"]


def test_a_new_volume_stays_and_the_next_apply_uses_it(rig):
    rig.write(volume() + failing("volume.data"))
    result = rig.run(*APPLY)
    assert result.code == 4
    assert f"volume.data ({rig.one('volume')['id']}) was created, and stays" in result.err
    rig.deploy(volume())
    assert rig.writes == []


def test_a_failed_replacement_leaves_the_old_pod_untouched(rig):
    rig.deploy(pod())
    before = rig.objects()
    rig.settings.out_of_stock = {"NVIDIA L40S", "NVIDIA L4"}
    rig.write(pod(gpu=["L40S", "L4"]))
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, before)
    assert "out of stock" in result.err and "L40S" in result.err
    assert [each.body["gpu"]["count"] for each in rig.writes] == [1, 1]


def test_the_second_gpu_is_taken_when_the_first_is_out_of_stock(rig):
    rig.settings.out_of_stock = {"NVIDIA L40S"}
    rig.deploy(pod(gpu=["L40S", "A40"]))
    assert rig.one("pod")["gpu"]["id"] == "NVIDIA A40"


def test_one_way_steps_do_not_run_when_a_reversible_one_fails(rig):
    rig.env(TOKEN="token-one")
    secret = table("secret.token", value="${env.TOKEN}")
    rig.deploy(volume() + pod() + secret + pod("other", delete_first=True))
    before = rig.objects()
    rig.env(TOKEN="token-two")
    edited = volume(size=20) + pod(image="acme/box:2") + secret + pod("other", delete_first=True, gpu="L4")
    rig.write(edited + pod("late", image="acme/crash:1"))
    assert rig.run(*APPLY).code == 3
    assert rig.objects() == before
    assert [each.method for each in rig.writes] == ["POST", "DELETE"]


def test_a_rollback_lists_each_one_way_step_and_undoes_the_rest_of_it(rig):
    rig.env(TOKEN="token-one")
    rig.deploy(volume() + pod() + table("secret.token", value="${env.TOKEN}", description="old"))
    before = rig.objects()
    rig.env(TOKEN="token-two")
    rig.clock.sleep(5)
    edited = volume(size=20) + pod(image="acme/box:2") + table("secret.token", value="${env.TOKEN}", description="new")
    rig.write(edited + failing("volume.data", "pod.box", "secret.token"))
    result = rig.run(*APPLY, "--json")
    assert_truthful(rig, result, before)
    assert {left["address"]: left["message"] for left in result.events()[-1]["leftovers"]} == {
        "volume.data": "keeps its new size, which cannot be undone",
        "secret.token": "keeps its new value, which cannot be undone",
        "pod.box": "has its old settings back, but was restarted, which wiped its container disk",
    }
    assert (rig.one("secret")["description"], rig.one("pod")["image"]) == ("old", "acme/box:1")
    rig.write(edited)
    assert rig.changes().keys() == {"pod.box", "secret.token"}


def test_a_delete_first_that_nobody_can_confirm_stays_in_the_state(rig):
    rig.deploy(pod(delete_first=True))
    rig.write(pod(delete_first=True, gpu="L4"))
    rig.on("GET|DELETE", POD, gateway_error, times=None)
    result = rig.run(*APPLY)
    assert result.code == 4
    assert "may have been deleted" in result.err
    assert_all_tracked(rig)


def test_quota_is_freed_before_it_is_taken_and_given_back_in_reverse(rig):
    rig.deploy(endpoint("a", workers__max=2) + endpoint("b", workers__max=8))
    before, moved = rig.objects(), endpoint("a", workers__max=6) + endpoint("b", workers__max=4)
    rig.write(moved + failing("endpoint.a"))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, before)
    assert [each.body["workers"]["max"] for each in sent(rig, "PATCH")] == [4, 6, 2, 8]


def test_an_endpoint_that_was_scaled_to_zero_for_quota_is_scaled_back(rig):
    rig.deploy(endpoint("old", workers__max=8))
    before = rig.objects()
    rig.write(endpoint("new", workers__max=8) + failing("endpoint.new"))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, before)
    assert [each.body["workers"]["max"] for each in sent(rig, "PATCH")] == [0, 8]


def test_no_rollback_keeps_what_was_done_and_the_next_apply_goes_on(rig):
    rig.write(template() + endpoint(depends_on=["template.base"]))
    rig.on("POST", ENDPOINTS, refuse(400))
    result = rig.run(*APPLY, "--no-rollback")
    assert result.code == 4
    assert f"template.base ({rig.one('template')['id']}) was created." in result.err
    assert "rolled back" not in result.err
    rig.apply()
    assert [(each.method, each.path) for each in rig.writes] == [("POST", ENDPOINTS)]


def test_no_rollback_with_doubt_about_a_new_pods_lock_keeps_the_pod(rig):
    rig.write(pod(locked=True))
    rig.on("PATCH", POD, gateway_error, times=None)
    assert rig.run(*APPLY, "--no-rollback").code == 4
    id = rig.one("pod")["id"]
    rig.heal()
    rig.apply()
    assert (rig.one("pod")["id"], rig.one("pod")["locked"]) == (id, True)


def test_a_failed_clean_up_undoes_nothing_and_is_tried_again(rig):
    rig.deploy(endpoint())
    old = rig.one("endpoint")["id"]
    rig.write(endpoint(type="load-balancer"))
    rig.on("DELETE", ENDPOINT, refuse(400, "busy"))
    result = rig.run(*APPLY)
    assert (result.code, len(rig.all("endpoint"))) == (5, 2)
    assert f"Deployed, but the clean-up is not complete:\n  endpoint.api ({old}) is not deleted." in result.err
    rig.apply()
    assert [(each.method, each.path) for each in rig.writes] == [("DELETE", f"{ENDPOINTS}/{old}")]


def test_a_destroy_that_cannot_finish_exits_5_and_spares_what_the_rest_uses(rig):
    rig.deploy(volume(protect=False) + endpoint(volumes=["data"]) + template())
    rig.on("DELETE", ENDPOINT, refuse(403))
    result = rig.run("destroy", "--yes")
    assert result.code == 5
    assert "is not deleted, because endpoint.api still uses it" in result.err
    assert rig.all("template") == []
    assert "waiting" in rig.ok("destroy", "--yes").err  # For the volume to be five minutes old.
    assert rig.objects() == {}


def test_the_advice_after_a_partial_destroy_is_as_narrow_as_the_destroy(rig):
    rig.deploy(template("a") + template("b"))
    rig.on("DELETE", TEMPLATE, refuse(400))
    assert rig.run("destroy", "--yes", "--target", "template.a").err.endswith("rpctl destroy --target template.a\n")


@pytest.mark.parametrize(("status", "remedy"), [(401, "has expired"), (402, "Add credit"), (403, "permission")])
def test_a_refusal_at_the_door_has_its_own_remedy_and_never_means_gone(rig, status, remedy):
    rig.deploy(template())
    rig.write("")
    rig.on("GET|DELETE", TEMPLATE, refuse(status))
    result = rig.run(*APPLY)
    assert result.code == 5
    assert remedy in result.err
    assert_all_tracked(rig)


def test_a_bug_in_a_step_still_ends_in_a_rollback(rig):
    def crash(request, forward):
        forward()
        raise ZeroDivisionError("oops")

    rig.write(template() + pod(depends_on=["template.base"]))
    rig.on("POST", PODS, crash)
    with pytest.raises(AssertionError, match=r"(?s)unexpected ZeroDivisionError.*Changes rolled back"):
        rig.run(*APPLY)
    assert rig.objects() == {}


def test_no_secret_shows_anywhere_after_a_failure(rig):
    rig.env(TOKEN="MARKER-token-value")
    rig.write(table("secret.token", value="${env.TOKEN}") + pod(env__KEY="${env.TOKEN}", depends_on=["secret.token"]))
    rig.on("POST", PODS, lambda request, forward: refuse(400, request.content.decode())(request, forward))
    result = rig.run(*APPLY, "-v", "--json", "--no-rollback")
    assert result.code == 4
    assert "MARKER" not in result.text + rig.on_disk() + "".join(each.path for each in rig.requests)


def test_a_new_pod_is_removed_although_it_has_a_persistent_disk(rig):
    rig.write(pod(persistent_disk__size=20) + failing("pod.box"))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})
