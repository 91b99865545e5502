"""Reads of Runpod that run in parallel."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from threading import Event
from typing import Any, Self, TypeVar

from runpod_iac._api.client import Api
from runpod_iac._threads import ThreadPool

T = TypeVar("T")

MAX_PARALLEL_READS = 16


class Reads:
    """Each read is sent once, however often it is started. Leaving the `with` stops those that are still running."""

    def __init__(self, api: Api) -> None:
        self._stop = Event()
        self._api = api.stopped_by(self._stop)
        self._pool = ThreadPool(MAX_PARALLEL_READS)
        self._started: dict[Hashable, Future[Any]] = {}

    def start(self, read: Callable[..., T], *arguments: Hashable) -> Future[T]:
        """Call `read` with the client and the arguments, on another thread."""
        if (key := (read, arguments)) not in self._started:
            self._started[key] = self._pool.submit(read, self._api, *arguments)
        return self._started[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._stop.set()
        self._pool.__exit__(kind)
