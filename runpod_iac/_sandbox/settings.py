"""The settings of the simulated account, and the file that sets them."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import tomli

from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._sandbox.shapes import Shape, array, boolean, integer, matching, number, text
from runpod_iac._text import decode


class Expected(NamedTuple):
    shape: Shape
    words: str
    """What to tell a user who gave something else."""
    takes_false: bool = False
    """TOML has no null, so `false` stands for None."""


def setting(default: Any, expected: Expected, *, repr: bool = True) -> Any:
    return attrs.field(default=default, repr=repr, metadata={Expected: expected})


def new_account_id() -> str:
    return f"user_{secrets.token_hex(12)}"


_SECONDS = Expected(number(0, 365 * 86400), "a number of seconds, up to a year")
_FLAG = Expected(boolean, "true or false")
_TEXT = Expected(text(1), "a string")
_QUOTA = Expected(integer(0), "a whole number, or false for no quota", takes_false=True)
_RATE_LIMIT = Expected(integer(1), "a whole number from 1, or false for no limit", takes_false=True)
_GPUS = Expected(array(text(1)), 'a list such as ["NVIDIA L40S", "NVIDIA A40@EU-RO-1"]')
_SCOPES = Expected(array(matching(r"[a-z]+:(read|write)")), 'a list such as ["catalog:read", "pods:write"]')


@attrs.define(kw_only=True, slots=False)
class Settings:
    """The sandbox reads these on every request, so a change takes effect at once. Times are in seconds."""

    # Endpoints. The defaults follow reports from the live service.
    cold_start: float = setting(2.0, _SECONDS)
    stale_for: float = setting(5.0, _SECONDS)
    standby_workers: int = setting(3, Expected(integer(0, 100), "a whole number from 0 to 100"))
    standby_stale_for: float = setting(3600.0, _SECONDS)
    paused_for: float = setting(20.0, _SECONDS)
    cancel_time: float = setting(21.0, _SECONDS)
    creates_paused: bool = setting(False, _FLAG)
    traffic: float = setting(0, Expected(number(0, 600), "a number of jobs a minute, up to 600"))
    traffic_job_time: float = setting(1.0, _SECONDS)
    metrics_lag: float = setting(40.0, _SECONDS)
    health_lag: float = setting(20.0, _SECONDS)

    # Pods and clusters
    pod_start: float = setting(2.0, _SECONDS)
    old_runtime_for: float = setting(30.0, _SECONDS)
    zero_uptime: bool = setting(False, _FLAG)
    resumes_without_gpu: bool = setting(False, _FLAG)

    # The account
    worker_quota: int | None = setting(10, _QUOTA)
    rate_limit: int | None = setting(None, _RATE_LIMIT)
    page_size: int = setting(1000, Expected(integer(1, 1000), "a whole number from 1 to 1000"))
    list_lag: float = setting(0.0, _SECONDS)
    billing_lag: float = setting(3600.0, _SECONDS)
    volume_min_age: float = setting(300.0, _SECONDS)
    out_of_stock: set[str] = setting(attrs.Factory(set), _GPUS)
    denied_scopes: set[str] = setting(attrs.Factory(set), _SCOPES)
    run_code: bool = setting(True, _FLAG)
    api_key: str | None = setting(None, _TEXT, repr=False)
    account_id: str = setting(attrs.Factory(new_account_id), _TEXT)
    organization_id: str | None = setting(None, _TEXT)
    """If set, the account is this organisation's, and each API key is that of another member."""


_EXPECTED: dict[str, Expected] = {field.name: field.metadata[Expected] for field in attrs.fields(Settings)}


def load_settings(path: Path, account_id: str | None = None) -> Settings:
    """Read a TOML file of settings. `account_id` applies unless the file names one."""
    try:
        table = tomli.loads(decode(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise RpctlError(
            f"Couldn't read the sandbox settings {path}: {error}", "It must be a UTF-8 TOML file."
        ) from None
    values: dict[str, Any] = {"account_id": account_id} if account_id else {}
    for key, value in table.items():
        if key not in _EXPECTED:
            remedy = did_you_mean(key, _EXPECTED, f"The settings are {', '.join(_EXPECTED)}.")
            raise RpctlError(f"{path}: unknown sandbox setting `{key}`.", remedy)
        shape, expected, takes_false = _EXPECTED[key]
        if value is False and takes_false:
            values[key] = None
        elif any(shape(value, key)):
            raise RpctlError(f"{path}: bad value for the sandbox setting `{key}`.", f"Give {expected}.")
        else:
            values[key] = set(value) if isinstance(value, list) else value
    return Settings(**values)
