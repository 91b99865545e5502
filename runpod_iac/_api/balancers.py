"""Calling a load balancer or a pod's proxy, and telling Runpod's own replies from those of the application."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import httpx

from runpod_iac._api.client import Api, Limits
from runpod_iac._api.errors import UnclearError
from runpod_iac._api.jobs import PAUSED
from runpod_iac._api.workers import WORKER_HEADER

PING_ADVICE = (
    "Runpod sends requests only to a worker that answers 200 at /ping, on the port in PORT_HEALTH or PORT, "
    "and bills one that never does."
)
NO_PERMISSION_ADVICE = "Calling an endpoint is a permission of its own: grant it to the API key."

_STARTING = (204, 502, 503, 504)
_NO_WORKER = (b"no workers available", b"timed out waiting for worker", b"endpoint_paused")


def ask(
    api: Api,
    url: str,
    seconds: float,
    wait: Callable[[str], None],
    *,
    with_key: bool = True,
    headers: Mapping[str, str] | None = None,
) -> httpx.Response | None:
    """Send one GET and return the whole reply. If none came, call `wait` with the reason and return None."""
    limits = Limits(seconds=seconds, idle=api.request_timeout)
    try:
        with api.exchange("GET", url, headers=headers, with_key=with_key, limits=limits) as response:
            response.read()
    except UnclearError as error:
        wait(error.message)
        return None
    return response


def worker_of(response: httpx.Response) -> str:
    """The id of the worker that answered, or nothing if the reply names none."""
    return str(response.headers.get(WORKER_HEADER, "")).strip()


def reached_no_worker(response: httpx.Response) -> bool:
    """Whether Runpod found no worker for the request.

    The status alone does not show this. An application can answer 400 or 409 too, and its work must not be repeated.
    """
    body = response.read().lower() if response.is_error else b""
    return any(words in body for words in _NO_WORKER)


def is_starting(response: httpx.Response) -> bool:
    """Whether a reply to a GET only says that no worker is ready yet."""
    is_turned_away = response.status_code in (400, PAUSED) and not worker_of(response)
    return response.status_code in _STARTING or is_turned_away or reached_no_worker(response)


def is_denied(response: httpx.Response) -> bool:
    """Whether Runpod refused the API key, as opposed to the application refusing the request."""
    return response.status_code in (401, 403) and not worker_of(response)
