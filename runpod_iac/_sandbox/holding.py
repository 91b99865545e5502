"""Answers that Runpod keeps a client waiting for.

A route only says how long the wait is. The transport waits afterwards, when the account is no longer locked.
"""

from __future__ import annotations

import httpx

from runpod_iac._clock import Clock

_HELD_FOR = "held_for"


def held(response: httpx.Response, seconds: float) -> httpx.Response:
    response.extensions[_HELD_FOR] = seconds
    return response


def delivered(response: httpx.Response, clock: Clock) -> httpx.Response:
    """The response once its wait is over. Raises as a real connection would if the client gives up sooner."""
    if (seconds := response.extensions.pop(_HELD_FOR, 0)) <= 0:
        return response
    patience = response.request.extensions.get("timeout", {}).get("read") or seconds
    clock.sleep(min(seconds, patience))
    if seconds > patience:
        raise httpx.ReadTimeout("timed out", request=response.request)
    return response
