"""One request to a load balancer, which has no queue to hold it while a worker starts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from runpod_iac._api.client import Api
from runpod_iac._api.errors import UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import dig
from runpod_iac._kinds.endpoint import endpoint_url
from runpod_iac._kinds.values import show_duration
from runpod_iac._operate.deployed import Deployed

_STARTING = (204, 502, 503, 504)
_SAFE = ("GET", "HEAD", "OPTIONS")
_ATTEMPTS_WHEN_HEALTHY = 5
_LONGEST_PAUSE = 4.0


@contextmanager
def request(api: Api, endpoint: Deployed, method: str | None, path: str, body: Any) -> Iterator[httpx.Response]:
    """The response, still to be read. After that, an error status raises."""
    method = (method or ("GET" if body is None else "POST")).upper()
    if not re.fullmatch("[A-Z]+", method):
        raise RpctlError(f'"{method}" is not an HTTP method.', "Write it like --method POST.")
    path, cold_start = "/" + path.lstrip("/"), _ColdStart(api, endpoint)
    cold_start.wait_until_healthy()
    attempt = 0
    try:
        while True:
            attempt += 1
            with api.exchange(method, endpoint_url(endpoint.live) + path, body) as response:
                # A 502 or 504 may have come after the work was done, so only a safe request is repeated.
                is_untouched = response.status_code == 503 or (response.status_code in (502, 504) and method in _SAFE)
                if not (_has_no_worker(response) or (is_untouched and attempt < _ATTEMPTS_WHEN_HEALTHY)):
                    yield response
                    break
            cold_start.wait(f"{path} answered {response.status_code}")
    except UnclearError as error:
        remedy = "It was not sent again. If it only needs longer, raise --request-timeout."
        raise RpctlError(f"{method} {path} may or may not have been handled: {error.message}", remedy) from None
    if not response.is_success:
        remedy = f"See `rpctl logs {endpoint.address}`."
        if response.status_code in (401, 403):
            remedy = "Calling an endpoint is a permission of its own: grant it to the API key."
        raise RpctlError(f"{method} {path} answered {response.status_code} {response.reason_phrase}.", remedy)


def _has_no_worker(response: httpx.Response) -> bool:
    return response.is_error and b"no workers available" in response.read().lower()


class _ColdStart:
    def __init__(self, api: Api, endpoint: Deployed) -> None:
        self._api = api
        self._endpoint = endpoint
        self._deadline = api.clock.now() + api.wait_timeout
        self._pause = 0.0

    def wait_until_healthy(self) -> None:
        """The health path wakes a worker and is safe to ask again, which the request itself may not be."""
        live = self._endpoint.live
        url = dig(live.raw, "requestUrls.health") or endpoint_url(live) + "/ping"
        while True:
            try:
                with self._api.exchange("GET", url) as response:
                    if response.status_code not in _STARTING and not _has_no_worker(response):
                        return
                because = f"its health path answered {response.status_code}"
            except UnclearError as error:
                because = error.message
            self.wait(because)

    def wait(self, because: str) -> None:
        address, left = self._endpoint.address, self._deadline - self._api.clock.now()
        if left <= 0:
            raise RpctlError(
                f"No worker of {address} was ready within {show_duration(self._api.wait_timeout)}: {because}.",
                f"See `rpctl logs {address}`, or raise --wait-timeout.",
            )
        if not self._pause:
            self._api.say(f"Waiting for a worker of {address} to start ({because}).")
        self._pause = min(max(self._pause * 1.5, 0.5), _LONGEST_PAUSE)
        self._api.sleep(min(self._pause, left))
