"""What `run` makes of a log and a status that are late, wrong or unreadable."""

import signal
import threading

import pytest

from runpod_iac._apply.tasks import watch
from tests.commands.helpers import LOGS, edited, event, stream, task, until
from tests.commands.run.test_task import T, log_is, run
from tests.support import process
from tests.support.world import problem, refuse

STATUS = "/v2/pods/[^/]+"


def token(world):
    return world.one("pod")["env"]["RPCTL_TASK_TOKEN"]


def started_then(world, answer):
    """The first connection to the log shows the start and breaks. `answer` handles all later ones."""
    start = lambda request, forward: stream(event(T, f"RPCTL_TASK_START {token(world)}"), then="break")  # noqa: E731
    world.on("GET", LOGS, start)
    world.on("GET", LOGS, answer, times=None)


def test_a_script_runs_under_the_wrapper(world):
    world.write(task("exit 4").replace("command", "script"))
    assert run(world).code == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer",
    [
        refuse(403),
        refuse(404),
        lambda request, forward: problem(429, "slow down", **{"retry-after": "300"}),
        lambda request, forward: problem(429, "slow down", **{"retry-after": "1000"}),
        edited(lambda pod: pod.update(status="EXITED")),
        edited(lambda pod: pod.update(status=7, runtime=[], env="odd")),
    ],
)
def test_one_bad_status_does_not_end_a_running_task(world, answer):
    world.write(task("sleep 150; exit 6"))
    world.on("GET", STATUS, lambda request, forward: forward(), times=8)
    world.on("GET", STATUS, answer)
    assert run(world).code == 6


def test_a_status_that_is_never_answered_delays_nothing(world):
    world.write(task("sleep 20; exit 6"))
    has_ended = threading.Event()
    world.on("GET", STATUS, lambda request, forward: has_ended.wait(60) and forward())
    assert run(world).code == 6
    has_ended.set()


def test_a_log_that_is_refused_for_a_while_does_not_end_a_running_task(world):
    world.write(task("sleep 60; exit 6"))
    began = world.clock.now()
    resumed = lambda: stream(event(f"{T}/2", f"RPCTL_TASK_EXIT {token(world)} 6"))  # noqa: E731
    started_then(world, lambda request, forward: problem(403, "no") if world.clock.now() < began + 30 else resumed())
    assert run(world).code == 6


@pytest.mark.slow
def test_an_exit_code_that_could_not_be_read_is_3_and_the_command_runs_to_its_end(world):
    world.write(task("sleep 40"))
    started_then(world, refuse(404))
    began = world.clock.now()
    result = run(world, "--wait-timeout", "10s")
    assert result.code == 3
    assert "may have finished" in result.err
    assert world.clock.now() - began > 40


def test_a_task_that_cannot_be_seen_at_all_is_left_to_remove_itself(world):
    world.write(task("sleep 5000"))
    started_then(world, refuse(403))
    world.on("GET", STATUS, refuse(403), times=None)
    result = world.run("run", "task.train", "--wait-timeout", "15s")
    assert (result.code, world.one("pod")["status"]) == (4, "RUNNING")
    assert "removes itself" in result.err
    world.clock.sleep(5000 + 60)
    assert world.all("pod") == []


@pytest.mark.slow
def test_a_connection_that_has_gone_stale_does_not_lose_the_exit_code(world):
    world.patch.setattr(watch, "_SECONDS_BEFORE_RENEWING", 0.2)
    world.write(task("sleep 5000"))

    def lines(count):
        texts = [f"RPCTL_TASK_START {token(world)}", "one", "two", f"RPCTL_TASK_EXIT {token(world)} 6"]
        return stream(*(event(f"{T}/{n}", text) for n, text in enumerate(texts[:count])), then="stay")

    world.on("GET", LOGS, lambda request, forward: lines(2))
    world.on("GET", LOGS, refuse(503))
    world.on("GET", LOGS, lambda request, forward: lines(4))
    assert run(world)[:2] == (6, "one\ntwo\n")


@pytest.mark.slow
@pytest.mark.parametrize("lines", [["RPCTL_TASK_START $T"], ["the start is not in the log"]])
def test_rpctl_enforces_a_timeout_that_the_pod_does_not(world, lines):
    world.write(task("sleep 5000", 'timeout = "10s"', image="acme/bare:v1"))
    log_is(world, *lines)
    assert run(world).code == 124


@pytest.mark.slow
@pytest.mark.parametrize(("extra", "number", "code"), [('timeout = "2s"', None, 124), ("", signal.SIGTERM, 130)])
def test_a_timeout_and_a_signal_work_while_nobody_reads_the_output(world, extra, number, code):
    world.settings.pod_start = 0
    world.write(task("sleep 5000", extra))
    has_flooded = threading.Event()

    def flood(request, forward):
        yield event(T, f"RPCTL_TASK_START {token(world)}").encode()
        yield from (event(f"{T}/{n}", "x" * 100_000).encode() for n in range(150))
        has_flooded.set()
        yield from stream(then="stay").stream

    def answer(request, forward):
        response = stream()
        return type(response)(200, headers=response.headers, content=flood(request, forward))

    world.on("GET", LOGS, answer)
    world.on("GET", LOGS, lambda request, forward: stream(), times=None)
    with process.served(world) as variables, process.start(world.folder, variables, "run", "task.train") as running:
        try:
            if number:
                until(has_flooded.is_set)
                running.send_signal(number)
            assert (running.wait(60), world.all("pod")) == (code, [])
        finally:
            running.kill()


@pytest.mark.slow
def test_a_log_that_never_opened_is_named_as_the_reason_for_a_missing_exit_code(world):
    world.write(task("exit 0"))
    world.on("GET", LOGS, refuse(404), times=None)
    result = run(world)
    assert (result.code, "never sent a line of its log" in result.err) == (3, True)
