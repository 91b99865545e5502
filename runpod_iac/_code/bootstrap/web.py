"""Serving an ASGI or a WSGI application with uvicorn, on the sockets that the supervisor holds."""

from __future__ import annotations

import inspect
import socket
from collections.abc import Iterator
from typing import Any

from .channel import Supervisor
from .loading import Entry
from .placeholder import health_paths
from .reporting import StartError

# Longer than a load balancer keeps an idle connection, or it would send requests on one that is being closed.
_KEEP_ALIVE = 120


def serve_app(settings: dict[str, Any], supervisor: Supervisor) -> None:
    uvicorn = __import__("uvicorn")
    entry = Entry(settings["entry"])
    entry.load()
    app = entry.find()
    if _takes(app, 0) and not _takes(app, 9):
        app = app()
    is_wsgi = _takes(app, 2) and not _takes(app, 3)
    if not (is_wsgi or _takes(app, 3)):
        raise StartError(f"{entry.text} is not an ASGI or WSGI application, or a plain function that returns one.")
    config = uvicorn.Config(
        _with_ping(_from_wsgi(app) if is_wsgi else app),
        interface="asgi3",
        lifespan="off" if is_wsgi else "auto",
        timeout_keep_alive=_KEEP_ALIVE,
        forwarded_allow_ips="*",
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


def _takes(app: Any, count: int) -> bool:
    """Whether it can be called with so many arguments: none for a factory, two for WSGI and three for ASGI."""
    try:
        inspect.signature(app).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        # Compiled code may not tell its signature.
        return count == 3
    return True


def _from_wsgi(app: Any) -> Any:
    def complete(environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        """uvicorn's adapter neither closes a response, nor says that a body of unknown length can be read."""
        body = app({**environ, "wsgi.input_terminated": True}, start_response)
        try:
            # `yield from` would close it a second time.
            for chunk in body:  # noqa: UP028
                yield chunk
        finally:
            getattr(body, "close", lambda: None)()

    return __import__("uvicorn.middleware.wsgi").middleware.wsgi.WSGIMiddleware(complete)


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
