"""Canaries: when there is one, what it is a copy of, what waits for it, and that it always goes."""

import json
import re
import signal
import sys

import httpx
import pytest

from runpod_iac._kinds.field_types.names import canary_name, is_canary_name
from tests.apply.faults import gateway_error, kill_before_effect, lose_answer, meanwhile
from tests.apply.processes import finish, read_until
from tests.apply.rig import KILLED, assert_all_tracked, assert_truthful
from tests.apply.stacks import APPLY, ENDPOINT, ENDPOINTS, IN_ORDER, endpoint, pod, sent, table, template, volume
from tests.support.world import API_KEY, ORIGIN, refuse

JOBS = "/jobs/[^/]+/run"
SECRET = table("secret.token", value="${env.TOKEN}")
USES_SECRET = {"env__TOKEN": "${secret.token.ref}"}


def guarded(key="api", **fields):
    return endpoint(key, **{"canary": True, "check__input__say": "hello"} | fields)


def canaries(rig):
    return [each for each in rig.all("endpoint") if is_canary_name(each["name"])]


def tried(rig):
    return [each.body for each in sent(rig, "POST") if is_canary_name(each.body.get("name", ""))]


def story(rig):
    """The writes of the last command, as `METHOD collection`, with `canary` for the create of one."""
    bodies = tried(rig)
    return [
        "canary"
        if each.body in bodies
        else f"{each.method} {each.path.removeprefix('/v2/account').strip('/v2').split('/')[0]}"
        for each in rig.writes
    ]


def release(rig, stack, tag="2"):
    rig.deploy(stack)
    rig.edit("acme/api:1", f"acme/api:{tag}")


def killed_in_its_check(rig, stack=None):
    release(rig, stack or guarded())
    rig.on("POST", JOBS, kill_before_effect)
    assert rig.run(*APPLY) is KILLED
    (canary,) = canaries(rig)
    return canary


# What it is


def test_a_good_release_is_tried_and_the_canary_deleted_before_anything_is_written(rig):
    release(rig, guarded() + endpoint("other"))
    result = rig.apply()
    assert story(rig) == ["canary", "DELETE serverless", "PATCH serverless", "PATCH serverless"]
    assert "canary passed" in result.err and "Applied: 2 updated." in result.out
    assert {each["image"] for each in rig.all("endpoint")} == {"acme/api:2"}
    assert_all_tracked(rig)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("flags", [(), ("--no-rollback",)])
@pytest.mark.parametrize("tag", ["broken", "crash", "missing"])
def test_a_bad_release_touches_nothing_else(rig, tag, flags):
    rig.env(TOKEN="the first value")
    stack = (
        guarded() + endpoint("other") + endpoint("scaled", image="x:1", workers__max=2) + SECRET + pod() + template()
    )
    release(rig, stack, tag)
    for old, new in (("max = 2", "max = 1"), ("box:1", "box:2"), ("base:1", "base:2")):
        rig.edit(old, new)
    rig.edit("[stack]", volume() + pod("new") + "[stack]")
    rig.env(TOKEN="the second value")
    before, state = rig.objects(), rig.state()
    result = rig.run(*APPLY, "--json", *flags)
    assert result.code == 3 and "its canary" in result.err
    assert story(rig) == ["canary", *([] if tag == "missing" else ["DELETE serverless"])]
    assert rig.objects() == before and rig.state()["resources"] == state["resources"]
    assert_all_tracked(rig)
    if tag == "broken":
        assert "Traceback" in result.err and "Nothing that serves was changed." in result.err


