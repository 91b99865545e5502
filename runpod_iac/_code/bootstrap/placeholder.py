"""Answering a load balancer for an application that is not running."""

from __future__ import annotations

import os
import select
import socket
import threading
from contextlib import suppress

from .reporting import StartError


def health_paths() -> set[str]:
    return {"/ping", "/" + os.environ.get("HEALTH_CHECK_PATH", "ping").lstrip("/")}


class Placeholder:
    """Holds a load balancer's ports from the first moment, and answers on them while the application cannot.

    The application is later given these same sockets, so no connection is ever refused.
    """

    def __init__(self) -> None:
        port = os.environ.get("PORT") or "80"
        ports = {int(port), int(os.environ.get("PORT_HEALTH") or port)}
        host = os.environ.get("RPCTL_LISTEN_ON", "0.0.0.0")
        self.sockets = [socket.create_server((host, each), backlog=2048) for each in ports]
        self.error: StartError | None = None
        self._is_open = threading.Event()
        self._accepting = threading.Lock()
        for each in self.sockets:
            each.setblocking(False)
        threading.Thread(target=self._accept, daemon=True).start()

    def answer(self, error: StartError | None = None) -> None:
        self.error = error
        self._is_open.set()

    def step_aside(self) -> None:
        with self._accepting:
            self._is_open.clear()

    def _accept(self) -> None:
        while self._is_open.wait():
            for ready in select.select(self.sockets, [], [])[0]:
                with self._accepting, suppress(OSError):
                    if self._is_open.is_set():
                        threading.Thread(target=self._reply, args=(ready.accept()[0],), daemon=True).start()

    def _reply(self, connection: socket.socket) -> None:
        with suppress(OSError, IndexError), connection, connection.makefile("rb") as stream:
            connection.settimeout(10)
            path, head = stream.readline(65536).decode("latin-1").split()[1].partition("?")[0], b""
            while (line := stream.readline(65536)).strip():
                head += line.lower()
            is_probe, error, body = path in health_paths(), self.error, b""
            if not error:
                status = "204 No Content" if is_probe else "503 Service Unavailable\r\nRetry-After: 1"
            elif is_probe and b"user-agent: rpctl/" not in head:
                # Runpod sends requests only to a healthy worker, and they are how the reason reaches the user.
                status = "200 OK"
            else:
                status = (
                    "500 Internal Server Error\r\nX-Rpctl-Start-Failed: 1\r\nContent-Type: text/plain; charset=utf-8"
                )
                body = error.text.encode(errors="replace") + b"\n"
            connection.sendall(
                f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode()
            )
            connection.sendall(body)
            # Closing with a request's body unread would reset the connection, and lose the reply.
            connection.shutdown(socket.SHUT_WR)
            while stream.read(65536):
                pass
