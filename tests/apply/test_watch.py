"""`watch` in the stack file, the plan and the transaction."""

import signal
import threading

import pytest

from runpod_iac._commands.dev import loop
from tests.support.process import served, start
from tests.support.traffic import CHECK, release, serving, stack, tag_of

METRICS = r".*/metrics/requests"
SECRET = ['env.TOKEN = "${secret.token.ref}"', "[secret.token]", 'value = "${env.TOKEN}"']


def was_watched(world):
    return any(sent.path.endswith("/metrics/requests") for sent in world.requests)


@pytest.mark.parametrize(
    ("watch", "message"),
    [
        ("600", "a duration with a unit"),
        ("true", "a duration with a unit"),
        ('"2d"', "24h or less"),
        ("{ max_failed = 0.1 }", "it has no `time`"),
        ('{ time = "1m", max_failed = 5 }', "For 5%, write 0.05"),
        ('{ time = "1m", max_failed = "5%" }', "For 5%, write 0.05"),
        ('{ time = "1m", max_failed = nan }', "For 5%, write 0.05"),
        ('{ time = "1m", max_faild = 0.1 }', "max_failed"),
        ('"1m"\ntype = "load-balancer"', "this is a load balancer"),
    ],
)
def test_a_mistake_is_located(world, watch, message):
    world.write(stack("v1", watch=watch))
    error = world.refused("validate")
    assert message in error and "stack.toml:4" in error


def test_a_stage_can_turn_it_off(world):
    world.write(stack("v1", "[stage.test]", "endpoint.api.watch = false"))
    world.apply("--stage", "test")
    assert not was_watched(world)


@pytest.mark.slow
def test_adding_or_removing_it_is_shown_and_rolls_no_worker(world):
    serving(world, "v1", CHECK, traffic=0)
    for watch, shown in ('"10m"', "watch added: real jobs for 10m"), ('"5m"', "watch changed"), (None, "watch removed"):
        world.write(stack("v1", CHECK, watch=watch))
        plan = world.ok("plan", "--detailed-exitcode").out
        assert shown in plan and "the job" not in plan
        world.apply()
        assert world.writes == [] and not was_watched(world)
        assert "up to date" in world.ok("plan").out


@pytest.mark.slow
def test_the_plan_says_that_it_will_watch_and_a_saved_plan_does(world):
    serving(world, "v1")
    world.write(stack("v2-flaky", watch='{ time = "5m", max_failed = 0.125 }'))
    for flags in ["--out", "saved"], ["--markdown"]:
        text = world.ok("plan", *flags).out
        assert "real jobs for 5m, of which at most 12.5% may fail" in text and "Watches: 1 must pass" in text
    plan = world.ok("plan", "--json").json()
    assert plan["watches"] == [
        {"address": "endpoint.api", "time": 300, "max_failed": 0.125, "runs": "now", "edit": "added"}
    ]
    assert plan["checks"] == []
    result = world.run("apply", "saved", "--json")
    assert [each["event"] for each in result.events() if each.get("action") == "watch"][-1] == "failed"
    assert (result.code, result.events()[-1]["failures"][0]["address"]) == (3, "endpoint.api")


def test_it_follows_the_check(world):
    serving(world, "v1")
    result, _ = release(world, "v2-broken", CHECK)
    assert "its check failed" in result.err and not was_watched(world)


@pytest.mark.slow
def test_skip_checks_scaling_restart_and_rollback_are_not_watched(world):
    world.settings.traffic = 20
    assert "(skipped)" in release(world, "v1-flaky", flags=["--skip-checks"])[0].text and not was_watched(world)
    assert release(world, "v1-flaky", "workers.max = 5")[0].code == 0 and not was_watched(world)
    world.ok("restart", "endpoint.api")
    assert not was_watched(world)
    assert release(world, "v2", "workers.max = 5")[0].code == 0 and was_watched(world)
    world.ok("rollback", "--yes")
    assert tag_of(world) == "v1-flaky" and not was_watched(world)
    assert "not yet seen" not in world.ok("status").out


def test_dev_does_not_watch(world, monkeypatch):
    monkeypatch.setattr(loop.Development, "_stream_until_saved", lambda *arguments: [])
    world.write(stack("v1"))
    world.ok("dev", "--yes", "--keep", "--stage", "dev-a")
    assert world.all("endpoint") and not was_watched(world)


