"""Real processes whose streams are full, closed or missing."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from runpod_iac._terminal import outlet
from tests.apply.processes import PATIENCE, Hold
from tests.commands.helpers import task, until
from tests.support.process import RPCTL, served
from tests.support.stacks import ENDPOINT, VOLUME
from tests.support.world import refuse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and POSIX signals")

MANY_VARIABLES = ENDPOINT + "".join(f'env.V{number} = "{"x" * 4000}"\n' for number in range(40))


class Shell(ExitStack):
    """Starts rpctl against the world's account. Whatever it started ends with the test."""

    def __init__(self, world):
        super().__init__()
        self._world = world
        self._variables = os.environ | self.enter_context(served(world))

    def start(self, arguments, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | streams
        command = ["sh", "-c", f'exec "$@" {arguments}', "sh", *RPCTL]
        process = self.enter_context(subprocess.Popen(command, cwd=self._world.folder, env=self._variables, **streams))
        self.callback(process.kill)
        return process

    def pipe(self, *, full=False, blocking=True):
        """The file to read from, and the descriptor to give to rpctl. Close the latter to see the end of the file."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with suppress(BlockingIOError):
            while full:
                os.write(writer, b"\n" * 4096)
        os.set_blocking(writer, blocking)
        return self.enter_context(open(reader, "rb")), writer


@pytest.fixture
def shell(world):
    world.settings.pod_start = 0
    with Shell(world) as made:
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("redirect", ["2>&-", "<&- >&- 2>&-", ">/dev/full 2>/dev/full"])
def test_a_failed_apply_that_leaves_a_volume_exits_4(world, shell, redirect):
    world.write(VOLUME + ENDPOINT + 'depends_on = ["volume.data"]')
    world.on("POST", "/v2/serverless", refuse(400))
    world.on("DELETE", "/v2/network-volumes/.*", refuse(403), times=None)
    assert shell.start(f"apply --yes {redirect}").wait(PATIENCE) == 4
    assert world.one("volume")["id"] in str(world.state())


@pytest.mark.slow
def test_a_closed_descriptor_is_not_reused(world, shell):
    world.write(ENDPOINT)
    world.on("POST", "/v2/serverless", hold := Hold())
    shell.callback(hold.release)
    process = shell.start("apply --yes <&- >&- 2>&-")
    hold.reached()
    assert [os.readlink(f"/proc/{process.pid}/fd/{number}") for number in range(3)] == [os.devnull] * 3
    hold.release()
    assert process.wait(PATIENCE) == 0


@pytest.mark.slow
def test_a_closed_pipe_does_not_stop_an_apply(world, shell):
    world.write(ENDPOINT)
    reader, writer = shell.pipe()
    reader.close()
    assert shell.start("apply --yes", stdout=writer, stderr=writer).wait(PATIENCE) == 0
    os.close(writer)
    assert world.changes() == {}


@pytest.mark.slow
@pytest.mark.parametrize(("timeout", "number", "code"), [("1s", None, 124), ("1h", signal.SIGTERM, 130)])
def test_a_task_ends_with_its_output_unread_and_a_late_reader_loses_nothing(world, shell, timeout, number, code):
    world.write(task("sleep 3000", f'timeout = "{timeout}"'))
    reader, writer = shell.pipe(full=True)
    process = shell.start("run task.train", stdout=writer, stderr=writer)
    os.close(writer)
    if number:
        until(lambda: any(sent.path.endswith("/logs") for sent in world.requests))
        process.send_signal(number)
    assert (process.wait(PATIENCE), world.all("pod")) == (code, [])
    said = reader.read().decode()
    assert said.index("created pod") < said.index("removed pod") < said.index("Error: ")


@pytest.mark.slow
@pytest.mark.parametrize("blocking", [True, False])
def test_a_slow_reader_gets_the_whole_plan_in_order(world, shell, blocking):
    world.write(MANY_VARIABLES)
    reader, writer = shell.pipe(full=True, blocking=blocking)
    process = shell.start("plan --detailed-exitcode --out plan.json", stdout=writer, stderr=writer)
    os.close(writer)
    until((world.folder / "plan.json").exists)
    said = reader.read().decode().lstrip("\n")
    assert said.startswith(world.ok("plan").out + "Saved.")
    assert process.wait(PATIENCE) == 2


@pytest.mark.slow
def test_a_signal_ends_the_wait_for_a_reader(world, shell):
    world.write(MANY_VARIABLES)
    _, writer = shell.pipe(full=True)
    process = shell.start("plan --out plan.json", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.stderr.readline().startswith(b"Saved.")
    process.terminate()
    assert process.wait(PATIENCE) in (0, 1, 130)


def test_output_that_a_full_disk_lost_is_reported(shell):
    process = shell.start("schema >/dev/full", stderr=subprocess.PIPE)
    assert b"Couldn't write the output: No space left" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_plan_whose_requests_hang(world, shell, number):
    world.write(ENDPOINT)
    world.on("GET", "/v2/serverless", hold := Hold())
    shell.callback(hold.release)
    process = shell.start("plan --request-timeout 1h", stderr=subprocess.PIPE)
    hold.reached()
    process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=PATIENCE / 2)[1]
    assert process.returncode == 130


def test_what_a_library_prints_is_masked_too():
    script = (
        "import os, sys, warnings; from runpod_iac._cli import app, main\n"
        "app._run = lambda *_: warnings.warn('key ' + os.environ['RUNPOD_API_KEY']) or 0; main()"
    )
    variables = os.environ | {"RUNPOD_API_KEY": "rpa_MARKER0123456789"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=True)
    assert "key (secret)" in done.stderr


def test_a_backlog_keeps_its_order_and_its_limits(monkeypatch):
    monkeypatch.setattr(outlet, "MAX_IN_MEMORY", 1000)
    monkeypatch.setattr(outlet, "MAX_ON_DISK", 100_000)
    backlog, lines = outlet.Backlog(), [b"%09d\n" % number for number in range(12_000)]
    for line in lines:
        backlog.add(line)
    assert (backlog._in_memory, backlog.dropped) == (1000, 19_000)
    taken = b""
    while data := backlog.first(777):
        backlog.remove(len(data))
        taken += data
    assert taken == b"".join(lines[:10_100])


def test_an_outlet_loses_nothing_while_it_spills(monkeypatch):
    monkeypatch.setattr(outlet, "MAX_IN_MEMORY", 5000)
    reader, writer = os.pipe()
    sending, lines = outlet.Outlet(writer), [b"%099d\n" % number for number in range(20_000)]
    sender = threading.Thread(target=lambda: [sending.send(line) for line in lines])
    sender.start()
    with open(reader, "rb") as file:
        assert file.read(100 * len(lines)) == b"".join(lines)
    sender.join()
    assert sending.wait(PATIENCE)
    os.close(writer)
