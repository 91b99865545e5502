"""Running the user's code in a process of its own, so that even a hard crash can be reported."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .reporting import StartError

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Child:
    """One run of a program. `worker` tells it how things stand, over a socket, one JSON list to a line."""

    def __init__(self, on_ready: Callable[[], None] = lambda: None) -> None:
        self._on_ready = on_ready
        self._ours, self.channel = socket.socketpair()
        self._last_output = {sys.stdout: b"", sys.stderr: b""}
        self._error: StartError | None = None
        self.was_ready = self.was_stopped = False
        self.jobs: set[str] = set()
        """Those that it has taken and not finished."""
        self.exit_code = 0

    def run(self, words: list[str], folder: str, env: dict[str, str], fds: list[int]) -> None:
        pipe = subprocess.PIPE
        process = subprocess.Popen(words, cwd=folder, env=env, pass_fds=fds, stdout=pipe, stderr=pipe)
        self.channel.close()

        def pass_on(number: int, frame: Any) -> None:
            self.was_stopped |= number in (signal.SIGTERM, signal.SIGINT)
            with suppress(OSError):
                os.kill(process.pid, number)

        before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
        readers = [
            threading.Thread(target=self._copy_output, args=(process.stdout, sys.stdout), daemon=True),
            threading.Thread(target=self._copy_output, args=(process.stderr, sys.stderr), daemon=True),
            threading.Thread(target=self._listen, daemon=True),
        ]
        for reader in readers:
            reader.start()
        # As a container's first process, this one also has to collect the orphans of others.
        while (ended := os.wait())[0] != process.pid:
            pass
        for number, handler in before.items():
            signal.signal(number, handler)
        status = ended[1]
        process.returncode = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        self.exit_code = process.returncode
        # The child's own children may hold the pipes open.
        for reader in readers:
            reader.join(0.3)

    @property
    def output(self) -> str:
        """The end of what it printed, with its errors last."""
        return b"\n".join(each.strip() for each in self._last_output.values()).decode(errors="replace").strip()

    @property
    def error(self) -> StartError:
        message = f"The code's process exited with {self.exit_code}"
        if self.exit_code == 128 + signal.SIGKILL:
            message += " (it was killed, perhaps for want of memory)"
        # Once it serves, its standard output holds the log of other callers' jobs.
        output = self._last_output[sys.stderr].decode(errors="replace") if self.was_ready else self.output
        return self._error or StartError(message + ".", output)

    def _copy_output(self, pipe: Any, stream: Any) -> None:
        while chunk := pipe.read1():
            self._last_output[stream] = (self._last_output[stream] + chunk)[-4000:]
            with suppress(OSError):
                stream.buffer.write(chunk)
                stream.buffer.flush()

    def _listen(self) -> None:
        with suppress(OSError, ValueError), self._ours, self._ours.makefile("rb") as lines:
            for news, *details in map(json.loads, lines):
                if news == "ready":
                    self.was_ready = True
                    self._on_ready()
                    self._ours.sendall(b"\n")
                elif news == "failed":
                    self._error = StartError(*details)
                elif news == "took":
                    self.jobs.add(details[0])
                else:
                    self.jobs.discard(details[0])
