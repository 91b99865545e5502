"""The in-memory sandbox."""

from __future__ import annotations

import copy
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from runpod_iac._clock import Clock, SkippingClock
from runpod_iac._sandbox import gate, meters, processes, routes, tasks, traffic
from runpod_iac._sandbox.account import Account, Json
from runpod_iac._sandbox.call import Call, Refusal, invalid, reply
from runpod_iac._sandbox.catalog import Catalog
from runpod_iac._sandbox.forwarding import Awaited, Forward, forwarded
from runpod_iac._sandbox.log_streams import LogStream
from runpod_iac._sandbox.logs import Events
from runpod_iac._sandbox.running.host import Host
from runpod_iac._sandbox.settings import Settings
from runpod_iac._sandbox.timing import PodCreates, delivered
from runpod_iac._sandbox.volume_gateway import GATEWAY_PATH

if TYPE_CHECKING:
    from runpod_iac._sandbox.volume_gateway.gateway import VolumeGateway

_CONSOLE = httpx.URL("https://sandbox.invalid")
_NO_REQUEST = httpx.Request("GET", _CONSOLE)
_CONTAINER_ENV = re.compile(r"/_sandbox/pods/([^/]+)/env")


class Sandbox(httpx.BaseTransport):
    """A Runpod account that answers for any host. Safe to share between threads and clients.

    It waits only where Runpod would hold an answer back. With `run_code` it runs containers that have code as
    processes of this machine, until `shut_down`.
    """

    _keeps_secrets = True

    def __init__(self, settings: Settings | None = None, clock: Clock | None = None, *, run_code: bool = False) -> None:
        self.settings = settings or Settings()
        self.clock = clock or Clock()
        self.catalog = Catalog()
        self._account = Account()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._pod_creates = PodCreates()
        self._may_run_code = run_code and os.name == "posix"
        self._host = Host(self._calling, self, self._files, keeps_secrets=self._keeps_secrets)
        if self._may_run_code and isinstance(self.clock, SkippingClock):
            self.clock.must_wait = self._is_busy

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path.startswith(f"{GATEWAY_PATH}/"):
            return self.gateway.answer(request)
        closed = self._closed
        response = self._pod_creates.admit(request, partial(self._answer, request, from_console=False))
        if isinstance(response, Events):
            return LogStream(response, partial(self._answer, from_console=True), self.clock, closed).open()
        if isinstance(response, Forward):
            return forwarded(request, response, partial(self._answer, request, from_console=True), closed)
        if isinstance(response, Awaited):
            return response.outcome(partial(self.call, "GET"), closed)
        return delivered(response, self.clock)

    def close(self) -> None:
        """End the log streams that are open now. The account stays, for other clients."""
        closed, self._closed = self._closed, threading.Event()
        closed.set()

    @property
    def runs_code(self) -> bool:
        return self._may_run_code and self.settings.run_code

    def stay(self) -> None:
        """From now on run the code of every command that shares the account, so that it stays warm between them."""
        if self.runs_code:
            self._host.begin(is_resident=True)

    def shut_down(self) -> None:
        """End the processes that this sandbox has started."""
        self._host.end()

    def volume_folder(self, volume_id: str) -> Path:
        """Where the files of a volume are."""
        return self._host.volume_folder(volume_id)

    @cached_property
    def gateway(self) -> VolumeGateway:
        """The S3 gateway to those files."""
        from runpod_iac._sandbox.volume_gateway.gateway import VolumeGateway

        return VolumeGateway(self._network_volume, self.volume_folder, lambda: self.settings.api_key)

    def _network_volume(self, volume_id: str) -> Json | None:
        with self._transaction():
            row = self._account.get("network-volumes", volume_id)
            return dict(row["doc"]) if row else None

    def _files(self) -> Path:
        return Path(self._temporary.name)

    @cached_property
    def _temporary(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="rpctl-account-")

    def _is_busy(self) -> bool:
        with self._lock:
            if not any(self._account.newest_first(processes.TABLE)):
                return False
        from runpod_iac._sandbox.running.runner import is_busy

        with self._calling(None) as call:
            return is_busy(call)

    @contextmanager
    def _calling(self, request: httpx.Request | None) -> Iterator[Call]:
        with self._transaction():
            yield (call := self._begin(request or _NO_REQUEST, from_console=True))
            meters.update(call)

    def call(self, method: str, path: str, json: Any = None) -> httpx.Response:
        """Act as someone in Runpod's console would: with no key, scopes or rate limit. A log ends at once."""
        return self._answer(httpx.Request(method, _CONSOLE.join(path), json=json), from_console=True)

    def objects(self, collection: str) -> list[Json]:
        """Return what GET shows for each object under /v2/`collection`, oldest first."""
        view = routes.COLLECTIONS[collection].view
        with self._calling(None) as call:
            shown = [view(call, row) for row in self._account.newest_first(collection)]
        return [copy.deepcopy(entry) for entry in reversed(shown)]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            yield
            self._account.changes.clear()

    def _begin(self, request: httpx.Request, from_console: bool) -> Call:
        host = self._host if self.runs_code else None
        call = Call(request, self._account, self.settings, self.catalog, self.clock.now(), from_console, host)
        call.volume_folder = self._host.volume_folder
        tasks.remove_finished(call)
        return call

    def _answer(self, request: httpx.Request, from_console: bool) -> httpx.Response:
        request.read()
        headers: dict[str, str] = {}
        with self._transaction():
            call = self._begin(request, from_console)
            try:
                response = _dispatch(call, headers)
            except Refusal as refusal:
                response = refusal.response()
            meters.update(call)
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
    if found := _CONTAINER_ENV.fullmatch(path):
        return reply(gate.container_env(call, call.find("pods", found[1], "pod")))
    route, call.path = routes.match(method, path)
    if is_management and not call.from_console:
        gate.authorize(call, route.scope)
    if is_management and method in ("GET", "DELETE") and call.request.content:
        raise invalid(f"$: a {method} request takes no body")
    traffic.catch_up(call)
    return route.handle(call)
