"""What each kind of step records, says and leaves when it is undone."""

import pytest

from tests.apply.faults import gateway_error, kill_after_effect, lose_answer, meanwhile
from tests.apply.rig import KILLED, assert_all_tracked
from tests.apply.stacks import (
    APPLY,
    ENDPOINT,
    ENDPOINTS,
    IN_ORDER,
    POD,
    PODS,
    TEMPLATE,
    TEMPLATES,
    endpoint,
    failing,
    pod,
    rewriting,
    sent,
    table,
    template,
    volume,
)
from tests.support.stacks import rewriting as rewriting_answer
from tests.support.world import refuse

JSON = (*IN_ORDER, "--json")
CHECK = {"check__input__prompt": "hi"}


def left(result):
    return {each["address"]: each["message"] for each in result.events()[-1]["leftovers"]}


def told(result, action):
    return [
        (each["event"], each["address"], each.get("id")) for each in result.events() if each.get("action") == action
    ]


def failure(result):
    return result.events()[-1]["failures"][0]


def test_each_undo_is_reported_with_how_it_ended(rig):
    rig.deploy(template())
    rig.write(template(image="acme/base:2") + volume(depends_on=["template.base"]) + failing("volume.data"))
    result = rig.run(*JSON)
    assert told(result, "undo") == [
        ("started", "volume.data", None),
        ("failed", "volume.data", rig.one("volume")["id"]),
        ("started", "template.base", None),
        ("done", "template.base", rig.one("template")["id"]),
    ]
    assert left(result) == {"volume.data": "was created, and stays for the next apply: a rollback never deletes data"}


# Creating


def test_a_create_whose_answer_leaves_something_out_is_read_again(rig):
    rig.on("POST", TEMPLATES, rewriting_answer(lambda raw: raw.update(env={})))
    rig.deploy(template(env__A="1"))
    assert rig.one("template")["env"] == {"A": "1"}


def test_a_whole_answer_to_a_create_is_not_read_again(rig):
    rig.deploy(table("volume.data", size=10, data_center="EU-RO-1"))
    assert rig.requests[-1].method == "POST"


def test_what_did_not_stick_in_a_kept_create_shows_in_the_next_plan(rig):
    rig.write(template(env__A="1", env__B="1"))
    rig.on("POST", TEMPLATES, rewriting(lambda body: body | {"env": {}}))
    result = rig.run(*JSON, "--no-rollback")
    assert failure(result)["message"].endswith(": Runpod accepted it, but env.A, env.B did not stick")
    assert failure(result)["remedy"] == "Report this to Runpod."
    assert [field["path"] for field in rig.changes()["template.base"]["fields"]] == ["env.A", "env.B"]


def test_a_lock_that_a_new_pod_never_got_shows_in_the_next_plan(rig):
    rig.write(pod(locked=True))
    rig.on("PATCH", POD, refuse(400))
    assert rig.run(*APPLY, "--no-rollback").code == 4
    assert [field["path"] for field in rig.changes()["pod.box"]["fields"]] == ["locked"]


def test_a_replacement_carries_over_a_foreign_env_key_without_owning_it(rig):
    rig.deploy(pod())
    rig.edit_live("pod.box", env={"THEIRS": "1"})
    rig.deploy(pod(gpu="L4"))
    assert (rig.one("pod")["env"]["THEIRS"], "env.THEIRS" in rig.state()["resources"]["pod.box"]["fields"]) == (
        "1",
        False,
    )
    assert abs(rig.state()["resources"]["pod.box"]["created"] - rig.clock.now()) < 120


def test_the_undo_of_a_create_that_is_in_doubt_looks_for_it_once_more(rig):
    rig.write(template())
    rig.on("POST", TEMPLATES, meanwhile(lambda: rig.on("GET", TEMPLATES, refuse(403)), lose_answer))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})


def test_a_create_that_cannot_be_read_is_undone_all_the_same(rig):
    rig.write(template() + failing("template.base"))
    rig.on("GET", TEMPLATE, refuse(403), times=None)
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})


