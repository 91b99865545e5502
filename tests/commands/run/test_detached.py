"""A task outlives its terminal, and is found, read and stopped later."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.commands.helpers import ENDPOINT, LOGS, event, stream, task, until
from tests.support.process import RPCTL, served
from tests.support.volumes import use_gateway

VOLUME = '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n'
MOUNT = 'volumes = { data = "/data" }\n'
LONG = "sleep 3000; exit 7"


def detach(world, *arguments):
    return world.ok("run", "task.train", "--detach", *arguments).out.strip()


def follow_advice(world, text, after, *more):
    return world.ok(*shlex.split(re.search(rf"{after}, run: rpctl (.*)", text)[1]), *more)


def runs(world):
    return [(run["id"], run["state"], run["exit_code"]) for run in world.ok("status", "--json").json()["tasks"]]


@pytest.fixture
def with_volume(world):
    use_gateway(world)
    world.deploy(VOLUME + task(LONG, MOUNT))


@pytest.mark.slow
def test_a_detached_task_is_found_while_it_runs_and_after_its_pod_has_gone(world, with_volume):
    started = world.ok("run", "task.train", "--detach")
    pod = world.one("pod")["id"]
    assert (started.out, runs(world)) == (pod + "\n", [(pod, "running", None)])
    assert "with no `timeout`" in started.err
    log = world.ok("logs", "task.train")
    assert "task started" in log.out and "RPCTL_TASK" not in log.text
    world.clock.sleep(3010)
    assert runs(world) == [(pod, "exited", 7)]
    assert "exited with 7" in follow_advice(world, started.err, "To follow it").err
    world.clock.sleep(60)
    assert world.all("pod") == []
    for _ in range(2):
        status = world.ok("status").out
        assert f"task.train ({pod}) exited with 7." in status
        log = follow_advice(world, status, "For a log", "--tail", 1)
        assert (log.out, log.err) == ("task finished\n", "task.train: the command exited with 7\n")
        # An apply drops the pod from the state.
        world.deploy(VOLUME + task(LONG, MOUNT) + ENDPOINT)


@pytest.mark.slow
def test_nothing_else_ends_it(world, with_volume):
    first = detach(world)
    world.deploy(VOLUME + task("echo new", MOUNT) + ENDPOINT)
    second = world.ok("run", "task.train")
    assert f"also has a run in {first}" in second.err
    world.ok("rollback", "1", "--yes")
    world.deploy(VOLUME)
    world.write("")
    assert "task.train" in world.refused()
    assert [pod["id"] for pod in world.all("pod")] == [first]
    world.ok("run", "task.train", "--stop")
    assert world.all("pod") == []


def test_a_listing_that_lags_does_not_lose_the_run(world, with_volume):
    world.settings.list_lag = 600
    world.clock.sleep(600)
    pod = detach(world)
    world.ok("run", "task.train", "--detach")
    assert pod in [entry["record"]["id"] for entry in world.state()["tasks"]]


@pytest.mark.slow
def test_an_apply_that_needs_the_task_leaves_a_detached_run_alone(world, with_volume):
    detached = detach(world)
    world.deploy(VOLUME + task("echo new", MOUNT) + ENDPOINT + 'depends_on = ["task.train"]')
    assert [pod["id"] for pod in world.all("pod")] == [detached]
    assert [run[1:] for run in runs(world)] == [("running", None), ("exited", 0)]


@pytest.mark.slow
def test_one_of_several_runs_is_stopped(world, with_volume):
    first = detach(world)
    started = world.ok("run", "task.train", "--detach")
    second = started.out.strip()
    assert "--pod" in world.refused("run", "task.train", "--stop")
    assert f"For {first}, pass --pod" in world.ok("logs", "task.train").err
    follow_advice(world, started.err, "To stop it")
    assert runs(world) == [(first, "running", None), (second, "ended", None)]
    assert "left no exit code" in world.ok("logs", "task.train", "--pod", second).err
    assert first in world.refused("logs", "task.train", "--pod", "other")
    follow_advice(world, world.ok("status").out, "To end a run")
    assert (world.all("pod"), world.state().get("tasks")) == ([], None)
    assert "is not running" in world.ok("run", "task.train", "--stop").err


@pytest.mark.slow
def test_runs_that_end_unseen_keep_their_order(world, with_volume):
    pods = [detach(world), detach(world)]
    world.clock.sleep(4000)
    world.deploy(VOLUME + task(LONG, MOUNT) + ENDPOINT)
    assert [id for id, _, _ in runs(world)] == pods[::-1]


def test_the_newest_run_is_the_one_that_began_last(world):
    use_gateway(world)
    world.deploy(VOLUME + task("exit 1", MOUNT))
    detach(world)
    world.edit("exit 1", "exit 2")
    assert world.run("run", "task.train").code == 2
    for _ in ("while the first pod lingers", "once it is gone"):
        assert "exited with 2" in world.ok("logs", "task.train").err
        world.clock.sleep(60)


def test_with_no_s3_key_it_says_where_to_make_one(world, with_volume):
    pods = [detach(world), detach(world)]
    listed = [line for line in world.ok("status").out.splitlines() if f"({pods[0]})" in line]
    assert len(listed) == 1 and "running" in listed[0] and "an hour" in listed[0]
    world.clock.sleep(4000)
    world.env(RUNPOD_S3_ACCESS_KEY_ID=None)
    assert "Runpod's console" in world.refused("logs", "task.train")
    assert world.ok("status", "--detailed-exitcode").out.count("Runpod's console") == 1


def test_a_run_whose_log_comes_too_late_gets_its_exit_code_from_the_volume(world, with_volume):
    def asleep(request, forward):
        world.clock.sleep(4000)
        return forward()

    world.on("GET", LOGS, asleep)
    result = world.run("run", "task.train")
    assert (result.code, world.all("pod")) == (7, [])
    assert "task finished" in follow_advice(world, result.err, "For the end of its log").out


def test_standard_input_is_read_only_when_it_is_named(world):
    world.write("def score(x=0): ...", "main.py")
    world.write(task("true") + '[task.score]\ncode = "main.py"\nfunction = "main:score"\ncpu = "cpu3c-2"\n')
    reading, writing = os.pipe()
    os.write(writing, b'{"x": 1}')
    with open(reading) as stdin:
        world.patch.setattr(sys, "stdin", stdin)
        assert "--input" not in world.ok("run", "task.train").err
        result = world.ok("run", "task.score")
        assert result.json()["echo"] == {} and "pass --input -" in result.err
        os.close(writing)
        assert world.ok("run", "task.score", "--input", "-").json()["echo"] == {"x": 1}


def test_with_no_volume_it_says_what_is_lost(world):
    world.write(task(LONG))
    assert "go with the pod" in world.ok("run", "task.train", "--detach").err
    pod = world.one("pod")["id"]
    world.clock.sleep(4000)
    assert runs(world) == [(pod, "ended", None)]
    assert "its log went with the pod" in world.refused("logs", "task.train")


def test_a_secret_that_the_wrapper_missed_is_masked_when_the_log_is_read(world):
    use_gateway(world)
    world.env(HF_TOKEN="MARKERlongsecret")
    world.deploy(VOLUME + task("true", MOUNT + 'env.HF_TOKEN = "${env.HF_TOKEN}"'))
    world.ok("run", "task.train")
    (log,) = world.sandbox.volume_folder(world.one("volume")["id"]).glob(".rpctl/tasks/*.log")
    log.with_suffix(".old").write_bytes(b"key MARKERlo")
    log.write_bytes(b"ng\x1b[1msecret \xff\x07\n")
    assert world.ok("logs", "task.train").out == "key (secret) \ufffd\\x07\n"


def test_an_image_that_cannot_remove_its_pod_is_not_detached(world):
    world.write(task(LONG, image="acme/bare:v1"))
    result = world.run("run", "task.train", "--detach")
    assert (result.code, result.out, world.all("pod")) == (3, "", [])
    assert "was not started" in result.err and "no curl, wget or python3" in result.err


def test_a_pod_that_gets_no_answer_from_runpod_is_detached_with_a_warning(world):
    def log(request, forward):
        token = world.one("pod")["env"]["RPCTL_TASK_TOKEN"]
        return stream(*(event(f"2026-06-01T12:00:00Z/{word}", f"RPCTL_TASK_{word} {token}") for word in reports))

    reports = ("OFFLINE", "START")
    world.write(task(LONG))
    world.on("GET", LOGS, log, times=None)
    result = world.ok("run", "task.train", "--detach")
    assert result.out == world.one("pod")["id"] + "\n" and "got no answer from Runpod's API" in result.err


def test_the_words_of_a_run_leave_no_trace_in_the_state_and_their_credentials_are_masked(world):
    credential = "hf_MARKERabcdefghijklmnopqrstuvwxyz01"

    def log(request, forward):
        pod = world.all("pod")[0]
        assert not any(entry["record"].get("fields") for entry in world.state()["tasks"])
        lines = [f"got {credential}", f"RPCTL_TASK_EXIT {pod['env']['RPCTL_TASK_TOKEN']} 0"]
        return stream(*(event(f"2026-06-01T12:00:00Z/{number}", line) for number, line in enumerate(lines)))

    world.write(task("train"))
    world.on("GET", LOGS, log, times=None)
    result = world.ok("run", "task.train", "--", "--token", credential)
    assert result.out == "got (secret)\n" and "MARKER" not in result.err + world.on_disk()


@pytest.mark.slow
def test_a_pod_that_never_starts_is_not_left_to_bill(world):
    world.write(task(LONG, image="acme/stuck:v1"))
    assert (world.run("run", "task.train", "--detach", "--wait-timeout", "10s").code, world.all("pod")) == (3, [])


@pytest.mark.slow
def test_a_hang_up_leaves_the_task_to_remove_its_own_pod(world, start):
    world.write(task(LONG))
    running = start("run", "task.train")
    running.sees("created pod")
    assert running.end(signal.SIGHUP) == 129
    assert runs(world) == [(world.one("pod")["id"], "running", None)]
    world.clock.sleep(4000)
    assert world.all("pod") == []


@pytest.mark.slow
def test_after_a_hang_up_rpctl_stays_to_remove_a_pod_that_cannot(world, start):
    world.write(task("sleep 2; exit 7", image="acme/bare:v1"))
    running = start("run", "task.train")
    running.sees("task started")
    assert (running.end(signal.SIGHUP), world.all("pod")) == (7, [])


@pytest.mark.slow
def test_a_terminal_that_closes_with_no_signal_is_a_hang_up(world, start):
    world.write(task(LONG))
    terminal, device = pty.openpty()
    os.close(terminal)
    with served(world) as variables:
        ends = {"stdin": subprocess.DEVNULL, "stdout": device, "stderr": device}
        process = subprocess.Popen([*RPCTL, "run", "task.train"], env=os.environ | variables, **ends)
        try:
            until(lambda: process.poll() is not None)
        finally:
            process.kill()
            os.close(device)
    assert (process.wait(), len(world.all("pod"))) == (129, 1)