@pytest.mark.parametrize(
    "fields",
    [
        {"volumes": ["data"], "script": "run it", "cuda": ">=12.4", "gpu_count": 2, "disk": 30, "job_timeout": "77s"},
        {"type": "load-balancer", "check__input__say": None, "check__path": "/ping", "ports": ["80/http"]},
        {"gpu": None, "cpu": "cpu5c-4", "scaling__request_count": 2, "entrypoint": ["a"], "command": "b 'c d'"},
    ],
)
def test_it_has_all_that_the_endpoint_will_have(rig, fields):
    own = {"workers__min": 2, "workers__max": 3, "flashboot": True, "env__GOES": "1", "ignore": ["disk"]}
    stack = volume() + guarded(**own | fields)
    release(rig, re.sub(r".* = null\n", "", stack))
    rig.edit('env.GOES = "1"', 'env.COMES = "1"')
    rig.edit_live("endpoint.api", disk=15, env=rig.live("endpoint.api")["env"] | {"BY_HAND": "yes"})
    seen = []
    rig.on("DELETE", ENDPOINT, meanwhile(lambda: seen.extend(canaries(rig))))
    rig.apply()
    (canary,), real = seen, rig.one("endpoint")
    assert (canary["workers"]["min"], canary["workers"]["max"], canary["flashboot"]) == (0, 1, "OFF")
    assert (canary["disk"], canary["env"]["BY_HAND"], canary["env"]["COMES"]) == (15, "yes", "1")
    assert not any(key.startswith("RUNPOD_") for key in tried(rig)[0]["env"])
    for each in (canary, real):
        each["env"].pop("RUNPOD_API_KEY", None)
    differing = {key for key in canary | real if canary.get(key) != real.get(key)}
    assert differing <= {"id", "name", "workers", "flashboot", "createdAt", "updatedAt", "version", "requestUrls"}


@pytest.mark.parametrize(("timeout", "seconds"), [("10m", 720), ("7d", 7 * 86400)])
def test_neither_its_worker_nor_its_job_outlasts_a_killed_run_for_long(rig, timeout, seconds):
    release(rig, guarded(idle_timeout="1h", check__timeout=timeout))
    rig.apply()
    assert tried(rig)[0]["workers"] == {"min": 0, "max": 1, "idleTimeout": 60}
    jobs = [each.body for each in rig.requests if re.fullmatch(JOBS, each.path)]
    assert jobs[0]["policy"] == {"ttl": seconds * 1000} and "policy" not in jobs[-1]


@pytest.mark.parametrize("lacks", [{"requestUrls": None}, {"env": 7}])
def test_an_answer_that_cannot_be_used_is_read_again(rig, lacks):
    release(rig, guarded())
    rig.on("POST", ENDPOINTS, lambda request, forward: httpx.Response(201, json=forward().json() | lacks))
    rig.apply()
    assert story(rig) == ["canary", "DELETE serverless", "PATCH serverless"]


def test_every_check_must_pass(rig):
    checks = 'check = [{ input = { a = 1 } }, { input = { a = 2 }, contains = "api:1" }]\n'
    release(rig, endpoint(canary=True) + checks)
    assert 'does not contain "api:1"' in rig.run(*APPLY).err and not sent(rig, "PATCH")


def test_a_load_balancer_that_is_broken(rig):
    release(rig, endpoint(canary=True, type="load-balancer", check__path="/ping", check__timeout="30s"), "broken")
    assert rig.run(*APPLY).code == 3 and story(rig) == ["canary", "DELETE serverless"]


@pytest.mark.parametrize("length", [3, 60, 150])
def test_its_name_is_fresh_and_no_longer_than_one_that_is_known_to_fit(length):
    name = canary_name("n" * length)
    assert is_canary_name(name) and name.startswith("nnn") and len(name) <= max(length, 63)
    assert name != canary_name("n" * length)
    assert not any(map(is_canary_name, ["app-canary--0a1b2c", "app-rpctl-canary"]))


# When there is one


def test_it_needs_a_check(rig):
    rig.write(endpoint(canary=True))
    assert "`canary` needs a `check`" in rig.refused("validate")
    rig.write(endpoint(canary=False))
    rig.ok("validate")
    rig.write(volume() + guarded(canary="${volume.data.id}"))
    assert "canary" in rig.refused("validate")


@pytest.mark.parametrize(
    ("old", "new"),
    [("workers.max = 1", "workers.max = 2"), ("other:1", "other:2"), ('gpu = "ADA_24"', 'cpu = "cpu5c-4"')],
)
def test_there_is_none_for_a_create_a_replacement_or_a_change_that_does_not_roll_it(rig, old, new):
    rig.deploy(guarded() + endpoint("other", image="other:1"))
    assert not tried(rig)
    rig.edit(old, new)
    assert rig.ok("plan", "--json").json()["canaries"] == []
    rig.apply()
    assert rig.writes and not tried(rig)


def test_a_stage_can_turn_it_off(rig):
    rig.write(guarded() + "[stage.test]\nendpoint.api.canary = false\n")
    rig.apply("--stage", "test")
    rig.edit("api:1", "api:2")
    rig.apply("--stage", "test")
    assert story(rig) == ["PATCH serverless"]


