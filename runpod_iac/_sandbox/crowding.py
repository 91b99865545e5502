"""Runpod answers 500 when three or more pods are created at once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import httpx

from runpod_iac._sandbox.call import Refusal

_MOST_AT_ONCE = 2
_CREATE_SECONDS = 0.002
"""Real time, without which no two creates would ever overlap."""


class PodCreates:
    """Counts the creates in flight. It stands before the account's lock, behind which they would take turns."""

    def __init__(self) -> None:
        self._places = threading.Semaphore(_MOST_AT_ONCE)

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
