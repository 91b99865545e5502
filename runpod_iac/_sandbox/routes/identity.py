"""The account itself: who it is, its limits and its SSH keys."""

from __future__ import annotations

import hashlib

import httpx

from runpod_iac._sandbox.call import Call, Refusal, Route, reply
from runpod_iac._sandbox.shapes import array, matching, record

_KEYS = record({"keys": array(matching(r"(ssh|ecdsa|sk)-\S+ \S+([ \t][^\r\n]*)?"))}, "keys")


def _member(call: Call) -> str:
    """Identify the caller among the organisation's members. Empty outside an organisation."""
    key = call.request.headers.get("Authorization", "")
    return f"-{hashlib.sha256(key.encode()).hexdigest()[:8]}" if key and call.settings.organization_id else ""


def ssh_keys_of(call: Call) -> list[str]:
    """Each member of an organisation has SSH keys of their own."""
    return list((call.account.get("account", f"ssh-keys{_member(call)}") or {}).get("keys", []))


def _account(call: Call) -> httpx.Response:
    return reply({"id": call.settings.account_id + _member(call), "email": "you@sandbox.invalid"})


def _organization(call: Call) -> httpx.Response:
    if not call.settings.organization_id:
        raise Refusal(404, "resource not found")
    role = {"id": "builtin:dev", "type": "builtin", "name": "Developer"}
    return reply({"id": call.settings.organization_id, "name": "sandbox", "role": role, "groups": []})


def _balance(call: Call) -> httpx.Response:
    return reply({"balanceAmount": 100, "billingMode": "PREPAID"})


def _limits(call: Call) -> httpx.Response:
    return reply({"spendRate": {"limit": 80, "current": 0}, "serverlessWorkers": {"limit": call.settings.worker_quota}})


def _ssh_keys(call: Call) -> httpx.Response:
    return reply({"keys": ssh_keys_of(call)})


def _replace_ssh_keys(call: Call) -> httpx.Response:
    call.account.put("account", {"id": f"ssh-keys{_member(call)}", **call.body(_KEYS)})
    return _ssh_keys(call)


ROUTES = [
    Route("GET", "/v2/account", "account", _account),
    Route("GET", "/v2/organization", "membership", _organization),
    Route("GET", "/v2/billing/balance", "billing", _balance),
    Route("GET", "/v2/account/limits", "account", _limits),
    Route("GET", "/v2/account/ssh-keys", "authentication", _ssh_keys),
    Route("PUT", "/v2/account/ssh-keys", "authentication", _replace_ssh_keys),
]
