"""The checks that run before a route: the key, its scopes and the rate limits."""

from __future__ import annotations

import hashlib
import json
import math
from contextlib import suppress

from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal

POD_KEY = "rpa_pod_"

_JOB_WINDOW = 10
_JOB_RATES = {"run": 1000, "runsync": 2000, "status": 2000, "stream": 2000, "cancel": 100, "purge-queue": 2}
"""How many requests each route of each endpoint takes in one window."""


def authenticate(call: Call) -> None:
    scheme, _, token = call.request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "missing bearer token")
    if token.strip().startswith(POD_KEY):
        _admit_pod(call, token.strip())
    elif call.settings.api_key not in (None, token.strip()):
        raise Refusal(401, "invalid or expired API key")


def container_env(call: Call, pod: Row) -> Json:
    """Return the env of the pod's container. The pod's own variables override Runpod's."""
    return {"RUNPOD_POD_ID": pod["id"], "RUNPOD_API_KEY": _key_of(call, pod), **pod["doc"]["env"]}


def _key_of(call: Call, pod: Row) -> str:
    proof = hashlib.sha256(f"{call.settings.api_key} {call.settings.account_id} {pod['id']}".encode()).hexdigest()
    return f"{POD_KEY}{pod['id']}_{proof[:24]}"


def _admit_pod(call: Call, key: str) -> None:
    """A pod's own key can read, stop and delete that pod, and it expires with the pod."""
    pod = call.account.get("pods", key.removeprefix(POD_KEY).rpartition("_")[0])
    if not pod or key != _key_of(call, pod):
        raise Refusal(401, "invalid or expired API key")
    call.from_pod, own = True, f"/v2/pods/{pod['id']}"
    asked = call.request.method, call.request.url.path
    if asked in (("GET", own), ("DELETE", own)):
        return
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if asked == ("POST", f"{own}/action") and json.loads(call.request.content)["action"] in ("stop", "terminate"):
            return
    raise Refusal(403, "a pod's key can only read, stop and delete that pod")


def authorize(call: Call, group: str) -> None:
    scope = f"{group}:{'read' if call.request.method == 'GET' else 'write'}"
    if scope in call.settings.denied_scopes and not call.from_pod:
        raise Refusal(403, f"this API key does not grant {scope}")


def count_request(call: Call, headers: dict[str, str]) -> None:
    """Spend one request of this minute's allowance, and add the headers that say what is left."""
    limit = call.settings.rate_limit
    if limit is None:
        return
    minute = int(call.now // 60)
    window = call.account.get("account", "rate-window")
    used = window["used"] if window and window["minute"] == minute else 0
    resets_in = math.ceil(60 - call.now % 60)
    headers["RateLimit-Policy"] = f'"minute";q={limit};w=60'
    headers["RateLimit"] = f'"minute";r={max(limit - used - 1, 0)};t={resets_in}'
    if used >= limit:
        headers["Retry-After"] = str(resets_in)
        raise Refusal(429, "rate limit exceeded for the minute window")
    call.account.put("account", {"id": "rate-window", "minute": minute, "used": used + 1})


def count_job_request(call: Call, verb: str) -> None:
    """Spend one request of a job route's allowance. No header says what is left."""
    if call.from_console or verb not in _JOB_RATES or not call.account.get("serverless", call.path["id"]):
        return
    key, window = f"{call.path['id']} {verb}", int(call.now // _JOB_WINDOW)
    row = call.account.get("job-rates", key)
    used = row["used"] if row and row["window"] == window else 0
    if used >= _JOB_RATES[verb]:
        raise Refusal(429, f"rate limit exceeded for {verb}")
    call.account.put("job-rates", {"id": key, "window": window, "used": used + 1})
