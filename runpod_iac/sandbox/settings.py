"""The knobs of the simulated account, and the file that sets them."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import Any

import attrs
import tomli

from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac.sandbox.shapes import Shape, array, integer, matching, number, text


def new_account_id() -> str:
    return f"user_{secrets.token_hex(12)}"


@attrs.define(kw_only=True)
class Settings:
    """Read on every request, so a change takes effect at once. Times are in seconds."""

    worker_quota: int | None = 10
    rate_limit: int | None = None
    page_size: int = 1000
    list_lag: float = 0.0
    pod_start: float = 2.0
    cold_start: float = 2.0
    stale_for: float = 5.0
    volume_min_age: float = 300.0
    out_of_stock: set[str] = attrs.Factory(set)
    denied_scopes: set[str] = attrs.Factory(set)
    api_key: str | None = attrs.field(default=None, repr=False)
    account_id: str = attrs.Factory(new_account_id)


_SECONDS = (number(0, 365 * 86400), "a number of seconds, up to a year")
_EXPECTED: dict[str, tuple[Shape, str]] = {
    "worker_quota": (integer(0), "a whole number, or false for no quota"),
    "rate_limit": (integer(1), "a whole number from 1, or false for no limit"),
    "page_size": (integer(1, 1000), "a whole number from 1 to 1000"),
    "list_lag": _SECONDS,
    "pod_start": _SECONDS,
    "cold_start": _SECONDS,
    "stale_for": _SECONDS,
    "volume_min_age": _SECONDS,
    "out_of_stock": (array(text(1)), 'a list such as ["NVIDIA L40S", "NVIDIA A40@EU-RO-1"]'),
    "denied_scopes": (array(matching(r"[a-z]+:(read|write)")), 'a list such as ["catalog:read", "pods:write"]'),
    "api_key": (text(1), "a string"),
    "account_id": (text(1), "a string"),
}


def load_settings(path: Path, account_id: str | None = None) -> Settings:
    """Read a TOML file of settings. `account_id` applies unless the file names one."""
    try:
        table = tomli.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RpctlError(
            f"Couldn't read the sandbox settings {path}: {error}", "It must be a UTF-8 TOML file."
        ) from None
    values: dict[str, Any] = {"account_id": account_id} if account_id else {}
    for key, value in table.items():
        if key not in _EXPECTED:
            remedy = did_you_mean(key, _EXPECTED, f"The settings are {', '.join(_EXPECTED)}.")
            raise RpctlError(f"{path}: unknown sandbox setting `{key}`.", remedy)
        shape, expected = _EXPECTED[key]
        if value is False and key in ("worker_quota", "rate_limit"):  # TOML has no null.
            values[key] = None
        elif any(shape(value, key)):
            raise RpctlError(f"{path}: bad value for the sandbox setting `{key}`.", f"Give {expected}.")
        else:
            values[key] = set(value) if isinstance(value, list) else value
    return Settings(**values)
