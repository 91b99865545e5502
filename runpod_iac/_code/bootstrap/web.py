"""Serving an ASGI application with uvicorn, on the sockets that the supervisor holds."""

from __future__ import annotations

import socket
from typing import Any

from .loading import Entry
from .standing_in import health_paths
from .worker import Supervisor

# Longer than a load balancer keeps an idle connection, or it would send requests on one that is being closed.
_KEEP_ALIVE = 120


def serve_app(settings: dict[str, Any], supervisor: Supervisor) -> None:
    uvicorn = __import__("uvicorn")
    entry = Entry(settings["entry"])
    entry.load()
    config = uvicorn.Config(
        _with_ping(entry.find()), interface="asgi3", timeout_keep_alive=_KEEP_ALIVE, forwarded_allow_ips="*"
    )
    server = uvicorn.Server(config)
    start_up = server.startup

    async def start_up_and_tell(sockets: list[socket.socket]) -> None:
        await start_up(sockets)
        if server.started:
            supervisor.ready()

    server.startup = start_up_and_tell
    server.run([socket.socket(fileno=fd) for fd in settings["fds"][1:]])
    if not server.started:
        raise SystemExit(3)


def _with_ping(app: Any) -> Any:
    """The application answers a health check if it can. Not finding, redirecting or refusing it is no answer."""
    paths = health_paths()

    async def wrapped(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "http" or scope["path"] not in paths or scope["method"] not in ("GET", "HEAD"):
            await app(scope, receive, send)
            return
        has_answered = False

        async def send_if_answer(message: dict[str, Any]) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = not 300 <= message["status"] < 500
            if has_answered:
                await send(message)

        await app(scope, receive, send_if_answer)
        if not has_answered:
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]})
            await send({"type": "http.response.body", "body": b"ok"})

    return wrapped
