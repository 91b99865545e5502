"""Sends one request to a load balancer. It has no queue, so rpctl itself waits for a worker to start."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from runpod_iac import _advice as advice
from runpod_iac._api import balancers
from runpod_iac._api.client import Api, Limits
from runpod_iac._api.errors import UnclearError
from runpod_iac._commands.invoke.http_options import Request
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.endpoint import endpoint_url, request_url
from runpod_iac._polling import Poller
from runpod_iac._wording import show_duration
from runpod_iac._workloads.lookup import Deployed

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_ATTEMPTS_WHEN_HEALTHY = 5
_SILENT_WAIT = 5.0


@contextmanager
def send(api: Api, endpoint: Deployed, request: Request, *, streaming: bool) -> Iterator[httpx.Response]:
    """Yield the unread response. An error status raises after the caller has read the body."""
    method, path, headers, body = request
    url, cold_start = endpoint_url(endpoint.live) + path, _ColdStart(api, endpoint)
    cold_start.wait_until_healthy()
    limits = (
        Limits(max(api.wait_timeout, api.request_timeout), api.request_timeout, math.inf) if streaming else Limits()
    )
    attempt = 0
    try:
        while True:
            attempt += 1
            with api.exchange(method, url, body, headers=headers, limits=limits) as response:
                # A 502 or 504 may have come after the work was done, so only a safe request is repeated.
                status = response.status_code
                may_repeat = status == 503 or (status in (502, 504) and method in _SAFE_METHODS)
                if not (balancers.reached_no_worker(response) or (may_repeat and attempt < _ATTEMPTS_WHEN_HEALTHY)):
                    yield response
                    break
            cold_start.wait(f"{path} answered {status}")
    except UnclearError as error:
        flags = "--request-timeout or --wait-timeout" if streaming else "--request-timeout"
        remedy = f"It was not sent again. If it only needs longer, raise {flags}."
        raise RpctlError(f"{method} {path} may or may not have been handled: {error.message}", remedy) from None
    if not response.is_success:
        logs = f"See {advice.quoted('logs', endpoint.address)}."
        remedy = balancers.NO_PERMISSION_ADVICE if balancers.is_denied(response) else logs
        raise RpctlError(f"{method} {path} answered {status} {response.reason_phrase}.", remedy)


class _ColdStart:
    """Waits for a worker to start, for at most --wait-timeout."""

    def __init__(self, api: Api, endpoint: Deployed) -> None:
        self._api = api
        self._endpoint = endpoint
        self._poller = Poller(api, api.wait_timeout)

    def wait_until_healthy(self) -> None:
        """Poll the health path, which wakes a worker. Unlike the user's request, it is always safe to repeat."""
        live = self._endpoint.live
        url = request_url(live, "health") or endpoint_url(live) + "/ping"
        while True:
            # Runpod holds a request while a worker starts. The first request has a short timeout, so that the user
            # hears about the wait.
            seconds = max(self._poller.left, _SILENT_WAIT) if self._poller.turns else _SILENT_WAIT
            if response := balancers.ask(self._api, url, min(seconds, self._api.request_timeout), self.wait):
                if not balancers.is_starting(response):
                    return
                self.wait(f"its health path answered {response.status_code}")

    def wait(self, because: str) -> None:
        address = self._endpoint.address
        if not (self._poller.turns or self._poller.is_over):
            self._api.say(f"Waiting for a worker of {address} to start.")
        if not self._poller.wait():
            raise RpctlError(
                f"No worker of {address} was ready within {show_duration(self._api.wait_timeout)}: {because}.",
                f"{balancers.PING_ADVICE} See {advice.quoted('logs', address)}, or raise --wait-timeout.",
            )
