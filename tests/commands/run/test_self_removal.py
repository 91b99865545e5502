"""A task's pod removes itself: the real script, in a real shell, against the sandbox on loopback."""

import json
import signal
import time
from contextlib import ExitStack

import httpx
import pytest

from runpod_iac._apply.tasks.wrapper import wrapped
from runpod_iac._kinds.field_types.commands import args_for
from runpod_iac._kinds.shared.container import env_of
from tests.commands.containers import SPEED, Container, add_program, make_image
from tests.commands.helpers import LOGS, event, task, until
from tests.sandbox.driver import MINIMAL
from tests.support.process import served
from tests.support.world import API_KEY, refuse

CLIENTS = ["curl", "wget", "busybox wget", "python3"]
POD = "/v2/pods/[^/]+"
# The sandbox's own play of the task then neither ends nor removes the pod, so only the real script can.
NEVER = " # sleep 99999"


def boot(world, folder, image, shell="dash"):
    """Start the container of the only pod as Runpod would, with the pod's own key."""
    pod = world.one("pod")
    args, env = json.loads(pod["args"]), world.console("GET", f"/_sandbox/pods/{pod['id']}/env")
    return Container([*args["entrypoint"], *args["cmd"]], env | {"PATH": str(image)}, folder, shell), env


@pytest.fixture
def alone(world, tmp_path):
    """Makes a task's pod and starts its container, with no rpctl to look after it."""
    with served(world) as variables, ExitStack() as containers:

        def alone(command, *programs, timeout=None, prepare=lambda image: None, **env):
            prepare(image := make_image(tmp_path / "bin", *programs))
            values = {"command": command + NEVER} | {f"env.{name}": value for name, value in env.items()}
            values = wrapped(values, "token", variables["RUNPOD_API_BASE_URL"], timeout)
            body = {**MINIMAL["pods"], "name": "task", "image": "bare", "args": args_for(values), "env": env_of(values)}
            world.console("POST", "/v2/pods", body)
            container, env = boot(world, tmp_path, image, "busybox sh" if "busybox wget" in programs else "dash")
            containers.callback(container.stop)
            return container, env

        yield alone


@pytest.fixture
def host(world, start, tmp_path):
    """Starts `rpctl run`, and then its pod's container, whose output becomes the pod's log."""
    containers = []

    def log(request, forward):
        def events():
            sent = 0
            while containers[0].process.poll() is None:
                for line in containers[0].lines[sent:]:
                    sent += 1
                    yield event(f"2026-06-01T12:00:00Z/{sent}", line.rstrip("\n")).encode()
                time.sleep(0.02)

        until(lambda: containers)
        return httpx.Response(200, headers={"Content-Type": "text/event-stream"}, content=events())

    def host(command, *programs, extra="", kill=False, speed=SPEED):
        world.write(task(command + NEVER, extra, image="acme/bare:v1"))
        world.on("GET", LOGS, log, times=None)
        running = start("run", "task.train")
        running.sees("created pod")
        if kill:
            running.end(signal.SIGKILL)
        containers.append(boot(world, tmp_path, make_image(tmp_path / "bin", *programs, speed=speed))[0])
        return running

    yield host
    for container in containers:
        container.stop()


def removals(world):
    """The requests that ask to remove or stop a pod, from now on."""
    seen = []
    world.on("DELETE|POST", POD + "(/action)?", lambda request, forward: seen.append(request) or forward(), None)
    return seen


def slept(tmp_path):
    return [int(seconds) for seconds in (tmp_path / "bin" / "sleeps").read_text().split() if seconds != "3600"]


@pytest.mark.sampled(1)
@pytest.mark.parametrize("client", CLIENTS)
def test_the_pod_removes_itself_with_its_own_key(world, alone, tmp_path, client):
    seen = removals(world)
    container, env = alone("exit 3", client, http_proxy="http://127.0.0.1:9")
    until(lambda: not world.all("pod"))
    (request,) = seen
    assert request.headers["authorization"] == f"Bearer {env['RUNPOD_API_KEY']}"
    assert request.headers["user-agent"].startswith("rpctl/")
    assert env["RUNPOD_API_KEY"] not in container.text
    if client != "busybox wget":
        assert env["RUNPOD_API_KEY"] not in (tmp_path / "bin" / "arguments").read_text()


@pytest.mark.slow
def test_a_task_never_bills_for_ever_though_rpctl_is_killed(world, host):
    host("true", "curl", kill=True)
    until(lambda: not world.all("pod"))
    assert API_KEY not in json.dumps([sent.body for sent in world.requests])
    assert world.ok("status", "--json").json()["leftovers"] == []


@pytest.mark.slow
def test_the_pod_enforces_its_timeout(world, alone, tmp_path):
    container, _ = alone("sleep 9000", "curl", timeout=20)
    until(lambda: not world.all("pod"))
    assert "RPCTL_TASK_TIMEOUT" in container.text
    assert {20, 35} <= set(slept(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_delete_is_tried_again_and_then_the_pod_stops_within_a_minute(world, alone, tmp_path, client):
    def only_stop(request, forward):
        return forward() if b"stop" in request.content else refuse(403)(request, forward)

    world.on("DELETE|POST", POD + "(/action)?", only_stop, times=None)
    alone("true", client)
    until(lambda: world.one("pod")["status"] == "EXITED")
    # A pause of 10 seconds is the time limit of a request, and runs beside it.
    assert [seconds for seconds in slept(tmp_path) if seconds != 10] == [35, 3, 3, 3, 3]


def test_an_outage_and_a_broken_client_are_outlasted(world, alone):
    world.on("DELETE", POD, refuse(503), times=2)
    alone("true", "wget", prepare=lambda image: add_program(image, "curl", "exit 77"))
    until(lambda: not world.all("pod"))


def test_a_tasks_own_key_goes_to_its_command_and_not_to_the_removal(world, alone):
    seen = removals(world)
    command = "echo $RUNPOD_API_KEY $RUNPOD_POD_ID ${RPCTL_TASK_RUNPOD_API_KEY-}."
    container, _ = alone(command, "curl", RUNPOD_API_KEY="mine", RUNPOD_POD_ID="other")
    until(lambda: not world.all("pod"))
    assert "mine other .\n" in container.lines
    assert "Bearer rpa_pod_" in seen[0].headers["authorization"]


def test_a_living_rpctl_reads_the_exit_code_and_removes_the_pod_first(world, host):
    seen = removals(world)
    running = host("echo done; exit 42", "curl", speed=1)
    assert (running.end(), world.all("pod")) == (42, [])
    assert [request.headers["authorization"] for request in seen] == [f"Bearer {API_KEY}"]
    assert "done\n" in running.text
    assert "Warning" not in running.text


@pytest.mark.slow
def test_a_living_rpctl_reports_the_scripts_timeout(world, host):
    running = host("trap 'echo saved; exit' TERM; sleep 900 & wait", extra='timeout = "1s"', speed=1)
    assert (running.end(), world.all("pod")) == (124, [])
    assert "saved\n" in running.text
    assert "timed out" in running.text


def test_an_image_with_no_client_draws_a_warning_and_rpctl_removes_the_pod(world, host):
    running = host("exit 6")
    assert (running.end(), world.all("pod")) == (6, [])
    assert "cannot remove itself. The image has no curl, wget or python3." in running.text
    assert "RPCTL_TASK" not in running.text
