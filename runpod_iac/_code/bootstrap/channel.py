"""The worker's tie to the process that supervises it."""

from __future__ import annotations

import json
import signal
import socket
from contextlib import suppress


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