def test_what_a_kept_create_uses_is_kept_in_turn_but_not_its_template(rig):
    rig.env(TOKEN="token-one")
    text = table("secret.token", value="${env.TOKEN}") + endpoint(env__T="{{ RUNPOD_SECRET_app-token }}") + template()
    rig.write(text + pod(template="base", env__API="${endpoint.api.id}") + failing("pod.box"))
    rig.on("DELETE", POD, refuse(400, "busy"), times=None)
    assert left(rig.run(*JSON)) == {
        "pod.box": "was created, and undoing that failed: busy",
        "endpoint.api": "was created, and stays because pod.box may still use it",
        "secret.token": "was created, and stays because endpoint.api may still use it",
    }
    assert_all_tracked(rig)


# Other deploys


def another_deploy(rig, **body):
    """It happens just before the step that fails."""
    rig.on("POST", PODS, meanwhile(lambda: rig.console("PATCH", f"{ENDPOINTS}/{rig.one('endpoint')['id']}", body)))


def test_what_a_changed_object_needs_is_left_with_the_reason(rig):
    rig.write(template() + endpoint(depends_on=["template.base"]) + failing("endpoint.api"))
    another_deploy(rig, image="theirs:1", workers={"max": 5})
    assert left(rig.run(*JSON)) == {
        "endpoint.api": "is left alone: image, workers.max was changed by another deploy",
        "template.base": "was created, and is left so because another deploy has changed endpoint.api",
    }


@pytest.mark.parametrize("is_new", [False, True])
def test_a_change_to_an_ignored_field_does_not_stop_the_undo(rig, is_new):
    ignoring = {"ignore": ["workers.max"]}
    rig.deploy("" if is_new else endpoint(**ignoring))
    rig.write(endpoint(image="acme/api:2", **ignoring) + failing("endpoint.api"))
    another_deploy(rig, workers={"max": 5})
    assert rig.run(*APPLY).code == 3
    assert [(raw["image"], raw["workers"]["max"]) for raw in rig.all("endpoint")] == [("acme/api:1", 5)] * (not is_new)


def test_a_change_to_a_declared_env_key_that_was_not_sent_stops_the_undo(rig):
    rig.deploy(endpoint(env__A="1"))
    rig.write(endpoint(image="acme/api:2", env__A="1") + failing("endpoint.api"))
    another_deploy(rig, env={"A": "theirs"})
    assert left(rig.run(*JSON)) == {"endpoint.api": "is left alone: env.A was changed by another deploy"}


def test_an_update_in_doubt_is_left_if_the_field_holds_a_third_value(rig):
    rig.deploy(endpoint())
    rig.write(endpoint(image="acme/api:2"))
    rig.on("PATCH", ENDPOINT, meanwhile(lambda: rig.edit_live("endpoint.api", image="theirs:1"), gateway_error))
    assert left(rig.run(*JSON)) == {
        "endpoint.api": "is left alone: image was changed by another deploy, or by a write that got no answer"
    }
    assert rig.one("endpoint")["image"] == "theirs:1"


# Updating


def test_a_rename_to_a_name_that_is_about_to_be_free_gets_a_suffix(rig):
    rig.deploy(endpoint("a", name="one") + endpoint("b", name="two"))
    rig.deploy(endpoint("a", name="two"))
    assert [each.body["name"].partition("--")[:2] for each in sent(rig, "PATCH")] == [("two", "--")]


def test_a_killed_update_is_recognised_and_its_check_still_runs(rig):
    rig.deploy(template() + endpoint(**CHECK))
    rig.write(template() + endpoint(image="acme/broken:2", depends_on=["template.base"], **CHECK))
    rig.at_write(0, kill_after_effect)
    assert rig.run(*APPLY) is KILLED
    result = rig.run(*JSON)
    assert (result.code, rig.writes) == (3, [])
    assert failure(result)["message"].startswith("Couldn't verify endpoint.api: its check failed: ")
    assert failure(result)["remedy"] == (
        "An earlier run deployed this release, so it stays live. `rpctl rollback` goes back to the one before."
    )


def test_an_update_that_was_kept_after_its_check_failed_is_checked_again(rig):
    rig.deploy(endpoint(**CHECK))
    rig.write(endpoint(image="acme/broken:2", **CHECK))
    result = rig.run(*JSON, "--no-rollback")
    assert "earlier run" not in failure(result)["remedy"]
    assert "No module named" in "".join(failure(result)["logs"])
    assert ("waiting", "endpoint.api", rig.one("endpoint")["id"]) in told(result, "verify")
    assert rig.run(*APPLY).code == 3
    rig.apply("--skip-checks")


