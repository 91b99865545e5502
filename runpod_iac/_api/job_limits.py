"""Staying inside the limits that each job route of each endpoint has. Their answers do not say what is left."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from runpod_iac._api.client import Api
from runpod_iac._api.deadline import CHECK_INTERVAL

# How many requests in how many seconds, and how many at once. Runpod allows 1,000 of `run` in 10 seconds, 100 of
# `cancel`, and 2,000 of each other route. These stay just below, since the network can bunch requests together.
# Only cancels may go in one burst, because someone is waiting for them.
_LIMITS = {"run": (24, 0.25, 200), "cancel": (96, 10.0, 20)}
_OTHERS = (48, 0.25, 400)


class RouteLimit:
    """Hands out turns, so that no stretch of `seconds` has more than `count` of them."""

    def __init__(self, count: int, seconds: float, at_once: int) -> None:
        self._seconds = seconds
        self._turns: deque[float] = deque(maxlen=count)
        self._places = threading.Semaphore(at_once)
        self._lock = threading.Lock()
        self._asked_at = 0.0

    @contextmanager
    def turn(self, api: Api) -> Iterator[None]:
        while not self._places.acquire(timeout=CHECK_INTERVAL):
            api.sleep(0)
        try:
            if (wait := self._reserve(api)) > 0:
                api.sleep(wait)
            yield
        finally:
            self._places.release()

    def _reserve(self, api: Api) -> float:
        with self._lock:
            now = api.clock.now()
            if now < self._asked_at - self._seconds:
                # The clock was set back.
                self._turns.clear()
            self._asked_at, is_full = now, len(self._turns) == self._turns.maxlen
            self._turns.append(max(now, self._turns[0] + self._seconds) if is_full else now)
            return self._turns[-1] - now


_making = threading.Lock()


def limit_of(verb: str, url: str) -> RouteLimit:
    """Everything in this process that calls one route shares its limit."""
    with _making:
        return _limit_of(verb, url)


@lru_cache(maxsize=1024)
def _limit_of(verb: str, url: str) -> RouteLimit:
    return RouteLimit(*_LIMITS.get(verb, _OTHERS))
