"""Running a command and measuring it with its children. Linux only: it reads /proc."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SAMPLE_EVERY = 0.02


class Usage(NamedTuple):
    code: int
    output: str
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """The most that the process and its children held in memory at one time."""
    written_bytes: int
    """By the process itself, without its output. Python's sockets do not count towards it."""


def run(command: list[str], folder: Path, environ: dict[str, str], kill_if: Callable[[], bool] | None = None) -> Usage:
    ended, peaks = threading.Event(), [0]

    def watch() -> None:
        while not ended.wait(_SAMPLE_EVERY):
            peaks.append(_memory(process.pid))
            if kill_if and kill_if():
                os.killpg(process.pid, signal.SIGKILL)
                return

    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            # Not reaped yet, so that its counters can be read and its id cannot pass to another process.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            seconds = time.perf_counter() - started
            written = _counters(process.pid, "io").get("wchar", 0)
        finally:
            ended.set()
            watcher.join()
            os.killpg(process.pid, signal.SIGKILL)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    cpu_seconds = used.ru_utime + used.ru_stime
    return Usage(
        process.returncode, text.decode(errors="replace"), seconds, cpu_seconds, max(peaks), max(written - len(text), 0)
    )


def _memory(pid: int) -> int:
    family = [_counters(member, "status") for member in _family(pid)]
    together = sum(status.get("VmRSS", 0) for status in family)
    # One process's own high-water mark catches a peak that fell between two samples.
    return 1024 * max(together, *(status.get("VmHWM", 0) for status in family))


def _family(leader: int) -> list[int]:
    """The members of its process group."""
    members = [leader]
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != leader and os.getpgid(pid) == leader:
                members.append(pid)
    return members


def _counters(pid: int, file: str) -> dict[str, int]:
    try:
        rows = [line.split() for line in Path(f"/proc/{pid}/{file}").read_text().splitlines()]
    except OSError:
        return {}
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdigit()}