def test_a_check_waits_while_nothing_runs(rig):
    assert "endpoint.api: Nothing is running, so its check waits for a later apply.\n" in (
        rig.deploy(endpoint(workers__max=0, **CHECK)).err
    )
    assert rig.state()["resources"]["endpoint.api"]["unverified"] is True


def test_a_link_that_a_delete_first_clears_is_set_again(rig):
    def stack(name):
        return table("registry.hub", name=name, username="a", password="${env.PASSWORD}", delete_first=True) + (
            endpoint(registry="hub")
        )

    rig.env(PASSWORD="password-one")
    rig.deploy(stack("one"))
    rig.deploy(
        stack("two"),
    )
    assert rig.one("endpoint")["registry"] == rig.one("registry")["id"]


def test_a_killed_run_leaves_a_trace_of_scaling_an_endpoint_to_zero(rig):
    rig.deploy(endpoint("old", workers__max=8))
    rig.write(endpoint("new", workers__max=8))
    rig.at_write(0, kill_after_effect)
    assert rig.run(*IN_ORDER) is KILLED
    assert ("update", "endpoint.old") in [(each["action"], each["address"]) for each in rig.unfinished()]
    rig.deploy(endpoint("old", workers__max=8))
    assert rig.one("endpoint")["workers"]["max"] == 8


@pytest.mark.parametrize(
    ("word", "is_start_refused", "message"),
    [
        ("unpullable", False, "has its old settings back, but was restarted, which wiped its container disk"),
        ("unpullable", True, "has its old settings back, but is stopped; to start it, set `running = true` and apply"),
    ],
)
def test_a_pod_that_a_failed_release_stopped_is_started_again(rig, word, is_start_refused, message):
    rig.deploy(pod())
    rig.write(pod(image=f"acme/{word}:2"))
    rig.on("POST", POD + "/.+", refuse(400), times=None if is_start_refused else 0)
    result = rig.run(*JSON)
    assert left(result) == {"pod.box": message}
    assert failure(result)["message"].startswith("Couldn't start pod.box: ")
    assert (rig.one("pod")["image"], rig.one("pod")["status"] == "RUNNING") == ("acme/box:1", not is_start_refused)


@pytest.mark.slow
def test_a_pod_that_stays_in_error_after_an_undo_is_named_with_the_remedy(rig):
    def stay_in_error():
        rig.on(".*", POD + "(/action)?", rewriting_answer(lambda raw: raw.update(status="ERROR")), times=None)

    rig.deploy(pod())
    rig.write(pod(image="acme/box:2") + failing("pod.box"))
    rig.on("POST", PODS, meanwhile(stay_in_error))
    assert left(rig.run(*JSON)) == {
        "pod.box": "has its old settings back, but is in ERROR; `rpctl restart pod.box` starts it again"
    }


def test_a_pod_that_was_stopped_stays_so_after_an_undo(rig):
    rig.deploy(pod(running=False))
    rig.write(pod(running=False, image="acme/box:2") + failing("pod.box"))
    rig.run(*APPLY)
    assert (rig.one("pod")["image"], rig.one("pod")["status"]) == ("acme/box:1", "EXITED")


# Deleting first


@pytest.mark.parametrize("has_happened", [False, True])
def test_a_delete_first_in_doubt_is_settled_by_reading_the_object(rig, has_happened):
    rig.deploy(pod(delete_first=True))
    rig.write(pod(delete_first=True, gpu="L4"))
    rig.on("DELETE", POD, lose_answer if has_happened else gateway_error)
    rig.on("DELETE", POD, meanwhile(lambda: rig.on("GET", POD, refuse(403)), refuse(402)))
    result = rig.run(*JSON)
    assert left(result) == ({"pod.box": "was deleted first, which cannot be undone"} if has_happened else {})
    assert_all_tracked(rig)


@pytest.mark.parametrize("options", [(), ("--no-rollback",)])
def test_what_was_deleted_first_leaves_the_state_when_its_replacement_fails(rig, options):
    rig.deploy(pod(delete_first=True))
    old = rig.one("pod")["id"]
    rig.write(pod(delete_first=True, gpu="L4"))
    rig.on("POST", PODS, refuse(402))
    result = rig.run(*JSON, *options)
    assert (result.code, rig.tracked(), told(result, "delete")[-1]) == (4, set(), ("done", "pod.box", old))


