"""The account itself: who it is, its limits and its SSH keys."""

from __future__ import annotations

import httpx

from runpod_iac.sandbox.call import Call, Route, reply
from runpod_iac.sandbox.shapes import array, matching, record

_KEYS = record({"keys": array(matching(r"(ssh|ecdsa|sk)-\S+ \S+([ \t][^\r\n]*)?"))}, "keys")


def _account(call: Call) -> httpx.Response:
    return reply({"id": call.settings.account_id, "email": "you@sandbox.invalid"})


def _limits(call: Call) -> httpx.Response:
    return reply({"spendRate": {"limit": 80, "current": 0}, "serverlessWorkers": {"limit": call.settings.worker_quota}})


def _ssh_keys(call: Call) -> httpx.Response:
    return reply({"keys": (call.account.get("account", "ssh-keys") or {}).get("keys", [])})


def _replace_ssh_keys(call: Call) -> httpx.Response:
    call.account.put("account", {"id": "ssh-keys", **call.body(_KEYS)})
    return _ssh_keys(call)


ROUTES = [
    Route("GET", "/v2/account", "account", _account),
    Route("GET", "/v2/account/limits", "account", _limits),
    Route("GET", "/v2/account/ssh-keys", "authentication", _ssh_keys),
    Route("PUT", "/v2/account/ssh-keys", "authentication", _replace_ssh_keys),
]
