"""Behaviour that depends on real time: answers that Runpod holds back, and its 500 for too many creates at once.

The transport applies both outside the account's lock. A route only says how long its answer is held back.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import httpx

from runpod_iac._clock import Clock
from runpod_iac._sandbox.call import Refusal

_HELD_FOR = "held_for"


def held(response: httpx.Response, seconds: float) -> httpx.Response:
    response.extensions[_HELD_FOR] = seconds
    return response


def delivered(response: httpx.Response, clock: Clock) -> httpx.Response:
    """Wait, and then return the response. Raises as a real connection would if the client times out first."""
    if (seconds := response.extensions.pop(_HELD_FOR, 0)) <= 0:
        return response
    timeout = response.request.extensions.get("timeout", {}).get("read") or seconds
    clock.sleep(min(seconds, timeout))
    if seconds > timeout:
        raise httpx.ReadTimeout("timed out", request=response.request)
    return response


_MAX_AT_ONCE = 2
_CREATE_SECONDS = 0.002
"""A create takes this much real time. Otherwise two creates would never overlap."""


class PodCreates:
    """Counts the creates in flight. It runs before the account is locked, because the lock would serialise them."""

    def __init__(self) -> None:
        self._places = threading.Semaphore(_MAX_AT_ONCE)

    def admit(self, request: httpx.Request, answer: Callable[[], httpx.Response]) -> httpx.Response:
        if (request.method, request.url.path) != ("POST", "/v2/pods"):
            return answer()
        if not self._places.acquire(blocking=False):
            response = Refusal(500, "Something went wrong. Please try again later.").response()
            response.request = request
            return response
        try:
            time.sleep(_CREATE_SECONDS)
            return answer()
        finally:
            self._places.release()