def test_turning_it_on_changes_nothing(rig):
    rig.deploy(guarded(canary=False))
    rig.edit("false", "true")
    assert rig.run("plan", "--detailed-exitcode").code == 0


def test_a_new_endpoint_has_one_if_the_plan_rolls_another(rig):
    rig.deploy(endpoint("other"))
    rig.write((endpoint("other") + guarded()).replace("api:1", "api:broken"))
    assert rig.run(*APPLY).code == 3 and story(rig) == ["canary", "DELETE serverless"]
    rig.edit("broken", "2")
    rig.apply()


def test_an_endpoint_is_deleted_first_only_after_its_canary(rig):
    release(rig, guarded(delete_first=True), "broken")
    rig.edit('gpu = "ADA_24"', 'cpu = "cpu5c-4"')
    before = rig.objects()
    assert rig.run(*APPLY).code == 3 and rig.objects() == before
    rig.edit("broken", "2")
    rig.apply()
    assert story(rig) == ["canary", "DELETE serverless", "DELETE serverless", "POST serverless"]


def test_a_paused_endpoint_has_one_too(rig):
    release(rig, guarded(workers__max=0), "broken")
    assert rig.run(*APPLY).code == 3 and not sent(rig, "PATCH")
    rig.edit('check.input.say = "hello"', "check.input = 1")
    assert "the check's `input`" in rig.refused()


def test_skipping_checks_skips_it_and_says_so(rig):
    rig.settings.worker_quota = 1
    release(rig, guarded(), "broken")
    result = rig.apply("--skip-checks")
    assert "its canary is skipped (--skip-checks)" in result.out and "Canaries: 1 skipped." in result.out
    assert story(rig) == ["PATCH serverless"]


def test_every_view_of_the_plan_shows_it_and_a_saved_plan_runs_it(rig):
    release(rig, guarded(), "broken")
    for flags in ((), ("--markdown",)):
        text = rig.ok("plan", *flags).out
        assert "canary: a temporary one-worker copy" in text and "Canaries: 1 must pass" in text
    plan = rig.ok("plan", "--json", "--out", "plan.json").json()
    assert plan["canaries"] == [{"address": "endpoint.api", "runs": "now", "first": []}]
    assert [each["action"] for each in plan["changes"]] == ["update"] and not rig.writes
    assert json.loads((rig.folder / "plan.json").read_text())["review"]["canaries"] == ["endpoint.api"]
    rig.edit("canary = true", "")
    assert rig.run("apply", "plan.json").code == 3 and story(rig) == ["canary", "DELETE serverless"]


@pytest.mark.slow
def test_a_rollback_has_the_canary_of_its_revision(rig):
    release(rig, guarded())
    rig.apply()
    rig.ok("rollback", "--yes")
    assert [body["image"] for body in tried(rig)] == ["acme/api:1"]
    rig.ok("rollback", 2, "--yes", "--skip-checks")
    assert story(rig) == ["PATCH serverless"]


# What comes before it


def test_new_secrets_credentials_and_volumes_come_first(rig):
    rig.env(TOKEN="a new value")
    rig.deploy(guarded())
    needs = SECRET + table("registry.hub", username="acme", password="${env.TOKEN}") + volume()
    rig.write(needs + guarded(registry="hub", volumes=["data"], **USES_SECRET))
    assert rig.ok("plan", "--json").json()["canaries"][0]["first"] == ["registry.hub", "secret.token", "volume.data"]
    rig.apply()
    assert story(rig)[3:] == ["canary", "DELETE serverless", "PATCH serverless"]
    (body,) = tried(rig)
    assert (body["networkVolumes"], body["registry"]) == ([rig.one("volume")["id"]], rig.one("registry")["id"])


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("mounts", "code"), [({}, 3), ({"volumes": ["data"]}, 4)])
def test_what_came_first_is_deleted_again_except_a_volume(rig, mounts, code):
    rig.env(TOKEN="a new value")
    rig.deploy(guarded())
    rig.write(SECRET + volume() + guarded(image="acme/broken:1", **USES_SECRET | mounts))
    before = rig.objects()
    result = rig.run(*APPLY, "--json")
    assert result.code == code and not sent(rig, "PATCH") and not rig.all("secret")
    assert [each["address"] for each in result.events()[-1]["leftovers"]] == (["volume.data"] if mounts else [])
    assert_truthful(rig, result, before)


