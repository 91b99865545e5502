"""Listings that the threads of one run share, so that many steps that look for an object cost one request."""

from __future__ import annotations

import threading
from collections import defaultdict

from runpod_iac._api.client import Api
from runpod_iac._kinds.schema.kind import Kind, Live


class SharedListings:
    """The latest listing of each kind. A thread that needs a newer listing fetches it for all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reading: dict[Kind, threading.Lock] = defaultdict(threading.Lock)
        self._latest: dict[Kind, tuple[float, dict[str, Live]]] = {}

    def since(self, api: Api, kind: Kind, time: float) -> dict[str, Live]:
        """The objects by id, from a listing that was asked for after `time`."""
        with self._lock:
            reading = self._reading[kind]
        with reading:
            if kind not in self._latest or self._latest[kind][0] <= time:
                self._latest[kind] = (api.clock.now(), {live.id: live for live in kind.list(api)})
            return self._latest[kind][1]
