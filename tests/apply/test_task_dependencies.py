"""Tasks that an apply runs because something depends on them."""

import signal
import sys
import threading

import pytest

import runpod_iac
from runpod_iac._apply import turns
from tests.apply.faults import kill_after_effect, lose_answer, meanwhile, send_signal
from tests.apply.processes import finish
from tests.apply.rig import KILLED, assert_all_tracked
from tests.apply.stacks import APPLY, IN_ORDER, POD, PODS, endpoint, failing, pod, sent, table, volume
from tests.apply.test_canaries import SECRET, USES_SECRET, guarded, story
from tests.code.shipping.helpers import Gateway, running, without_uv, write_code
from tests.commands.dev.test_dev import interrupt_once_watching
from tests.deploy.test_older_checkout import clone  # noqa: F401
from tests.support.git import on_disk  # noqa: F401
from tests.support.world import refuse

LOGS = POD + "/logs"
MOUNTED = {"volumes__data": "/data"}
NEEDS_INDEX = {"depends_on": ["task.index"]}


def task(key="index", **fields):
    return table(f"task.{key}", **{"image": "acme/job:1", "gpu": "A40", "script": "build v1"} | fields)


def capped(dollars):
    return f'[stack]\nname = "app"\nmax_hourly_cost = {dollars}\n\n'


STACK = volume() + task(**MOUNTED) + endpoint(volumes=["data"], **NEEDS_INDEX)


def ran(rig):
    """The key of each task for which the last command ordered a pod."""
    names = (each.body["name"] for each in sent(rig, "POST") if each.path == PODS)
    return [name.removeprefix("app-").partition("--")[0] for name in names]


def actions(rig, *arguments):
    return {address: change["action"] for address, change in rig.changes(*arguments).items()}


def most_at_once(rig):
    count, most = 0, 0
    for each in (each for each in rig.writes if each.path.startswith(PODS)):
        count += 1 if each.method == "POST" else -1
        most = max(most, count)
    return most


# When it runs


def test_it_runs_once_after_its_links_and_before_the_release_and_leaves_no_pod(rig):
    result = rig.deploy(STACK + task("manual"))
    assert story(rig) == ["POST network-volumes", "POST pods", "DELETE pods", "POST serverless"]
    assert sent(rig, "POST")[1].body["mounts"]["network"] == [{"volumeId": rig.one("volume")["id"], "path": "/data"}]
    assert "Applied: 2 created, 1 run." in result.out
    assert_all_tracked(rig)
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply()
    assert ran(rig) == []


def test_the_plan_shows_it_with_its_cost_and_says_that_its_writes_stay(rig):
    rig.write(STACK)
    stays = "what it writes on volume.data stays, even if the apply rolls back"
    for flags in ((), ("--markdown",)):
        text = rig.ok("plan", *flags).out
        assert "* run task.index" in text and "/hr while it runs" in text and stays in text and "build v1" in text
    plan = rig.ok("plan", "--json").json()
    (change,) = (each for each in plan["changes"] if each["action"] == "run")
    assert stays in change["reasons"] and change["cost"]["hourly_max"]["after"] > 0
    rig.write(volume() + endpoint(volumes=["data"]))
    assert plan["cost"] == rig.ok("plan", "--json").json()["cost"]


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("old", "new", "paths"),
    [
        ("build v1", "build v2", ["script"]),
        ("acme/job:1", "acme/job:2", ["image"]),
        ('script = "build v1"', 'script = "build v1"\nenv.A = "1"', ["env.A"]),
        ('"/data"', '"/other"', ["volumes"]),
        ('script = "build v1"', 'script = "build v1"\ntimeout = "2h"\nname = "other"', []),
        ("size = 10", "size = 20", []),
    ],
)
def test_it_runs_again_only_for_a_new_setting(rig, old, new, paths):
    rig.deploy(STACK)
    rig.edit(old, new)
    assert [each["path"] for each in rig.changes().get("task.index", {"fields": []})["fields"]] == paths
    rig.apply()
    assert ran(rig) == ["index"] * bool(paths)
    assert not any(each.path.startswith("/v2/serverless") for each in rig.writes)


def test_a_new_volume_runs_it_again(rig):
    rig.settings.volume_min_age = 0
    rig.deploy(volume() + task(**MOUNTED) + endpoint(**NEEDS_INDEX))
    rig.clock.sleep(600)
    rig.console("DELETE", f"/v2/network-volumes/{rig.one('volume')['id']}")
    rig.apply()
    assert ran(rig) == ["index"]


