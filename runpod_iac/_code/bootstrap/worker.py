"""The process that imports the user's code, and hands it to Runpod's SDK or to uvicorn."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import site
import socket
import sys
from contextlib import suppress
from typing import Any

from .reporting import StartError


class Supervisor:
    """The other end of `supervising.Child`."""

    def __init__(self, fd: int) -> None:
        self._channel = socket.socket(fileno=fd)
        self.is_told_ready = False

    def tell(self, *news: str) -> None:
        self._channel.sendall(json.dumps(news).encode() + b"\n")

    def ready(self) -> None:
        self.is_told_ready = True
        self.tell("ready")
        self._channel.recv(1)


def end_with_parent() -> None:
    """On Linux, have this process killed when its parent ends."""
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(1, signal.SIGKILL)


def main() -> None:
    settings: dict[str, Any] = json.loads(sys.argv[2])
    del sys.argv[1:]
    faulthandler.enable()
    end_with_parent()
    for fd in settings["fds"]:
        os.set_inheritable(fd, False)
    supervisor = Supervisor(settings["fds"][0])
    try:
        site.addsitedir(settings["packages"])
        # Images often switch bytecode off, and the cache of packages is much quicker with it.
        sys.dont_write_bytecode = False
        if settings["run"] == "app":
            from .web import serve_app

            serve_app(settings, supervisor)
        else:
            from .jobs import serve_jobs

            serve_jobs(settings, supervisor)
    except BaseException as problem:
        if supervisor.is_told_ready:
            raise
        # After an exit, what the process printed says more than a traceback.
        if not isinstance(problem, SystemExit):
            error = StartError.of(problem)
            supervisor.tell("failed", error.message, error.details)
        elif isinstance(problem.code, str):
            sys.stderr.write(problem.code + "\n")
        # Threads that the code has started must not keep the process alive.
        code = getattr(problem, "code", 1)
        os._exit(code if isinstance(code, int) else 1)
