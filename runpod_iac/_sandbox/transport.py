"""The in-memory sandbox."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from runpod_iac._clock import Clock
from runpod_iac._sandbox import gate, routes
from runpod_iac._sandbox.account import Account, Json
from runpod_iac._sandbox.call import Call, Refusal, invalid
from runpod_iac._sandbox.catalog import Catalog
from runpod_iac._sandbox.settings import Settings

_CONSOLE = httpx.URL("https://sandbox.invalid")


class Sandbox(httpx.BaseTransport):
    """A Runpod account that answers for any host. Safe to share between threads and clients; it never sleeps."""

    def __init__(self, settings: Settings | None = None, clock: Clock | None = None) -> None:
        self.settings = settings or Settings()
        self.clock = clock or Clock()
        self.catalog = Catalog()
        self._account = Account()
        self._lock = threading.Lock()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._answer(request, from_console=False)

    def call(self, method: str, path: str, json: Any = None) -> httpx.Response:
        """Act as someone in Runpod's console would: with no key, scopes or rate limit."""
        return self._answer(httpx.Request(method, _CONSOLE.join(path), json=json), from_console=True)

    def objects(self, collection: str) -> list[Json]:
        """What GET shows for each object under /v2/`collection`, oldest first."""
        view = routes.COLLECTIONS[collection].view
        with self._transaction():
            call = self._begin(httpx.Request("GET", _CONSOLE), from_console=True)
            shown = [view(call, row) for row in self._account.newest_first(collection)]
        return [copy.deepcopy(entry) for entry in reversed(shown)]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            yield
            self._account.changes.clear()

    def _begin(self, request: httpx.Request, from_console: bool) -> Call:
        return Call(request, self._account, self.settings, self.catalog, self.clock.now(), from_console)

    def _answer(self, request: httpx.Request, from_console: bool) -> httpx.Response:
        request.read()
        headers: dict[str, str] = {}
        with self._transaction():
            try:
                response = _dispatch(self._begin(request, from_console), headers)
            except Refusal as refusal:
                response = refusal.response()
        response.headers.update(headers)
        response.request = request
        return response


def _dispatch(call: Call, headers: dict[str, str]) -> httpx.Response:
    method, path = call.request.method, call.request.url.path
    is_management = path.startswith("/v2/")
    if not call.from_console and not path.startswith("/proxy/"):
        gate.authenticate(call)
        if is_management:
            gate.count_request(call, headers)
    route, call.path = routes.match(method, path)
    if is_management and not call.from_console:
        gate.authorize(call, route.scope)
    if is_management and method in ("GET", "DELETE") and call.request.content:
        raise invalid(f"$: a {method} request takes no body")
    return route.handle(call)