def test_new_code_runs_it_again_and_a_saved_plan_carries_the_code(rig):
    without_uv(rig)
    write_code(rig, 1)
    rig.deploy(table("task.index", code="src", command="python main.py", gpu="A40") + endpoint(**NEEDS_INDEX))
    write_code(rig, 2)
    rig.ok("plan", "--out", "plan.json")
    write_code(rig, 3)
    rig.ok("apply", "plan.json")
    assert running(sent(rig, "POST")[0].body) == 2
    assert actions(rig) == {"task.index": "run"}


def test_large_code_is_uploaded_to_its_new_volume_first(rig):
    without_uv(rig)
    gateway = Gateway(rig)
    write_code(rig, 5, large=True)
    code = table("task.index", code="src", command="python main.py", gpu="A40", code_volume="data", **MOUNTED)
    rig.deploy(volume() + code + guarded(**NEEDS_INDEX))
    assert running(sent(rig, "POST")[1].body, gateway.files) == 5


def test_it_can_be_removed_together_with_what_only_it_used(rig):
    rig.env(TOKEN="a long enough value")
    rig.deploy(SECRET + task(**USES_SECRET) + endpoint(**NEEDS_INDEX))
    rig.deploy(endpoint())
    assert story(rig) == ["DELETE secrets"] and not rig.state().get("completed")


def test_a_missing_variable_never_drops_the_dependency(rig):
    rig.write("[vars]\nshards = { required = true }\n" + task(for_each="${var.shards}") + endpoint(**NEEDS_INDEX))
    assert "shards" in rig.refused("plan")
    assert "task.index[a]" in actions(rig, "--var", 'shards=["a"]')


@pytest.mark.slow
def test_an_old_checkout_does_not_run_the_old_script(clone):  # noqa: F811
    ada = clone("ada").commit(task() + endpoint(**NEEDS_INDEX)).push()
    ada.apply()
    bob = clone("bob")
    ada.commit(task(script="build v2") + endpoint(**NEEDS_INDEX)).push().apply()
    assert "task.index (script)" in bob.refused()
    bob.git("pull", "origin", "main")
    assert "No changes" in bob.apply().out


def test_its_secrets_are_required_and_never_stored_and_an_unset_fallback_changes_nothing(rig):
    rig.write(task(env__KEY="${env.KEY}", env__MORE="${env.MORE:-}") + task("manual", env__B="${env.B}") + endpoint())
    rig.apply()
    rig.edit("[endpoint.api]", '[endpoint.api]\ndepends_on = ["task.index"]')
    assert "KEY" in (error := rig.refused("plan")) and "task.manual" not in error
    rig.env(KEY="hunter2-hunter2", MORE="optional-value")
    assert "hunter2" not in rig.apply().text + rig.on_disk()
    rig.env(MORE=None)
    assert actions(rig) == {}
    rig.env(KEY="another-password")
    rig.ok("plan", "--out", "plan.json")
    rig.env(KEY="a-third-password")
    assert "has changed since the plan was made" in rig.refused("apply", "plan.json")


@pytest.mark.parametrize("command", [APPLY, ("run", "task.index")])
def test_its_pod_is_told_which_variables_to_mask_in_the_log_on_its_volume(rig, command):
    rig.env(LOGIN="MARKERlongsecret")
    rig.deploy(volume())
    rig.write(volume() + task(env__A="${env.LOGIN}", env__B="plain", **MOUNTED) + endpoint(**NEEDS_INDEX))
    rig.ok(*command)
    script = sent(rig, "POST")[0].body["env"]["RPCTL_TASK_SCRIPT"]
    assert "${A}" in script and "${B}" not in script


def test_a_variable_that_was_given_does_not_fall_back_silently(rig):
    rig.deploy('[vars]\nshard = "a"\n' + task(env__SHARD="${var.shard}") + endpoint(**NEEDS_INDEX), "--var", "shard=b")
    assert "would change task.index" in rig.refused("plan")


def test_a_chain_runs_in_order_and_the_release_waits_even_through_a_task_that_is_done(rig):
    rig.deploy(task("fetch", script="fetch v1") + task(depends_on=["task.fetch"]) + endpoint(**NEEDS_INDEX))
    assert ran(rig) == ["fetch", "index"] and most_at_once(rig) == 1
    rig.edit("fetch v1", "fetch v2")
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply()
    assert story(rig) == ["POST pods", "DELETE pods", "PATCH serverless"] and ran(rig) == ["fetch"]


