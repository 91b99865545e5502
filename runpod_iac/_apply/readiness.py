"""Waiting for pods and clusters to start."""

from __future__ import annotations

import threading
from collections import Counter

from runpod_iac._api.client import Api
from runpod_iac._api.errors import UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._events import Event, Listener
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.starting import Starts
from runpod_iac._kinds.values import Values, show_duration
from runpod_iac._live.listings import SharedListings
from runpod_iac._polling import Poller

_OVERDUE_AFTER = 8
_STALLED_AFTER = 20
_FEWEST_TO_SHARE = 3


class Readiness:
    """The waits of one run. Each waits on a thread of its own, and together they stay inside the rate limit."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._lock = threading.Lock()
        self._listings = SharedListings()
        self._waiting: Counter[Kind] = Counter()

    def wait(self, api: Api, address: str, kind: Starts, live: Live, values: Values, restarted: Live | None) -> Live:
        """The object once it runs, or once it has stopped if `values` asks for that. Raises RpctlError otherwise.

        `live` is the latest reading. `restarted` is a reading from before this run restarted the container, if it did.
        """
        with self._lock:
            self._waiting[kind] += 1
        try:
            return self._wait(api, address, kind, live, values)
        finally:
            with self._lock:
                self._waiting[kind] -= 1

    def _read(self, api: Api, kind: Kind, id: str, since: float, *, is_overdue: bool) -> Live | None:
        if self._waiting[kind] < _FEWEST_TO_SHARE:
            return kind.get(api, id)
        # Listings may lag, so an object that they have lacked for long is asked for by itself.
        return self._listings.since(api, kind, since).get(id) or (kind.get(api, id) if is_overdue else None)

    def _wait(self, api: Api, address: str, kind: Starts, live: Live, values: Values) -> Live:
        poller = Poller(api, api.wait_timeout, first=0.25)
        moved_at, said, was_seen = poller.started, None, False
        while True:
            since = api.clock.now()
            poller.wait()
            is_overdue = api.clock.now() - poller.started >= _OVERDUE_AFTER
            try:
                now = self._read(api, kind, live.id, since, is_overdue=is_overdue)
                doing = kind.not_ready(now, values) if now else "gone" if was_seen else "not readable yet"
            except UnclearError as error:
                now, doing = None, error.message
            if doing is None and now:
                return now
            was_seen |= now is not None
            if doing != said:
                self._listener(Event("waiting", address, "verify", said := str(doing), live.id))
                moved_at = api.clock.now()
            has_stalled = kind.has_stalled(now) if now else doing == "gone" and is_overdue
            if has_stalled and api.clock.now() - moved_at >= _STALLED_AFTER:
                raise RpctlError(f"it is {doing}", "Its command may have ended, or someone may have stopped it.")
            if poller.is_over:
                raise RpctlError(
                    f"it is still {doing} after {show_duration(api.wait_timeout)}",
                    "If it only needs longer, raise --wait-timeout.",
                )
