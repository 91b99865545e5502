"""Watching Runpod. However many steps are waiting, they share one listing per round."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from runpod_iac._errors import RpctlError
from runpod_iac.api.client import Api
from runpod_iac.api.errors import UnclearError
from runpod_iac.apply.events import Event, Listener
from runpod_iac.kinds.base import Kind, Live
from runpod_iac.kinds.values import Values, show_duration

_LONGEST_PAUSE = 4.0
_STALLED_AFTER = 20
_FEWEST_TO_SHARE = 3


class Round(NamedTuple):
    since: float
    """A reading is news if it was asked for after this."""
    is_last: bool


def rounds(api: Api, seconds: float) -> Iterator[Round]:
    """The turns of a watch: one at once, then further and further apart, and the last when the time is up."""
    since = api.clock.now()
    deadline, pause = since + seconds, 0.5
    while api.clock.now() < deadline:
        yield Round(since, is_last=False)
        since = api.clock.now()
        api.sleep(min(pause, deadline - since))
        pause = min(pause * 2, _LONGEST_PAUSE)
    yield Round(max(since, deadline), is_last=True)


class Lookout:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._lock = threading.Lock()
        self._reading: dict[Kind, threading.Lock] = defaultdict(threading.Lock)
        self._latest: dict[Kind, tuple[float, dict[str, Live]]] = {}
        self._waiting: Counter[Kind] = Counter()

    def listing(self, api: Api, kind: Kind, since: float) -> dict[str, Live]:
        """A listing that was asked for after `since`."""
        with self._lock:
            reading = self._reading[kind]
        with reading:
            if kind not in self._latest or self._latest[kind][0] <= since:
                self._latest[kind] = (api.clock.now(), {live.id: live for live in kind.list(api)})
            return self._latest[kind][1]

    def wait_until_ready(self, api: Api, address: str, kind: Kind, live: Live, values: Values) -> Live:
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
        # Listings may lag, so what they have lacked for long is asked for by itself.
        return self.listing(api, kind, since).get(id) or (kind.get(api, id) if is_overdue else None)

    def _wait(self, api: Api, address: str, kind: Kind, live: Live, values: Values) -> Live:
        started = moved_at = api.clock.now()
        pause, said, was_seen = 0.25, None, False
        while True:
            since = api.clock.now()
            api.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            try:
                now = self._read(api, kind, live.id, since, is_overdue=pause == _LONGEST_PAUSE)
                doing = kind.not_ready(now, values) if now else "gone" if was_seen else "not readable yet"
            except UnclearError as error:
                now, doing = None, error.message
            if doing is None and now:
                return now
            was_seen |= now is not None
            if doing != said:
                self._listener(Event("waiting", address, "verify", said := str(doing), live.id))
                moved_at = api.clock.now()
            has_stalled = kind.has_stalled(now) if now else doing == "gone" and pause == _LONGEST_PAUSE
            if has_stalled and api.clock.now() - moved_at >= _STALLED_AFTER:
                raise RpctlError(f"it is {doing}", "Its command may have ended, or someone may have stopped it.")
            if api.clock.now() - started >= api.wait_timeout:
                raise RpctlError(
                    f"it is still {doing} after {show_duration(api.wait_timeout)}",
                    "If it only needs longer, raise --wait-timeout.",
                )