def test_it_can_use_one_endpoint_and_come_before_another(rig):
    rig.deploy(endpoint("embed") + task(env__URL="${endpoint.embed.url}") + endpoint(**NEEDS_INDEX))
    assert story(rig) == ["POST serverless", "POST pods", "DELETE pods", "POST serverless"]
    assert rig.live("endpoint.embed")["id"] in sent(rig, "POST")[1].body["env"]["URL"]


def test_a_cycle_and_a_reference_to_a_task_are_refused(rig):
    rig.write(task(env__URL="${endpoint.api.url}") + endpoint(**NEEDS_INDEX))
    assert "cycle" in rig.refused("validate")
    rig.write(task() + endpoint(env__ID="${task.index.id}"))
    assert "name it in `depends_on`" in rig.refused("validate")


def test_modules_and_for_each_and_no_more_pods_at_once_than_the_quota_of_requests_allows(rig):
    rig.patch.setattr(turns, "MAX_PODS", 2)
    rig.write(task("own") + task("unused") + endpoint(depends_on=["task.own"]), "m/module.toml")
    shards = task(for_each=["a", "b", "c"], script="build ${each.key}")
    rig.deploy(shards + table("module.m", source="./m", **NEEDS_INDEX))
    assert len(ran(rig)) == 4 and most_at_once(rig) <= 2 and "own" in ran(rig)[-1]
    rig.edit('"c"]', '"c", "d"]')
    assert actions(rig) == {"task.index[d]": "run"}


def test_each_stage_runs_its_own_and_dev_runs_it_too(rig):
    rig.deploy(task() + endpoint(**NEEDS_INDEX) + '[stage.default]\n[stage.prod]\n[stage."dev-*"]\n')
    assert actions(rig, "--stage", "prod")["task.index"] == "run"
    interrupt_once_watching(rig)
    rig.ok("dev", "--yes")
    assert len(ran(rig)) == 1 and rig.all("pod") == [] and len(rig.all("endpoint")) == 1


def test_target_takes_the_tasks_of_what_it_names_and_exclude_takes_their_dependents(rig):
    rig.write(STACK + endpoint("other") + task("manual"))
    assert actions(rig, "--target", "endpoint.api").keys() == {"volume.data", "task.index", "endpoint.api"}
    assert actions(rig, "--target", "endpoint.other").keys() == {"endpoint.other"}
    assert actions(rig, "--exclude", "task.index").keys() == {"volume.data", "endpoint.other"}
    assert "rpctl run task.manual" in rig.refused("plan", "--target", "task.manual")
    rig.apply("--target", "task.index")
    rig.apply("--target", "endpoint.other")
    assert actions(rig) == {"endpoint.api": "create"}


def test_a_rename_runs_nothing_with_or_without_state_mv(rig):
    rig.deploy(STACK)
    rig.edit("task.index", "task.build")
    assert actions(rig) == {}
    assert rig.ok("state", "mv", "task.index", "task.build").out == "Moved task.index to task.build.\n"
    rig.edit("build v1", "build v2")
    assert [each["path"] for each in rig.changes()["task.build"]["fields"]] == ["script"]


@pytest.mark.slow
def test_run_always_runs_it_alone_and_the_apply_takes_no_notice(rig):
    rig.write(volume() + task("fetch", **MOUNTED) + task(depends_on=["task.fetch"]) + endpoint(**NEEDS_INDEX))
    rig.ok("run", "task.index")
    assert ran(rig) == ["index"] and actions(rig)["task.index"] == "run"
    rig.apply()
    rig.ok("run", "task.index")
    assert ran(rig) == ["index"] and actions(rig) == {}


def test_an_apply_leaves_the_pod_of_a_run_alone(rig):
    rig.write(task(script="sleep 9999") + endpoint(**NEEDS_INDEX))
    rig.on("POST", PODS, kill_after_effect)
    assert rig.run("run", "task.index") is KILLED
    id = rig.one("pod")["id"]
    rig.edit("sleep 9999", "build")
    assert "runs beside this one" in rig.apply().out
    assert rig.one("pod")["id"] == id


def test_rollback_runs_no_task_and_destroy_forgets_it(rig):
    rig.deploy(task() + endpoint(**NEEDS_INDEX))
    rig.edit("build v1", "build v2")
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply()
    assert "task.index: A rollback runs no task" in rig.ok("rollback", "--yes").out
    assert story(rig) == ["PATCH serverless"] and actions(rig) == {"endpoint.api": "update"}
    rig.ok("destroy", "--yes", "--target", "task.index")
    assert rig.writes == []
    rig.ok("destroy", "--yes")
    assert ran(rig) == [] and actions(rig)["task.index"] == "run"


