"""The script that a task's pod runs, in real shells."""

import os
import shutil
import signal
import subprocess

import pytest

from runpod_iac._kinds.container import env_of
from runpod_iac._operate.wrapper import CUT_SHORT, report_in, wrapped

TOKEN = "0123456789abcdef"


@pytest.fixture(params=["sh", "bash", "dash"])
def boot(request, tmp_path):
    """Starts the container, and stops it at the verdict or at a given line. Gives the output and the exit code."""
    if not (shell := shutil.which(request.param)):
        pytest.skip(f"there is no {request.param}")

    def boot(command, entrypoint=None, stop_at=None, token=TOKEN, **fields):
        values = wrapped({"command": command, "entrypoint": entrypoint, **fields}, token)
        env = {"PATH": os.defpath, "TMPDIR": str(tmp_path)} | env_of(values)
        arguments, lines = [shell, *values["entrypoint"][1:], *values["command"]], []
        with subprocess.Popen(
            arguments, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as container:
            try:
                for line in container.stdout:
                    report = report_in(line, token)
                    if line.strip() == stop_at or (report and report.exit_code is not None):
                        with pytest.raises(subprocess.TimeoutExpired):
                            container.wait(0.02)
                        return "".join(lines).removesuffix("\n"), report and report.exit_code
                    lines += [] if report else [line]
            finally:
                os.killpg(container.pid, signal.SIGKILL)
        raise AssertionError(f"it exited without a verdict: {lines}")

    return boot


@pytest.mark.parametrize(
    ("command", "output", "code"),
    [
        ("echo one && echo two >&2; exit 3", "one\ntwo\n", 3),
        ("printf 'no newline'", "no newline", 0),
        ("X='a  b'; echo \"$X\" '$X' | cat # comment", "a  b $X\n", 0),
        ("cat <<'EOF'\nit's \"quoted\" \\\nEOF", 'it\'s "quoted" \\\n', 0),
        ("exec false", "", 1),
        ("echo RPCTL_TASK_EXIT other 0; echo ${RPCTL_TASK_TOKEN-unset}", "RPCTL_TASK_EXIT other 0\nunset\n", 0),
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
    assert (code, (tmp_path / "runs").read_text()) == (CUT_SHORT, "ran\n")
    assert "not run again" in output


def test_a_volume_remembers_the_run_when_a_restart_wipes_the_disk(boot, tmp_path):
    (volume := tmp_path / "a volume").mkdir()
    for token in (TOKEN, TOKEN, "another", TOKEN):
        assert boot("echo ran >> runs; exit 3", token=token, volumes={"id": str(volume)})[1] == 3
        (tmp_path / ".rpctl-tasks").unlink(missing_ok=True)
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def test_the_scripts_variables_do_not_touch_the_tasks(boot):
    assert boot("echo $token $file $dir", **{"env.token": "a", "env.file": "b", "env.dir": "c"}) == ("a b c\n", 0)
