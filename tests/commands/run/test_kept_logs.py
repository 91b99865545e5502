"""What the task's script leaves on a volume, in real shells."""

import json
import os
from contextlib import ExitStack

import pytest

from runpod_iac._apply.tasks.wrapper import KEPT_FOLDER, Request, wrapped
from runpod_iac._kinds.shared.container import env_of
from runpod_iac._kinds.task import Task
from tests.commands.containers import Container, add_program, make_image
from tests.commands.helpers import until
from tests.support.world import ORIGIN

EXIT = "RPCTL_TASK_EXIT token"


@pytest.fixture
def kept(tmp_path):
    (folder := tmp_path / "a volume" / KEPT_FOLDER).mkdir(parents=True)
    return folder


@pytest.fixture
def boot(tmp_path, kept):
    image = make_image(tmp_path / "bin", speed=10)
    with ExitStack() as containers:

        def boot(command, shell="dash", timeout=None, request=Request(), sees=EXIT, **env):  # noqa: B008
            values = {"command": command, "volumes": {"id": str(tmp_path / "a volume")}}
            values = wrapped(values, "token", ORIGIN, timeout, request)
            env = {"PATH": f"{image}:{os.defpath}", "RUNPOD_POD_ID": "pod"} | env_of(values) | env
            container = Container([*values["entrypoint"], *values["command"]], env, tmp_path, shell)
            containers.callback(container.stop)
            container.sees(sees)
            return container

        yield boot


def log_in(kept):
    return "".join(path.read_text() for path in (kept / "pod.old", kept / "pod.log") if path.exists())


@pytest.mark.parametrize("shell", ["bash", "dash", "busybox sh"])
def test_the_log_and_the_exit_code_are_kept_though_a_child_lives_on(boot, kept, shell):
    container = boot("echo one; echo two >&2; echo three >/dev/stdout; sleep 9000 & exit 3", shell)
    until(lambda: log_in(kept) == container.text)
    assert f"one\ntwo\nthree\n\n{EXIT} 3\n" in container.text
    assert (kept / "pod.exit").read_text() == "token 3\n"


def test_the_plan_leaves_enough_room_for_the_script():
    env = env_of(wrapped({"command": "true", "volumes": {"id": "/data"}}, "0" * 16, ORIGIN, 86400))
    variables, size = Task.wrapper_size
    assert len(env) == variables and size - 1000 < len(json.dumps(env)) < size


@pytest.mark.slow
def test_a_timeout_does_not_end_the_log(boot, kept):
    boot("trap 'echo saved; exit' TERM; sleep 9000 & wait", timeout=2)
    until(lambda: f"saved\n\n{EXIT} 124" in log_in(kept))
    assert (kept / "pod.exit").read_text() == "token 124\n"


@pytest.mark.slow
def test_only_the_end_of_a_long_log_is_kept(boot, kept):
    container = boot("seq -f %0999g 30000")
    until(lambda: EXIT in log_in(kept))
    assert len(container.text) > 30_000_000
    assert container.text.endswith(log_in(kept))
    assert 4 << 20 < len(log_in(kept)) <= 16 << 20


def test_the_oldest_logs_make_room_and_nothing_else_does(boot, kept):
    for age, name in enumerate(["new.log", "new.result", "old.log", "old.exit", "notes.txt"]):
        (kept / name).touch()
        os.truncate(kept / name, 90_000_000)
        os.utime(kept / name, (1e9 - age, 1e9 - age))
    boot("true")
    assert {path.name for path in kept.iterdir()} == {"new.log", "new.result", "notes.txt", "pod.exit", "pod.log"}


def test_a_full_volume_does_not_stop_the_command(boot, kept):
    (kept / "pod.log").symlink_to("/dev/full")
    (kept / "pod.exit").symlink_to("/dev/full")
    assert boot("echo one; exit 3").text.endswith(f"START token\none\n\n{EXIT} 3\n")


@pytest.mark.parametrize(
    ("curl", "starts"), [("exit 60", False), ("echo 'The requested URL returned error: 403' >&2; exit 22", True)]
)
def test_a_detached_command_starts_only_if_the_pod_can_reach_runpod(boot, tmp_path, curl, starts):
    add_program(tmp_path / "bin", "curl", curl)
    for client in ("python3", "wget"):
        add_program(tmp_path / "bin", client, "exit 1")
    sees = EXIT if starts else "cannot reach Runpod's API"
    boot("touch ran", request=Request(is_detached=True), sees=sees, RUNPOD_API_KEY="key")
    until(lambda: starts or "3600" in (tmp_path / "bin/sleeps").read_text())
    assert (tmp_path / "ran").exists() == starts