def test_a_bare_rollback_after_an_apply_that_only_ran_it_takes_back_no_older_release(rig):
    rig.deploy(task() + endpoint(**NEEDS_INDEX))
    for old, new in (("acme/api:1", "acme/api:2"), ("build v1", "build v2")):
        rig.edit(old, new)
        rig.apply()
    assert "A rollback runs no task" in rig.ok("rollback", "--yes").out and rig.writes == []


def test_status_reads_the_account_once_however_many_tasks_an_apply_left_unfinished(rig):
    rig.write(task("a") + task("b") + task("c") + endpoint(depends_on=["task.a", "task.b", "task.c"]))
    rig.at_write(0, kill_after_effect)
    assert rig.run(*IN_ORDER) == KILLED
    result = rig.ok("status")
    assert result.err.count("did not finish") == 1 and rig.all("pod")[0]["id"] in result.out


def test_the_other_commands_understand_it(rig):
    rig.deploy(volume() + task(**MOUNTED) + endpoint(**NEEDS_INDEX))
    graph = rig.ok("graph", "endpoint.api").out
    assert graph.count("-->") == 2 and "task.index" in graph and "volume.data" in graph
    rig.ok("status")
    assert "1 run" in rig.ok("history").out and rig.ok("history", "1")
    rig.edit_live("endpoint.api", image="acme/api:9")
    rig.ok("pull", "--yes")
    assert actions(rig) == {} and "acme/api:9" in (rig.folder / "stack.toml").read_text()


def test_from_python(rig):
    rig.write(STACK)
    events = []
    runpod_iac.apply(runpod_iac.plan(runpod_iac.load()), on_event=events.append)
    assert [each.action for each in events if (each.address, each.type) == ("task.index", "done")] == [
        "delete-pod",
        "run",
    ]
    rig.edit("build v1", "exit 7")
    with pytest.raises(runpod_iac.ApplyError) as raised:
        runpod_iac.apply(runpod_iac.plan(runpod_iac.load()))
    assert raised.value.outcome.failures[0].logs[-1] == "task finished"


# Canaries


def test_it_comes_before_the_canary_and_after_its_volume_has_grown(rig):
    rig.deploy(volume() + task(**MOUNTED) + guarded(volumes=["data"], **NEEDS_INDEX))
    for old, new in (("size = 10", "size = 20"), ("build v1", "build v2"), ("acme/api:1", "acme/api:2")):
        rig.edit(old, new)
    rig.apply()
    assert story(rig) == [
        *("PATCH network-volumes", "POST pods", "DELETE pods"),
        *("canary", "DELETE serverless", "PATCH serverless"),
    ]


def test_it_never_runs_against_something_that_waits_for_the_canary(rig):
    rig.deploy(endpoint("embed") + task(depends_on=["endpoint.embed"]) + guarded(**NEEDS_INDEX))
    rig.edit("build v1", "build v2")
    rig.edit("acme/api:1", "acme/api:2")
    assert "rpctl apply --target endpoint.embed" in rig.refused()
    rig.apply("--target", "endpoint.embed")
    rig.apply()
    assert ran(rig) == ["index"]


# Cost


def test_under_a_cap_no_canary_runs_beside_a_task(rig):
    rig.deploy(capped(100) + task() + endpoint("plain", **NEEDS_INDEX) + guarded())
    rig.edit("build v1", "sleep 5")
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply()
    assert {tuple(story(rig)[at : at + 2]) for at in (0, 2)} == {
        ("POST pods", "DELETE pods"),
        ("canary", "DELETE serverless"),
    }


def test_the_cap_counts_it_beside_what_runs_but_not_beside_what_waits_for_it(rig):
    rig.write(task() + endpoint(**NEEDS_INDEX))
    changes = rig.changes()
    own, served = (changes[at]["cost"]["hourly_max"]["after"] for at in ("task.index", "endpoint.api"))
    rig.deploy(capped(max(own, served)) + task() + endpoint(**NEEDS_INDEX))
    rig.edit("build v1", "build v2")
    assert f"with task.index at ${own:.2f}, the stack could cost ${own + served:.2f}" in rig.refused()


def test_tasks_take_turns_under_the_cap_and_the_advice_gets_one_through(rig):
    tasks = task(for_each=["a", "b"], gpu_count=2)
    rig.write(tasks + pod(**NEEDS_INDEX))
    cap = capped(rig.changes()["task.index[a]"]["cost"]["hourly_max"]["after"])
    rig.write(cap + tasks + pod(**NEEDS_INDEX) + pod("other"))
    assert "rpctl apply --target 'task.index[a]'" in rig.refused()
    rig.apply("--target", "task.index")
    assert len(ran(rig)) == 2 and most_at_once(rig) == 1
    rig.apply()


