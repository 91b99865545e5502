"""A task's start command in a real shell, with only the programs that a test puts in its image."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from tests.commands.helpers import until

SPEED = 50
"""How many times faster than real time the container's `sleep` runs."""

_BUSYBOX = os.environ.get("RPCTL_TEST_BUSYBOX") or shutil.which("busybox")


def found(name):
    path = {"python3": sys.executable, "busybox": _BUSYBOX}.get(name) or shutil.which(name)
    return path or pytest.skip(f"there is no {name}")


def add_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def make_image(folder, *programs, speed=SPEED):
    """A folder to be the whole PATH. Each program notes its arguments in the file `arguments` there."""
    folder.mkdir()
    for program in programs:
        real, _, applet = program.partition(" ")
        note = f'echo {applet or real} "$*" >>"{folder}/arguments"'
        add_program(folder, applet or real, f'{note}\nexec "{found(real)}" {applet} "$@"')
    seconds = f'"$(($1 * 1000 / {speed}))e-3"'
    add_program(folder, "sleep", f'echo "$1" >>"{folder}/sleeps"\nexec "{found("sleep")}" {seconds}')
    return folder


class Container:
    """Runs until it is stopped. `lines` grows with what it prints."""

    def __init__(self, words, env, folder, shell="sh"):
        assert words[0] == "/bin/sh"
        real, _, applet = shell.partition(" ")
        self.lines = []
        self.process = subprocess.Popen(
            [found(real), *filter(None, [applet]), *words[1:]],
            cwd=folder,
            env={"TMPDIR": str(folder), **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.lines.append(line)

    @property
    def text(self):
        return "".join(self.lines)

    def sees(self, text):
        until(lambda: text in self.text or self.process.poll() is not None)
        assert self.process.poll() is None, f"it exited: {self.text}"

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
