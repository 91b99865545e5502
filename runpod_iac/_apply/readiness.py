"""Waiting for pods and clusters to start."""

from __future__ import annotations

import threading

from runpod_iac._api.client import Api
from runpod_iac._api.errors import UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._events import Event, Listener
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._polling import Poller
from runpod_iac._wording import show_duration

_STALLED_AFTER = 20
"""A pod can read as stopped for a moment while it restarts, and as missing just after it is created."""
_SECONDS_PER_REQUEST = 0.6
"""100 requests a minute. Runpod allows 180, and the run's writes need the rest."""
_BURST = 10
_LONGEST_PAUSE = 3.0
_MIN_READINGS = 20
"""A short wait reads more often, because a restart loop shows only in a series of readings."""


class Readiness:
    """Waits for objects to start. Each wait has its own thread, and together they stay inside the rate limit.

    The waits cannot share a listing, because a listing does not say whether a pod's container has started.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._queue = _RequestQueue()
        self._seen_ready: set[tuple[str, str]] = set()

    def wait(self, api: Api, address: str, kind: Starts, live: Live, values: Values, restarted: Live | None) -> Live:
        """The object once it runs, or once it has stopped if `values` asks for that. Raises RpctlError otherwise.

        `live` is the latest reading. `restarted` is a reading from before this run restarted the container, if it did.
        """
        longest = min(max(api.wait_timeout / _MIN_READINGS, _SECONDS_PER_REQUEST), _LONGEST_PAUSE)
        poller = Poller(api, api.wait_timeout, first=0.25, longest=longest, jitter=True)
        turns = _Turns(api, self._queue, poller)
        is_known = not restarted and _start_of(live) in self._seen_ready
        watch = None if is_known or not values.get("running", True) else kind.watch(api, turns, address, restarted)
        changed_at, said, was_seen = poller.started, None, False
        while True:
            poller.wait()
            turns.take()
            is_last, is_gone = poller.is_over, False
            try:
                now = kind.get(api, live.id)
                is_gone = was_seen and not now
                activity = kind.not_ready(now, values) if now else "gone" if is_gone else "not readable yet"
                if now and watch and activity is None:
                    activity = watch.activity(now, is_last=is_last)
            except UnclearError as error:
                now, activity = None, f"not readable ({error.message})"
            if now and activity is None:
                self._seen_ready.update([_start_of(now)] if watch else [])
                return now
            was_seen |= now is not None
            if activity != said:
                self._listener(Event("waiting", address, "verify", said := str(activity), live.id))
                changed_at = api.clock.now()
            if is_last or api.clock.now() - changed_at >= _STALLED_AFTER:
                _fail_if_stalled(kind, now, is_gone=is_gone)
            if is_last:
                raise RpctlError(
                    f"it is still {activity} after {show_duration(api.wait_timeout)}",
                    "If it only needs longer, raise --wait-timeout.",
                )


def _start_of(live: Live) -> tuple[str, str]:
    return live.id, str(live.raw.get("startedAt"))


def _fail_if_stalled(kind: Starts, live: Live | None, *, is_gone: bool) -> None:
    if is_gone:
        raise RpctlError("it is gone", "Someone may have deleted it. Plan again.")
    if live and kind.has_stalled(live):
        raise RpctlError(
            "it has stopped (EXITED)",
            "Runpod stops a pod whose image it cannot pull, so check `image` and `registry`. "
            "Someone may also have stopped it.",
        )


class _RequestQueue:
    """Hands out the times at which requests may be sent: a few at once, and then evenly spaced."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = 0.0

    def join(self, now: float, *, only_if_free: bool = False) -> float | None:
        with self._lock:
            moment = max(self._next, now - _BURST * _SECONDS_PER_REQUEST)
            if only_if_free and moment > now:
                return None
            self._next = moment + _SECONDS_PER_REQUEST
            return moment


class _Turns:
    """One wait's access to the queue. It never sleeps past the deadline of that wait."""

    def __init__(self, api: Api, queue: _RequestQueue, poller: Poller) -> None:
        self._api = api
        self._queue = queue
        self._poller = poller

    def take(self) -> None:
        now = self._api.clock.now()
        moment = self._queue.join(now) or now
        # Even a sleep of zero seconds ends the wait if the run has been interrupted.
        self._api.sleep(max(min(moment, self._poller.deadline) - now, 0))

    def take_if_free(self) -> bool:
        return self._queue.join(self._api.clock.now(), only_if_free=True) is not None
