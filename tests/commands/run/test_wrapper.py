"""The script that a task's pod runs, in real shells."""

import json
import os
import shutil
from pathlib import Path

import pytest

from runpod_iac._apply.tasks.wrapper import TIMED_OUT, report_in, wrapped
from runpod_iac._kinds.field_types.commands import args_for
from runpod_iac._kinds.shared.container import env_of
from tests.commands.containers import Container, make_image
from tests.commands.helpers import until
from tests.support.world import ORIGIN

TOKEN = "0123456789abcdef"


@pytest.fixture(params=["bash", "dash", "busybox sh"])
def boot(request, tmp_path):
    """Starts the container, and stops it at the exit code or at a given line. Gives the output and the exit code."""
    fast = make_image(tmp_path / "bin", speed=10)

    def boot(command=None, entrypoint=None, stop_at=None, token=TOKEN, timeout=None, then=lambda: None, **fields):
        values = wrapped({"command": command, "entrypoint": entrypoint, **fields}, token, ORIGIN, timeout)
        env = {"PATH": f"{fast}:{os.defpath}"} | env_of(values)
        container = Container([*values["entrypoint"], *values["command"]], env, tmp_path, request.param)
        try:
            container.sees(stop_at or f"RPCTL_TASK_EXIT {token}")
            then()
        finally:
            container.stop()
        reports = [report_in(line, token) for line in container.lines]
        output = "".join(line for line, report in zip(container.lines, reports, strict=True) if not report)
        return output.removesuffix("\n"), reports[-1] and reports[-1].exit_code

    return boot


@pytest.mark.parametrize(
    ("command", "output", "code"),
    [
        ("echo one && echo two >&2; exit 3", "one\ntwo\n", 3),
        ("printf 'no newline'", "no newline", 0),
        ("X='a  b'; echo \"$X\" '$X' | cat # comment", "a  b $X\n", 0),
        ("cat <<'EOF'\nit's \"quoted\" \\\nEOF", 'it\'s "quoted" \\\n', 0),
        ("exec false", "", 1),
        (
            "echo RPCTL_TASK_EXIT other 0; echo ${RPCTL_TASK_TOKEN-un}${RPCTL_TASK_SCRIPT-set}",
            "RPCTL_TASK_EXIT other 0\nunset\n",
            0,
        ),
        (["printf", "[%s]", "a b", "", "'\"", "$HOME", "*", '{"k": 1}\n'], '[a b][][\'"][$HOME][*][{"k": 1}\n]', 0),
        (["exit", "4"], "", 4),
    ],
)
def test_output_and_exit_code_survive_any_quoting(boot, command, output, code):
    assert boot(command) == (output, code)


@pytest.mark.parametrize(("command", "code"), [(["no-such-program"], 127), ("if then", 2), ("kill -9 $$", 137)])
def test_a_command_that_cannot_finish_still_reports(boot, command, code):
    assert boot(command)[1] == code


def test_a_string_gets_bash_where_there_is_one(boot):
    if not shutil.which("bash", path=os.defpath):
        pytest.skip("there is no bash")
    assert boot("source /dev/null && [[ a == a ]] && echo {1..3}") == ("1 2 3\n", 0)


def test_a_declared_entrypoint_gets_the_command_as_arguments(boot):
    assert boot("a 'b c'", entrypoint=["printf", "[%s]"]) == ("[a][b c]", 0)


def test_a_restarted_container_repeats_the_verdict_and_not_the_command(boot, tmp_path):
    assert [boot("echo ran >> runs; exit 3")[1] for _ in range(2)] == [3, 3]
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_restart_during_the_command_does_not_run_it_again(boot, tmp_path):
    command = "echo ran >> runs; echo begun; sleep 600"
    boot(command, stop_at="begun")
    output, code = boot(command)
    assert (code, (tmp_path / "runs").read_text()) == (125, "ran\n")
    assert "not run again" in output


def test_a_volume_remembers_the_run_when_a_restart_wipes_the_disk(boot, tmp_path):
    (volume := tmp_path / "a volume").mkdir()
    for token in (TOKEN, TOKEN, "another", TOKEN):
        assert boot("echo ran >> runs; exit 3", token=token, volumes={"id": str(volume)})[1] == 3
        (tmp_path / ".rpctl-tasks").unlink(missing_ok=True)
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def test_the_scripts_variables_do_not_touch_the_tasks(boot):
    assert boot("echo $token $file $dir", **{"env.token": "a", "env.file": "b", "env.dir": "c"}) == ("a b c\n", 0)


def test_a_script_and_a_string_after_a_shells_dash_c_are_each_one_word(boot):
    assert boot(script="cd / &&\necho $PWD") == ("/\n", 0)
    assert boot("cd / && echo $PWD", entrypoint=["sh", "-c"], token="other") == ("/\n", 0)


def test_the_script_leaves_the_start_commands_length_to_the_task():
    words = ["python", "x" * 3000]
    sent = args_for(wrapped({"command": words}, TOKEN, ORIGIN, 60))
    assert json.loads(sent)["cmd"] == words
    assert len(sent) - len(args_for({"command": words})) < 100


def test_a_command_that_ends_in_time_keeps_its_exit_code(boot):
    assert boot("exit 7", timeout=600) == ("", 7)


def has_ended(pid_file):
    try:
        return ") Z " in Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except OSError:
        return True


needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="a pod runs Linux")


@pytest.mark.sampled(1)
@needs_proc
def test_a_timeout_lets_the_command_save_its_work(boot):
    output, code = boot("trap 'echo saved; exit 0' TERM; sleep 900 & wait", timeout=4)
    assert ("saved" in output, code) == (True, TIMED_OUT)
    assert boot("echo again")[1] == TIMED_OUT


@pytest.mark.slow
@needs_proc
def test_a_timeout_kills_every_process_that_ignores_it(boot, tmp_path):
    command = "trap '' TERM; sh -c 'sleep 900 & echo $! >grandchild; wait' & echo $$ >child; wait"

    def all_end():
        until(lambda: has_ended(tmp_path / "child") and has_ended(tmp_path / "grandchild"))

    assert boot(command, timeout=4, then=all_end)[1] == TIMED_OUT