@pytest.mark.slow
def test_an_overwritten_secret_waits_and_the_plan_says_so(rig):
    rig.env(TOKEN="the first value")
    release(rig, SECRET + guarded(**USES_SECRET))
    rig.env(TOKEN="the second value")
    result = rig.apply()
    assert "Its canary uses secret.token as it is now" in result.out and "--target secret.token" in result.out
    assert story(rig) == ["canary", "DELETE serverless", "PATCH secrets", "PATCH serverless"]


def test_a_template_waits_although_the_canary_has_its_new_fields(rig):
    rig.deploy(template(serverless=True) + guarded(template="base").replace('image = "acme/api:1"\n', ""))
    rig.edit("base:1", "base:2")
    rig.apply()
    assert story(rig) == ["canary", "DELETE serverless", "PATCH templates", "PATCH serverless"]
    assert tried(rig)[0]["image"] == "acme/base:2"


def test_a_new_endpoint_that_it_refers_to_comes_first_and_needs_no_canary(rig):
    rig.deploy(guarded())
    rig.write(guarded("back") + guarded(env__BACK="${endpoint.back.url}", check__contains="${endpoint.back.id}"))
    rig.edit('check.input.say = "hello"', 'check.input.say = "ID"')
    rig.edit('say = "ID"\nenv.BACK', 'say = "${endpoint.back.id}"\nenv.BACK')
    rig.apply()
    assert story(rig) == ["POST serverless", "canary", "DELETE serverless", "PATCH serverless"]
    assert rig.live("endpoint.back")["id"] in tried(rig)[0]["env"]["BACK"]


def test_a_new_need_that_must_follow_a_release_is_refused_with_a_way_on(rig):
    rig.deploy(guarded() + endpoint("base"))
    back = endpoint("back", depends_on=["endpoint.base"])
    rig.write(endpoint("base", image="acme/api:2") + back + guarded(env__BACK="${endpoint.back.url}"))
    assert "can only be made after endpoint.base is changed" in rig.refused()
    rig.apply("--target", "endpoint.back")
    rig.apply()
    assert len(tried(rig)) == 1


def test_one_that_it_only_comes_after_just_waits(rig):
    rig.deploy(guarded() + endpoint("base"))
    back = endpoint("back", depends_on=["endpoint.base"])
    rig.write((endpoint("base") + back + guarded(depends_on=["endpoint.back"])).replace("api:1", "api:2"))
    rig.apply()
    assert story(rig) == ["canary", "DELETE serverless", "PATCH serverless", "POST serverless", "PATCH serverless"]


# The quota


def test_its_worker_counts_against_the_quota(rig):
    rig.settings.worker_quota = 3
    release(rig, guarded(workers__max=3))
    assert "4 needed and 3 allowed (3 in use + 1 for the canary)" in rig.refused("plan")
    rig.settings.worker_quota = 4
    rig.apply()


def test_it_has_gone_before_the_quota_is_freed_and_used_again(rig):
    rig.settings.worker_quota = 6
    rig.deploy(guarded() + endpoint("old", workers__max=3))
    rig.write(guarded(workers__max=5, env__BACK="${endpoint.back.url}") + endpoint("back"))
    rig.apply()
    assert story(rig)[:4] == ["POST serverless", "canary", "DELETE serverless", "PATCH serverless"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("quota", "at_once"), [(6, 1), (7, 2), (None, 1)])
def test_many_take_turns_in_the_room_that_there_is(rig, quota, at_once):
    rig.settings.worker_quota = quota
    if quota is None:
        rig.on("GET", "/v2/account/limits", refuse(403), times=None)
    release(rig, guarded(for_each=list("abcde"), env__WHO="${each.key}"))
    counts = []
    rig.on("POST", JOBS, meanwhile(lambda: counts.append(len(canaries(rig)))), times=None)
    assert f"run {at_once} at a time" in " ".join(rig.apply().out.split())
    assert sorted(body["env"]["WHO"] for body in tried(rig)) == list("abcde") and 0 < max(counts) <= at_once
    assert story(rig)[10:] == ["PATCH serverless"] * 5


@pytest.mark.slow
def test_one_failure_among_many_removes_them_all(rig):
    rig.deploy(guarded("a") + guarded("b") + guarded("c"))
    rig.write(guarded("a", image="slow:1") + guarded("b", image="broken:1") + guarded("c", image="crash:1"))
    before = rig.objects()
    assert rig.run(*APPLY).code == 3 and rig.objects() == before and not sent(rig, "PATCH")
    assert_all_tracked(rig)


