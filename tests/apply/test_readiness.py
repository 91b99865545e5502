"""A pod is ready when its container has started and stays up, whatever its status says."""

import itertools
import json
import time

import httpx
import pytest

from tests.apply.stacks import APPLY, POD, pod, table
from tests.support.stacks import rewriting
from tests.support.world import refuse

LOGS = POD + "/logs"
START, LATE = "start container for acme/box:1: begin", "2999-01-01T00:00:00Z"


def cluster(**fields):
    return table("cluster.train", **{"image": "acme/box:1", "gpu": "A40", "type": "training", "pods": 3} | fields)


def timed(world, *arguments):
    """The result, and the seconds that the waits took on the sandbox's clock."""
    before = world.clock.ahead
    return world.run(*arguments), world.clock.ahead - before


def hide_logs(world, how):
    def silent(request, forward):
        raise httpx.ReadTimeout("no headers")

    if how != "readable":
        world.on("GET", LOGS, {"denied": refuse(403), "silent": silent}[how], times=None)


def report_uptimes(world, uptimes):
    """Each reading of a pod takes the next uptime. None stands for no runtime."""
    uptimes = iter(uptimes)

    def edit(pod):
        uptime = next(uptimes)
        pod.update(status="RUNNING", runtime=None if uptime is None else {"uptime": uptime})

    world.on("GET", POD, rewriting(edit), times=None)


def test_a_pod_is_not_ready_while_its_image_is_pulled(world):
    world.settings.pod_start = 200
    world.write(pod())
    result, seconds = timed(world, *APPLY)
    assert (result.code, "pulling its image" in result.err) == (0, True)
    assert world.one("pod")["runtime"]["uptime"] >= 12
    assert seconds < 200 + 20


def test_a_pull_that_never_ends_fails_at_the_wait_timeout(world):
    world.write(pod(image="acme/stuck:1"))
    result, seconds = timed(world, *APPLY, "--wait-timeout", "3m")
    assert (result.code, world.all("pod")) == (3, [])
    assert "still pulling its image after 3m" in result.err
    assert "still fetching image" in result.err
    assert seconds < 180 + 10


@pytest.mark.parametrize("timeout", ["10s", "15m"])
def test_a_fatal_pull_ends_as_exited_and_fails_early(world, timeout):
    world.write(pod(image="acme/unpullable:1"))
    result, seconds = timed(world, *APPLY, "--wait-timeout", timeout)
    assert (result.code, world.all("pod")) == (3, [])
    assert "image it cannot pull" in result.err
    assert "pull access denied" in result.err
    assert seconds < 40


@pytest.mark.sampled(1)
@pytest.mark.parametrize("timeout", ["30s", "15m"])
@pytest.mark.parametrize(("word", "last_line"), [("crash", "exec format error"), ("exits", "nothing left to do")])
def test_a_restart_loop_fails_the_apply_with_the_last_lines(world, word, last_line, timeout):
    world.write(pod(image=f"acme/{word}:1"))
    result, seconds = timed(world, *APPLY, "--wait-timeout", timeout)
    assert (result.code, world.all("pod")) == (3, [])
    assert "keeps restarting" in result.err
    assert last_line in result.err
    assert seconds < 90


@pytest.mark.parametrize("uptimes", [[1, 3, 5], [2, 4, 0, 0], [0, None], [3, None, None]])
def test_a_restart_loop_shows_in_the_runtime_when_the_log_cannot_be_read(world, uptimes):
    hide_logs(world, "denied")
    report_uptimes(world, itertools.cycle(uptimes))
    world.write(pod())
    result = world.run(*APPLY)
    assert (result.code, "keeps restarting" in result.err) == (3, True)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("uptimes", [[-5], [-1, 0, 0]])
@pytest.mark.parametrize("logs", ["readable", "denied"])
def test_a_negative_uptime_is_no_start(world, logs, uptimes):
    hide_logs(world, logs)
    report_uptimes(world, itertools.cycle(uptimes))
    world.write(pod())
    assert "still trying to start its container" in world.run(*APPLY, "--wait-timeout", "2m").err


def report_log(world, lines):
    """`lines` gives the system log's lines, each with its time, whenever the log is read."""

    def handler(request, forward):
        events = (json.dumps({"ts": at, "source": "system", "line": line}) for at, line in lines())
        text = "".join(f"data: {event}\n\n" for event in events)
        return httpx.Response(200, text=text, headers={"Content-Type": "text/event-stream"})

    world.on("GET", LOGS, handler, times=None)