def test_a_paused_endpoint_is_watched_when_it_resumes(world):
    serving(world, "v1")
    assert "watch waits for a later apply" in release(world, "v2-flaky", "workers.max = 0")[0].err
    assert world.changes() == {}
    assert release(world, "v2-flaky")[0].code == 3
    assert world.one("endpoint")["workers"]["max"] == 0


@pytest.mark.slow
def test_a_release_that_was_left_live_is_watched_again(world):
    serving(world, "v1")
    assert release(world, "v2-flaky", flags=["--no-rollback"])[0].code == 4
    assert world.changes()["endpoint.api"]["reasons"] == ["it has not passed its watch yet"]
    again = world.run("apply", "--yes")
    assert again.code and "it stays live. `rpctl rollback`" in again.err
    world.ok("rollback", "--yes")
    assert tag_of(world) == "v1"


@pytest.mark.slow
def test_a_rotated_secret_is_watched(world):
    world.env(TOKEN="the-first-value")
    serving(world, "v1-flaky", *SECRET)
    world.env(TOKEN="the-second-value")
    result, _ = release(world, "v1-flaky", *SECRET)
    assert result.code == 4 and "its watch failed" in result.err and "Runpod cannot undo the write" in result.err
    assert release(world, "v2", *SECRET)[0].code == 0 and world.changes() == {}


def test_a_one_way_step_waits_for_the_watch(world):
    volume = '[volume.data]\ndata_center = "EU-RO-1"\nsize = {}'
    serving(world, "v1", volume.format(10))
    assert release(world, "v2-flaky", volume.format(20))[0].code == 3
    assert world.one("volume")["size"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_rolls_back_and_after_a_kill_the_next_apply_watches(world, number):
    serving(world, "v1")
    world.write(stack("v2"))
    is_watching = threading.Event()
    world.on("GET", METRICS, lambda request, forward: is_watching.set() or forward())
    with served(world) as variables, start(world.folder, variables, "apply", "--yes") as process:
        assert is_watching.wait(60)
        process.send_signal(number)
        process.communicate(timeout=60)
    if number == signal.SIGTERM:
        assert (process.returncode, tag_of(world)) == (3, "v1")
    else:
        world.apply()
        assert was_watched(world) and world.writes == [] and tag_of(world) == "v2"


@pytest.mark.slow
@pytest.mark.parametrize(("parallelism", "last", "code"), [(1, "v2", 0), (64, "v2-flaky", 3)])
def test_fifty_endpoints_are_checked_watched_and_rolled_back_inside_the_rate_limit(world, parallelism, last, code):
    def note(request, forward):
        answers.append((world.clock.now(), (response := forward()).status_code))
        return response

    def fifty(tag):
        other = f'[endpoint.last]\nimage = "acme/last:{tag}"\ngpu = "L4"\nwatch = "1m"\n{CHECK}'
        return CHECK, f"for_each = {[f'e{number}' for number in range(49)]}", other

    answers, world.settings.worker_quota = [], None
    release(world, "v1", *fifty("v1"), flags=["--skip-checks"])
    world.clock.sleep(60)
    world.settings.traffic, world.settings.rate_limit = 6 if code else 0, 180
    world.on(r"\w+", r"/v2/.*", note, times=None)
    result, seconds = release(world, "v2", *fifty(last), watch='"1m"', flags=["--parallelism", parallelism])
    assert result.code == code and 429 not in {status for _, status in answers} and seconds < 600
    assert max(sum(first <= at < first + 60 for at, _ in answers) for first, _ in answers) <= 180


@pytest.mark.slow
def test_the_failure_names_the_endpoint_that_failed_and_all_are_rolled_back(world):
    other = '[endpoint.other]\nimage = "acme/other:{}"\ngpu = "L4"\nwatch = "10m"'
    serving(world, "v1", other.format("v1").replace('"10m"', "false"))
    result, _ = release(world, "v2", other.format("v2-flaky"))
    assert result.code == 3 and "Couldn't verify endpoint.other: its watch failed" in result.err
    assert sorted(each["image"] for each in world.all("endpoint")) == ["acme/api:v1", "acme/other:v1"]
