"""Finds the endpoint to call."""

from __future__ import annotations

import threading
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.endpoint import LOAD_BALANCER
from runpod_iac._stack.model import Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._workloads.lookup import Deployed, find, find_endpoint

_KEPT_SECONDS = 60


class _Found(NamedTuple):
    endpoint: Deployed
    at: float


_found: dict[tuple[object, ...], _Found] = {}
_lock = threading.Lock()


def endpoint_to_call(api: Api, stack: Stack, ledger: Ledger, typed: str) -> Deployed:
    if typed in stack.tasks:
        raise RpctlError(f"{typed} is a task.", f"Run it with {advice.quoted('run', typed)}.")
    return find_endpoint(api, stack, ledger, typed)


def as_queue(endpoint: Deployed) -> Deployed:
    if endpoint.live.values["type"] == LOAD_BALANCER:
        remedy = f"Call its URL with an HTTP client, or use {advice.quoted('invoke', endpoint.address)}."
        raise RpctlError(f"{endpoint.address} is a load balancer, which takes no jobs.", remedy)
    return endpoint


def recent_queue(api: Api, stack: Stack, ledger: Ledger, typed: str, *, may_be_paused: bool = False) -> Deployed:
    """Find a queue for a program that may send jobs in a loop, which must not spend the management API's quota.

    Runpod is asked again after a minute, or as soon as an apply has changed the state.
    """
    key = (api.origin, api.key, ledger.store.location, ledger.digest, typed)
    with _lock:
        now = api.clock.now()
        if (found := _found.get(key)) and 0 <= now - found.at < _KEPT_SECONDS:
            return found.endpoint
        if may_be_paused:
            endpoint = as_queue(find(api, stack, ledger, typed, ("endpoint",)))
        else:
            endpoint = as_queue(endpoint_to_call(api, stack, ledger, typed))
        for old in [each for each, found in _found.items() if now - found.at >= _KEPT_SECONDS]:
            del _found[old]
        if endpoint.live.values["workers.max"]:
            _found[key] = _Found(endpoint, now)
        return endpoint
