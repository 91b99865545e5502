"""A program that runs one container's command, and makes sure that none of its processes stays behind.

Its arguments are a folder to remove at the end, and the command. Its standard input is a pipe from rpctl: a byte
asks the command to stop, and the end of the pipe, which even `kill -9` of rpctl brings, kills it at once.
"""

import ctypes
import glob
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

_GRACE = 3.0
_SET_PARENT_DEATH_SIGNAL, _ADOPT_ORPHANS = 1, 36


def _on_linux(option: int, value: int) -> None:
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _children() -> list[int]:
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with suppress(OSError, IndexError, ValueError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.split("/")[2]))
    return found


def _wait(command: "subprocess.Popen[bytes]", signals: int) -> None:
    """Wait until the command has ended or its time is up."""
    deadline = None
    while command.poll() is None:
        ready = select.select([0, signals], [], [], deadline and max(deadline - time.monotonic(), 0))[0]
        if signals in ready:
            if set(os.read(signals, 512)) != {signal.SIGCHLD}:
                return
        elif not (ready and os.read(0, 1)):
            return
        else:
            command.terminate()
            deadline = time.monotonic() + _GRACE


def _kill_all(command: "subprocess.Popen[bytes]") -> int:
    with suppress(OSError):
        os.killpg(command.pid, signal.SIGKILL)
    exit_code = command.wait()
    # Those that have left the process group became children of this process when their parents ended.
    while children := _children():
        for child in children:
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    return exit_code if exit_code >= 0 else 128 - exit_code


def main(folder: str, *words: str) -> int:
    _on_linux(_ADOPT_ORPHANS, 1)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: None)
    try:
        command = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: _on_linux(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
        )
        _wait(command, signals)
        return _kill_all(command)
    except OSError as error:
        sys.stderr.write(f"exec {words[0]}: {error.strerror}\n")
        return 127
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