def test_a_loop_of_thirty_seconds_shows_in_the_log_when_the_uptime_is_zero(world):
    began = world.clock.now()
    report_log(world, lambda: [(LATE, START)] * (1 + int(world.clock.now() - began) // 30))
    report_uptimes(world, itertools.repeat(0))
    world.write(pod())
    assert "keeps restarting" in world.run(*APPLY).err


def test_the_whole_log_of_a_new_pod_counts_although_its_machines_clock_is_behind(world):
    report_log(world, lambda: [("2001-01-01T00:00:00Z", START)] * 4)
    report_uptimes(world, itertools.repeat(0))
    world.write(pod())
    assert "keeps restarting" in world.run(*APPLY).err


def test_a_line_that_ends_a_start_is_no_second_start(world):
    report_log(world, lambda: [(LATE, START), (LATE, START.replace("begin", "done"))])
    report_uptimes(world, itertools.repeat(0))
    world.write(pod())
    world.ok(*APPLY, "--wait-timeout", "10s")


def test_a_short_wait_reads_often_enough_to_see_a_fast_loop(world):
    hide_logs(world, "denied")
    report_uptimes(world, (int(world.clock.now()) % 3 for _ in itertools.count()))
    world.write(pod())
    assert "keeps restarting" in world.run(*APPLY, "--wait-timeout", "10s").err


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("uptime", "starts", "health"),
    [(-5, 1, "starting"), (-5, 2, "error"), (None, 2, "error"), (3, 2, "error"), (0, 4, "error"), (0, 2, "running")],
)
def test_status_sees_a_loop_although_the_logs_clock_is_behind(world, uptime, starts, health):
    world.deploy(pod())
    report_log(world, lambda: [("2001-01-01T00:00:00Z", START)] * starts)
    report_uptimes(world, itertools.repeat(uptime))
    assert world.ok("status", "--json").json()["resources"][0]["health"] == health


def test_a_loop_that_falls_between_readings_is_caught_by_the_log(world):
    report_uptimes(world, itertools.chain([None] * 30, itertools.repeat(14)))
    world.write(pod(image="acme/exits:1"))
    assert "keeps restarting" in world.run(*APPLY).err


def test_a_container_that_its_machine_cannot_start_is_not_ready(world):
    lines = ["start container for acme/box:1: begin", "error starting container: unsatisfied condition: cuda>=12.8"]
    report_log(world, lambda: [(LATE, line) for line in lines])
    world.settings.zero_uptime = True
    world.write(pod())
    result = world.run(*APPLY, "--wait-timeout", "1m")
    assert (result.code, "cuda>=12.8" in result.err) == (3, True)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("timeout", ["5s", "15m"])
@pytest.mark.parametrize("logs", ["readable", "denied", "silent"])
@pytest.mark.parametrize("zero_uptime", [False, True])
def test_a_healthy_pod_is_never_failed(world, zero_uptime, logs, timeout):
    world.settings.zero_uptime = zero_uptime
    hide_logs(world, logs)
    for tag, most_seconds in (("1", 45 if zero_uptime else 20), ("2", 50)):
        world.write(pod(image=f"acme/box:{tag}"))
        result, seconds = timed(world, *APPLY, "--wait-timeout", timeout)
        assert result.code == 0, result.text
        assert seconds < most_seconds


def test_a_pod_that_passes_with_no_sign_of_life_gets_a_note(world):
    world.settings.zero_uptime = True
    hide_logs(world, "denied")
    assert "neither its uptime nor its log" in world.deploy(pod()).err


@pytest.mark.parametrize(
    "uptimes",
    [
        pytest.param([1, 0, 3, 0, 5, 0, 7, 0, 9, 0, 13], id="zeros in between"),
        pytest.param([1, None, 3, None, 5, None, 7, None, 9, None, 13], id="no runtime in between"),
        pytest.param([4, 8, 2, 20, 36], id="one restart"),
        pytest.param([4, 8, 2, 6, 1, 40, 61], id="two restarts"),
    ],
)
def test_odd_readings_of_a_pod_that_stays_up_do_not_fail_it(world, uptimes):
    hide_logs(world, "denied")
    report_uptimes(world, uptimes)
    world.write(pod())
    world.ok(*APPLY)
    assert sum(sent.method == "GET" and sent.path.startswith("/v2/pods/") for sent in world.requests) >= len(uptimes)


def test_the_log_shows_a_start_when_the_runtime_is_never_reported(world):
    report_uptimes(world, itertools.repeat(None))
    world.write(pod())
    result, seconds = timed(world, *APPLY)
    assert (result.code, seconds < 60) == (0, True)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("word", "logs", "said"),
    [
        ("crash", "readable", "keeps restarting"),
        ("exits", "readable", "keeps restarting"),
        ("exits", "denied", "keeps restarting"),
        ("stuck", "readable", "still pulling"),
        ("stuck", "denied", "still pulling"),
    ],
)
def test_the_old_runtime_does_not_pass_for_the_container_of_an_update(world, word, logs, said):
    world.deploy(pod())
    world.clock.sleep(3600)
    hide_logs(world, logs)
    world.write(pod(image=f"acme/{word}:2"))
    result = world.run(*APPLY, "--wait-timeout", "5m")
    assert (result.code != 0, said in result.err) == (True, True)
    assert world.one("pod")["image"] == "acme/box:1"