@pytest.mark.slow
def test_a_long_task_keeps_far_below_the_quota_of_requests(rig):
    rig.write(task(script="sleep 120") + endpoint(**NEEDS_INDEX))
    rig.ok(*APPLY)
    assert sum(each.path.startswith(PODS) for each in rig.requests) / 2 * turns.MAX_PODS < 180 / 2


# Failures


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"script": "exit 7"}, "its command exited with 7"), ({"script": "sleep 99", "timeout": "5s"}, "timed out")],
)
def test_a_failure_rolls_back_with_its_log_and_the_old_script_runs_again(rig, fields, message):
    rig.deploy(task() + endpoint(**NEEDS_INDEX))
    before = rig.objects()
    rig.write(endpoint("new") + task(depends_on=["endpoint.new"], **fields) + endpoint(image="a/b:2", **NEEDS_INDEX))
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, before)
    assert message in result.err and "Last log lines of task.index" in result.err and "| task started" in result.err
    # The failed run may have overwritten half of what the old one wrote.
    rig.write(task() + endpoint(**NEEDS_INDEX))
    assert actions(rig) == {"task.index": "run"}


@pytest.mark.slow
def test_a_pod_that_was_never_made_has_overwritten_nothing(rig):
    rig.deploy(task() + endpoint(**NEEDS_INDEX))
    rig.edit("build v1", "build v2")
    rig.on("POST", PODS, refuse(400, "no instances available"), times=None)
    assert rig.run(*APPLY).code == 3
    rig.edit("build v2", "build v1")
    assert actions(rig) == {}


def test_a_rollback_remembers_a_success_unless_it_takes_back_what_the_task_worked_on(rig):
    rig.write(task() + pod("db") + task("seed", depends_on=["pod.db"]) + failing("task.index", "task.seed"))
    assert rig.run(*APPLY).code == 3
    assert actions(rig) == {"pod.db": "create", "task.seed": "run", "pod.bad": "create"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_a_signal_while_it_runs_removes_its_pod(rig, name):
    rig.write(task(script="sleep 9999") + endpoint(**NEEDS_INDEX))
    rig.on("GET", LOGS, meanwhile(lambda: send_signal(rig, getattr(signal, name))))
    assert (rig.run(*APPLY).code, rig.objects()) == (3, {})


def test_a_lost_answer_makes_no_second_pod(rig):
    rig.on("POST", PODS, lose_answer)
    rig.deploy(task() + endpoint(**NEEDS_INDEX))
    assert ran(rig) == ["index"] and rig.all("pod") == []


def test_a_pod_that_cannot_be_deleted_is_named_with_its_cost_and_no_second_one_runs_beside_it(rig):
    rig.write(task(script="sleep 9999", timeout="5s", image="acme/bare:1") + endpoint(**NEEDS_INDEX))
    rig.on("DELETE", POD, refuse(400), times=None)
    outcome = rig.run(*APPLY, "--json").events()[-1]
    (left,) = outcome["leftovers"]
    assert (outcome["exit_code"], left["id"]) == (4, rig.one("pod")["id"]) and left["hourly_cost"] > 0
    rig.edit("sleep 9999", "build")
    assert "is still running it" in rig.run(*APPLY).err and ran(rig) == []
    rig.heal()
    rig.apply()
    assert_all_tracked(rig)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_after_a_real_kill_the_pod_is_named_and_the_next_apply_removes_it_first(rig, processes):
    rig.write(volume() + task(script="sleep 99999", **MOUNTED) + endpoint(**NEEDS_INDEX))
    watching = threading.Event()
    rig.on("GET", LOGS, meanwhile(watching.set))
    process = processes.start(*APPLY)
    assert watching.wait(120)
    process.send_signal(signal.SIGKILL)
    assert finish(process).code == -signal.SIGKILL
    id = rig.one("pod")["id"]
    assert id in rig.ok("status").text and id in rig.ok("plan").out
    rig.ok("logs", "task.index")
    rig.edit("sleep 99999", "build")
    rig.apply()
    assert story(rig) == ["DELETE pods", "POST pods", "DELETE pods", "POST serverless"]
    assert rig.all("pod") == [] and not rig.state().get("tasks")
    assert_all_tracked(rig)
