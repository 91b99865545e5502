"""Answering for code that is not running, so that nobody waits for it in vain."""

from __future__ import annotations

import json
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from .reporting import StartError, say


def is_queue_worker() -> bool:
    return bool(os.environ.get("RUNPOD_WEBHOOK_GET_JOB"))


def health_paths() -> set[str]:
    return {"/ping", "/" + os.environ.get("HEALTH_CHECK_PATH", "ping").lstrip("/")}


def fail_jobs(error: StartError, seconds: float) -> None:
    """Take jobs as Runpod's SDK would, which may not be installed, and fail each one."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        url = os.environ["RUNPOD_WEBHOOK_GET_JOB"].replace("$ID", os.environ.get("RUNPOD_POD_ID", ""))
        try:
            job_id = json.loads(_ask(url + "&job_in_progress=0", None, seconds))["id"]
        except Exception as problem:
            # There was no job, or no answer.
            time.sleep(5 if getattr(problem, "code", 0) == 429 else 0.25)
        else:
            fail_job(job_id, error)


def fail_job(job_id: str, error: StartError) -> None:
    url = os.environ["RUNPOD_WEBHOOK_POST_OUTPUT"].replace("$RUNPOD_POD_ID", os.environ.get("RUNPOD_POD_ID", ""))
    report = {"error_type": "StartError", "error_message": error.message, "error_traceback": error.report}
    for pause in (1, 2, 0):
        try:
            _ask(url.replace("$ID", job_id) + "&isStream=false", {"error": json.dumps(report)}, 30)
            return say(f"Failed the job {job_id}.")
        except Exception as problem:
            say(f"Couldn't fail the job {job_id} ({problem}).")
            time.sleep(pause)
    return None


def _ask(url: str, body: Any, timeout: float) -> bytes:
    from urllib import request

    headers = {"Authorization": os.environ.get("RUNPOD_AI_API_KEY", ""), "User-Agent": "rpctl-bootstrap"}
    sent = request.Request(url, body and json.dumps(body).encode(), headers)
    # The SDK ignores proxies too.
    with request.build_opener(request.ProxyHandler({})).open(sent, timeout=timeout) as answer:
        return bytes(answer.read())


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
