"""What stands before the routes: the key, its scopes and the rate limit."""

from __future__ import annotations

import math

from runpod_iac._sandbox.call import Call, Refusal


def authenticate(call: Call) -> None:
    scheme, _, token = call.request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "missing bearer token")
    if call.settings.api_key not in (None, token.strip()):
        raise Refusal(401, "invalid or expired API key")


def authorize(call: Call, group: str) -> None:
    scope = f"{group}:{'read' if call.request.method == 'GET' else 'write'}"
    if scope in call.settings.denied_scopes:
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