def test_a_delete_first_says_when_it_waits_for_runpod(rig):
    rig.deploy(volume(protect=False, delete_first=True))
    old = rig.one("volume")["id"]
    rig.write(volume(protect=False, delete_first=True, data_center="EU-CZ-1"))
    assert ("waiting", "volume.data", old) in told(rig.ok(*JSON), "delete")


# What cannot be told, and what cannot be undone


def test_a_create_that_is_never_found_is_said_to_be_in_doubt(rig):
    rig.write(template())
    rig.on("POST", TEMPLATES, gateway_error, times=None)
    assert left(rig.run(*JSON)) == {"template.base": "may have been created: Runpod gave no clear answer"}


def test_the_undo_of_a_create_waits_until_the_object_shows_and_no_longer_than_it_can_lag(rig):
    rig.write(template() + failing("template.base"))
    rig.on("GET", TEMPLATE, refuse(404), times=None)
    started = rig.clock.ahead
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})
    assert 0 < rig.clock.ahead - started < 12
    rig.on("POST", PODS, meanwhile(lambda: rig.clock.sleep(60)))
    started = rig.clock.ahead
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})
    assert rig.clock.ahead - started < 62


def test_a_new_template_is_deleted_although_a_pod_that_copied_it_stays(rig):
    rig.write(template() + pod(template="base", env__FROM="${template.base.id}") + failing("pod.box"))
    rig.on("DELETE", POD, refuse(400), times=None)
    assert left(rig.run(*JSON)).keys() == {"pod.box"}


def test_only_the_fields_that_cannot_be_undone_stay_in_the_state(rig):
    rig.env(PASSWORD="password-one")
    registry = table("registry.hub", username="one", password="${env.PASSWORD}")
    rig.deploy(volume(name="old") + registry)
    rig.env(PASSWORD="password-two")
    edited = volume(name="new", size=20) + registry.replace("one", "two")
    rig.write(edited + failing("volume.data", "registry.hub"))
    assert left(rig.run(*JSON)) == {
        "volume.data": "keeps its new size, which cannot be undone",
        "registry.hub": "keeps its new username, password, which cannot be undone",
    }
    rig.write(edited)
    (change,) = rig.changes().values()
    assert [(field["path"], field["cause"]) for field in change["fields"]] == [("name", "edit")]


def test_a_size_that_did_not_stick_leaves_nothing_to_report(rig):
    rig.deploy(volume())
    rig.write(volume(size=20))
    rig.on("PATCH", "/v2/network-volumes/.+", rewriting(lambda body: {"size": 10}))
    assert rig.run(*APPLY).code == 3


@pytest.mark.parametrize("edit", [{"image": "acme/box:2"}, {"env__NEW": "1"}, {"global_networking": True}])
def test_an_update_that_never_shows_is_ruled_out_only_if_it_would_have_shown(rig, edit):
    rig.deploy(pod())
    rig.write(pod(**edit))
    rig.on("PATCH", POD, gateway_error, times=None)
    in_doubt = {"pod.box": "may have been updated (global_networking): Runpod gave no clear answer"}
    assert left(rig.run(*JSON)) == (in_doubt if "global_networking" in edit else {})
    assert bool(rig.unfinished()) == ("global_networking" in edit)


def test_an_endpoint_that_is_left_scaled_to_zero_is_named(rig):
    rig.deploy(endpoint("old", workers__max=8))
    rig.write(endpoint("new", workers__max=8))
    rig.on("POST", ENDPOINTS, refuse(402))
    assert left(rig.run(*JSON, "--no-rollback"))["endpoint.old"].startswith("was updated (workers.")


def test_a_disk_that_comes_back_rounded_after_a_repair_is_drift_only_once(rig):
    rig.deploy(template(disk=15))
    rig.edit_live("template.base", disk=20)
    rig.apply()
    rig.edit_live("template.base", disk=20)
    assert rig.changes() == {}
    rig.edit_live("template.base", disk=16)
    assert list(rig.changes()) == ["template.base"]


def test_an_edit_of_the_disk_does_not_excuse_later_drift_to_its_old_size(rig):
    rig.deploy(template(disk=20))
    rig.deploy(template(disk=15))
    rig.edit_live("template.base", disk=20)
    assert list(rig.changes()) == ["template.base"]
