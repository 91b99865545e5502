"""One start of a container, as a local process."""

from __future__ import annotations

import http.client
import os
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import closing, suppress
from pathlib import Path

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_MAX_LINE_LENGTH = 16384
_SETTLING_SECONDS = 3.0
"""How long a pod's command runs before the clock may skip. One that fails at once has done so by then."""


class Container:
    """Runs the words under `keeper`, and collects what they print."""

    def __init__(self, words: list[str], env: dict[str, str], folder: Path, ports: dict[str, int]) -> None:
        self.ports = ports
        self.is_stopping = self.is_healthy = False
        self._folder = folder
        self._lines: deque[str] = deque()
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", _KEEPER, str(folder), *words],
            env=env,
            cwd=folder / "home",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C in the terminal is for rpctl, which may still need the container for a rollback.
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._keeper.stdout
        with self._keeper.stdout as pipe:
            while line := pipe.readline(_MAX_LINE_LENGTH):
                self._lines.append(line.decode(errors="replace").rstrip("\r\n"))

    def new_lines(self) -> list[str]:
        return [self._lines.popleft() for _ in range(len(self._lines))]

    @property
    def exit_code(self) -> int | None:
        """Return the exit code, or None while it runs. Once there is a code, all output has been read."""
        if self._keeper.poll() is not None:
            self.kill()
            self._reader.join(1)
        return self._keeper.returncode

    def stop(self) -> None:
        """Send TERM, and KILL a few seconds later."""
        if not self.is_stopping and self._keeper.stdin:
            self.is_stopping = True
            with suppress(OSError, ValueError):
                os.write(self._keeper.stdin.fileno(), b".")

    def kill(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(10)

    @property
    def has_settled(self) -> bool:
        """Whether a pod's own command, which the bootstrap starts after the install, has run for a moment."""
        with suppress(OSError):
            return time.time() - (self._folder / f"tmp/rpctl-started-{os.getuid()}").stat().st_mtime > _SETTLING_SECONDS
        return False

    def watch_health(self, port: int) -> None:
        """Ask /ping, as a load balancer does, until it answers 200."""

        def ask() -> None:
            while not self.is_healthy and self._keeper.returncode is None:
                time.sleep(0.03)
                connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
                with suppress(OSError, http.client.HTTPException), closing(connection):
                    connection.request("GET", "/ping")
                    self.is_healthy = connection.getresponse().status == 200

        threading.Thread(target=ask, daemon=True).start()

    def listens_on(self, port: str) -> bool:
        with suppress(OSError, KeyError), socket.create_connection(("127.0.0.1", self.ports[port]), timeout=0.2):
            return True
        return False