# It always goes


@pytest.mark.slow
def test_after_a_kill_it_is_named_and_is_never_taken_for_the_endpoint(rig):
    canary = killed_in_its_check(rig)
    assert canary["workers"]["min"] == 0 and canary["id"] in json.dumps(rig.unfinished())
    assert "only its canary" in rig.ok("plan").out and "is only a canary" in rig.ok("status").text
    real = rig.live("endpoint.api")["id"]
    rig.apply()
    assert rig.one("endpoint")["id"] == real
    assert_all_tracked(rig)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "command",
    [APPLY, (*APPLY, "--target", "template.base"), ("destroy", "--yes"), ("rollback", "--yes", "--skip-checks")],
)
def test_any_next_run_deletes_it_first_even_with_a_full_quota_protection_or_a_user(rig, command):
    rig.settings.worker_quota = 3
    user = endpoint("user", image="user:1", env__API="${endpoint.api.url}")
    canary = killed_in_its_check(rig, guarded(protect=True) + template() + user)
    rig.ok(*command)
    assert rig.writes[0][:2] == ("DELETE", f"{ENDPOINTS}/{canary['id']}") and not canaries(rig)
    assert rig.live("endpoint.api")
    assert_all_tracked(rig)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signals", [["SIGKILL"], ["SIGINT", "SIGINT"]])
def test_a_real_process_that_is_killed_or_stopped_at_once(rig, processes, signals):
    release(rig, guarded())
    job = processes.hold("POST", ENDPOINTS)
    process = processes.start(*APPLY)
    job.reached()
    if len(signals) == 2:
        process.send_signal(signal.SIGINT)
        read_until(process.stderr, "Press Ctrl-C again")
    process.send_signal(getattr(signal, signals[-1]))
    result = finish(process)
    assert result.code == -9 or (result.code == 4 and "is only a canary, and may have been created" in result.err)
    assert canaries(rig)
    rig.ok("destroy", "--yes")
    assert rig.objects() == {}


def test_a_next_run_that_fails_deletes_it_too(rig):
    killed_in_its_check(rig)
    rig.edit("api:2", "api:broken")
    assert rig.run(*APPLY).code == 3 and not canaries(rig)
    assert_all_tracked(rig)


@pytest.mark.slow
def test_it_is_not_reinstated_when_the_endpoint_has_gone(rig):
    canary = killed_in_its_check(rig)
    rig.console("DELETE", f"{ENDPOINTS}/{rig.live('endpoint.api')['id']}")
    rig.apply()
    assert rig.one("endpoint")["id"] != canary["id"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("tag", "flags", "code"), [("2", (), 5), ("broken", (), 4), ("broken", ("--no-rollback",), 4)])
def test_one_that_cannot_be_deleted_is_listed_and_kept_in_the_state(rig, tag, flags, code):
    release(rig, guarded(), tag)
    rig.on("DELETE", ENDPOINT, refuse(400), times=None)
    for _ in range(2 if code == 5 else 1):
        result = rig.run(*APPLY, "--json", *flags)
        (left,), (canary,) = result.events()[-1]["leftovers"], canaries(rig)
        assert result.code == code and left["id"] == canary["id"] and "only a canary" in left["message"]
        assert [entry["record"]["id"] for entry in rig.state()["retired"]] == [canary["id"]]
    rig.heal()
    rig.write(guarded())
    rig.apply()
    assert not canaries(rig)
    assert_all_tracked(rig)


@pytest.mark.slow
def test_a_create_that_lands_twice_leaves_neither(rig):
    release(rig, guarded())
    rig.settings.list_lag = 12
    rig.on("POST", ENDPOINTS, lose_answer)
    rig.apply()
    rig.clock.sleep(60)
    rig.ok(*APPLY)
    assert len(rig.all("endpoint")) == 1


@pytest.mark.slow
def test_a_create_that_shows_only_after_the_run_is_deleted_by_the_next(rig):
    release(rig, guarded())
    late = []
    rig.on("POST", ENDPOINTS, lambda request, forward: late.append(forward) or gateway_error(request, forward), times=2)
    result = rig.run(*IN_ORDER)
    assert result.code == 4 and "is only a canary, and may have been created" in result.err and not sent(rig, "PATCH")
    late[0]()
    assert canaries(rig)
    rig.apply()
    assert not canaries(rig)


