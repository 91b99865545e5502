"""What the task's script leaves on a volume, in real shells."""

import json
import os
from contextlib import ExitStack

import pytest

from runpod_iac._apply.tasks.wrapper import KEPT_FOLDER, Request, wrapped
from runpod_iac._kinds.field_types.env import PLACEHOLDER
from runpod_iac._kinds.shared.container import env_of
from runpod_iac._kinds.task import Task
from runpod_iac._redaction import Redactor
from tests.commands.containers import Container, add_program, found, make_image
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

        def boot(command, shell="dash", timeout=None, request=Request(), sees=EXIT, declared=None, secrets=(), **env):  # noqa: B008
            values = {"command": command, "volumes": {"id": str(tmp_path / "a volume")}} | (declared or {})
            values = wrapped(values, "token", ORIGIN, timeout, request, Redactor(secrets))
            filled_in = {name: PLACEHOLDER.sub(r"MARKER \1*", value) for name, value in env_of(values).items()}
            env = {"PATH": f"{image}:{os.defpath}", "RUNPOD_POD_ID": "pod"} | filled_in | env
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


@pytest.mark.parametrize("awk", ["awk", "gawk", "busybox awk"])
def test_no_secret_reaches_the_volume(boot, tmp_path, kept, awk):
    program, _, applet = awk.partition(" ")
    add_program(tmp_path / "bin", "awk", f'exec "{found(program)}" {applet} "$@"')
    secrets = ["MARKER$(x)'\\.*", "{\r\n  MARKERline\r\n}", "db://me:MARKERpassword@db", "MARKERinside", "MARKERword"]
    declared = {f"env.{name}": value for name, value in zip(["A", "B", "C"], secrets, strict=False)}
    declared |= {"env.D": "a MARKERinside b", "env.E": "{{ RUNPOD_SECRET_e }}", "env.F": "x{{ RUNPOD_SECRET_f }}"}
    command = r"""env; printf '%s %s {}\n' "$A" "$A"; echo "MARKER"password MARKERword ${F#x} "$@" """
    request = Request(["hf_MARKERabcdefghijklmnopqrstuvwxyz01"])
    add_program(tmp_path / "bin", "curl", "true")
    secrets.append("another resource's")
    container = boot(command, request=request, declared=declared, secrets=secrets, RUNPOD_API_KEY="MARKERkey")
    until(lambda: EXIT in log_in(kept))
    assert "MARKER" not in log_in(kept) and "D=a (secret) b\n" in log_in(kept)
    assert "(secret) (secret) {}\n(secret) (secret) (secret) (secret)\n" in log_in(kept)
    assert "MARKERword" in container.text and "RPCTL_TASK_SECRETS" not in container.text


def test_a_pod_is_told_no_secret_that_it_does_not_hold_and_none_twice():
    values = {"command": "true", "volumes": {"id": "/data"}, "env.A": "MARKERmine"}
    sent = wrapped(values, "token", ORIGIN, None, redact=Redactor(["MARKERmine", "MARKERother"]))
    assert json.dumps(sent).count("MARKER") == 1


def test_an_image_with_no_awk_or_dd_keeps_no_log_but_gives_its_exit_code_and_result(boot, tmp_path, kept):
    image = make_image(tmp_path / "small", "mkdir", "cat", "mkfifo", "mv", "rm", "tee")
    container = boot('echo piece >"${RPCTL_TASK_RESULT#* }"; exit 3', PATH=str(image), RPCTL_TASK_INPUT="{}")
    assert container.text.endswith(f"piece\n\n{EXIT} 3\n")
    assert {path.name: path.read_text() for path in kept.iterdir()} == {
        "pod.exit": "token 3\n",
        "pod.result": "piece\n",
    }


def test_the_plan_leaves_enough_room_for_the_script():
    values = {"command": "true", "volumes": {"id": "/data"}}
    env = env_of(wrapped(values, "0" * 16, ORIGIN, 86400))
    variables, size = Task().wrapper_size(values)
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
    until((kept / "pod.log").exists)
    assert {path.name for path in kept.iterdir()} == {"new.log", "new.result", "notes.txt", "pod.exit", "pod.log"}


def test_a_full_volume_does_not_stop_the_command(boot, kept):
    (kept / "pod.log").symlink_to("/dev/full")
    (kept / "pod.exit").symlink_to("/dev/full")
    assert boot("echo one; exit 3").text.endswith(f"START token\none\n\n{EXIT} 3\n")


@pytest.mark.parametrize(
    ("curl", "report"),
    [
        ("echo 'SSL certificate problem' >&2; exit 60", "STAYS"),
        ("echo 'Could not resolve host' >&2; exit 6", "OFFLINE"),
        ("echo 'The requested URL returned error: 403' >&2; exit 22", "START"),
    ],
)
def test_a_detached_command_starts_unless_the_image_can_never_reach_runpod(boot, tmp_path, curl, report):
    starts = report != "STAYS"
    add_program(tmp_path / "bin", "curl", curl)
    for client in ("python3", "wget"):
        add_program(tmp_path / "bin", client, "exit 1")
    sees = EXIT if starts else "has no certificates"
    container = boot("touch ran", request=Request(is_detached=True), sees=sees, RUNPOD_API_KEY="key")
    until(lambda: starts or "3600" in (tmp_path / "bin/sleeps").read_text())
    assert (tmp_path / "ran").exists() == starts
    assert container.lines[0].endswith(f"RPCTL_TASK_{report} token\n")