@pytest.mark.slow
def test_the_old_runtime_does_not_pass_for_the_container_of_a_start(world):
    world.deploy(pod(running=False))
    world.write(pod(image="acme/stuck:2", running=True))
    assert "still pulling" in world.run(*APPLY, "--wait-timeout", "2m").err


def test_a_pod_that_a_fatal_pull_stopped_runs_again_after_the_rollback(world):
    world.deploy(pod())
    world.write(pod(image="acme/unpullable:2"))
    assert "image it cannot pull" in world.run(*APPLY).err
    assert (world.one("pod")["image"], world.one("pod")["status"]) == ("acme/box:1", "RUNNING")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("word", ["unpullable", "crash", "stuck"])
def test_a_pod_that_was_left_failing_runs_once_its_image_is_fixed(world, word):
    world.write(pod(image=f"acme/{word}:1"))
    assert world.run(*APPLY, "--no-rollback", "--wait-timeout", "1m").code == 4
    assert world.run(*APPLY, "--no-rollback", "--wait-timeout", "1m").code != 0
    world.deploy(pod())
    world.clock.sleep(60)
    assert world.one("pod")["runtime"]["uptime"] > 60


@pytest.mark.slow
def test_an_old_uptime_that_stands_still_does_not_become_the_new_one(world):
    world.deploy(pod())
    report_uptimes(world, itertools.repeat(13))
    world.write(pod(image="acme/stuck:2"))
    assert "still pulling" in world.run(*APPLY, "--wait-timeout", "90s").err


def test_the_falling_uptime_of_the_old_container_does_not_fail_its_fix(world):
    world.deploy(pod())
    report_uptimes(world, itertools.chain([2, 1] * 5, itertools.count(2, 2)))
    world.deploy(pod(image="acme/box:2"))


def test_the_restarts_of_the_old_container_do_not_fail_its_fix(world):
    world.deploy(pod())
    world.edit_live("pod.box", image="acme/crash:2")
    world.clock.sleep(600)
    world.apply("--target", "pod.box")
    assert world.one("pod")["image"] == "acme/box:1"


@pytest.mark.slow
@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_wrong_local_clock_changes_no_verdict(world, skew):
    world.sandbox.clock = type("Skewed", (), {"now": staticmethod(lambda: world.clock.now() + skew)})
    world.deploy(pod())
    world.deploy(pod(image="acme/box:2"))
    world.write(pod(image="acme/crash:3"))
    assert "keeps restarting" in world.run(*APPLY).err


def test_a_pod_is_watched_once_although_it_is_locked_afterwards(world):
    world.settings.zero_uptime = True
    world.write(pod(locked=True))
    result, seconds = timed(world, *APPLY)
    assert (result.code, seconds < 45) == (0, True)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("word", "said"), [("crash", "keeps restarting"), ("stuck", "still pulling"), ("unpullable", "has stopped")]
)
def test_a_cluster_is_ready_only_when_its_containers_are(world, word, said):
    world.write(cluster(image=f"acme/{word}:1"))
    result = world.run(*APPLY, "--wait-timeout", "3m")
    assert (result.code, world.all("cluster")) == (3, [])
    assert said in result.err
    assert "Last log lines of cluster.train" in result.err


def test_one_slow_pod_holds_up_its_cluster(world):
    def hide_last(pod):
        if pod["cluster"]["rank"] == 2:
            pod["runtime"] = None

    hide_logs(world, "denied")
    world.on("GET", POD, rewriting(hide_last), times=None)
    world.write(cluster())
    assert "still pulling its image (on 1 of its pods)" in world.run(*APPLY, "--wait-timeout", "2m").err


def test_a_cluster_needs_no_permission_to_read_pods(world):
    world.settings.denied_scopes = {"pods:read"}
    assert "only its status counts" in world.deploy(cluster()).err


@pytest.mark.slow
def test_waiting_for_fifty_pods_stays_inside_the_rate_limit(world):
    """The clock moves in small steps and only while the run is idle, so that all the waits share one time line."""
    moments, skip = [], world.clock.sleep

    def sleep(seconds, stop=None):
        wake = world.clock.now() + seconds
        while (now := world.clock.now()) < wake:
            sent = len(moments)
            time.sleep(0.01)
            if sent == len(moments):
                skip(min(wake, now + 1) - world.clock.now(), stop)

    world.patch.setattr(world.clock, "sleep", sleep)
    world.on(".*", ".*", lambda request, forward: moments.append(world.clock.now()) or forward(), times=None)
    world.settings.pod_start = 90
    world.write(pod(count=50))
    world.ok(*APPLY)
    assert all(each["runtime"]["uptime"] >= 12 for each in world.all("pod"))
    busiest = max(sum(start <= moment < start + 60 for moment in moments) for start in moments)
    print(f"{len(moments)} requests, {busiest} in the busiest minute")
    assert busiest <= 180