def lose_the_state(rig):
    for path in rig.state_path().parent.glob("stack.default.state.json*"):
        path.unlink()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("command", ["apply", "destroy"])
@pytest.mark.parametrize("name", ["shop", "shop" * 15])
def test_without_its_state_adopt_deletes_it_and_not_that_of_a_namesake(rig, command, name):
    rig.env(TOKEN="the first value")
    canary = killed_in_its_check(rig, guarded(name=name, **USES_SECRET) + SECRET)
    body = {key: canary[key] for key in ("image", "workers", "scaling", "type")} | {"gpu": {"pools": ["ADA_24"]}}
    theirs = [rig.console("POST", ENDPOINTS, body | {"name": canary_name(each)})["id"] for each in ("sho", "shop-b")]
    lose_the_state(rig)
    assert "only its canary" in rig.ok(command, "--yes", "--adopt").out
    assert rig.writes[0][:2] == ("DELETE", f"{ENDPOINTS}/{canary['id']}")
    assert sorted(each["id"] for each in canaries(rig)) == sorted(theirs)
    assert (len(rig.all("endpoint")), len(rig.all("secret"))) == ((3, 1) if command == "apply" else (2, 0))


def test_adopt_deletes_one_that_the_state_holds_only_once(rig):
    killed_in_its_check(rig)
    rig.ok("destroy", "--yes", "--adopt")
    assert story(rig) == ["DELETE serverless"] * 2 and rig.objects() == {}


def test_forgetting_the_endpoint_does_not_leave_its_canary_on_runpod(rig):
    canary, real = killed_in_its_check(rig), rig.live("endpoint.api")["id"]
    result = rig.ok("state", "rm", "endpoint.api", "--json")
    assert json.loads(result.out) == [{"address": "endpoint.api", "id": real}] and "canary" in result.err
    assert [item["id"] for item in json.loads(rig.ok("state", "list", "--json").out)] == [canary["id"]]
    rig.write(template())
    rig.ok(*APPLY)
    assert rig.one("endpoint")["id"] == real


def test_it_can_be_forgotten_once_its_address_holds_nothing_else(rig):
    canary = killed_in_its_check(rig)
    rig.ok("state", "rm", "endpoint.api")
    assert canary["id"] in rig.ok("state", "rm", "endpoint.api").out
    assert json.loads(rig.ok("state", "list", "--json").out) == []


def test_without_its_state_it_is_not_imported(rig):
    canary = killed_in_its_check(rig)
    lose_the_state(rig)
    assert "is a canary" in rig.refused("import", "endpoint.copy", canary["id"])
    assert f"{canary['id']} was left out" in rig.ok("import", "--all").text
    assert canary["id"] not in rig.on_disk()


# What callers see


@pytest.mark.slow
def test_jobs_sent_without_pause_never_meet_a_failed_release(rig):
    rig.settings.stale_for = 0
    release(rig, guarded(workers__min=1, check__timeout="1m") + endpoint("other", workers__min=1), "broken")
    # No check has waited for the worker of `other`, and until it has started its jobs would only be queued.
    rig.clock.sleep(60)
    urls = [each["requestUrls"]["runSync"] for each in rig.all("endpoint")]
    answers = []

    def call():
        for url in urls:
            request = httpx.Request(
                "POST",
                url.replace(httpx.URL(url).netloc.decode(), ORIGIN[7:]),
                json={"input": {"n": 1}},
                headers={"Authorization": f"Bearer {API_KEY}"},
            )
            answers.append(rig.sandbox.handle_request(request).json())

    def around(request, forward):
        call()
        response = forward()
        call()
        return response

    # Jobs go out before and after every request of the apply, so none of its moments is without one.
    rig.on(".*", ".*", around, times=None)
    assert rig.run(*IN_ORDER).code == 3 and len(answers) >= 4 * len(rig.requests) > 0
    assert {(each["status"], each["output"]["image"]) for each in answers} == {("COMPLETED", "acme/api:1")}

    # The same release with no canary does reach callers, so the traffic above could have seen it.
    rig.edit("canary = true", "")
    assert rig.run(*IN_ORDER).code == 3 and "FAILED" in {each["status"] for each in answers}
