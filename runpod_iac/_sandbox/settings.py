"""The settings of the simulated account, and the file that sets them."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import tomli
from msgspec import Struct, field
from msgspec.structs import fields

from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._sandbox.shapes import Shape, array, boolean, integer, matching, number, text
from runpod_iac._structs import HiddenFields
from runpod_iac._text import decode


class Expected(NamedTuple):
    shape: Shape
    words: str
    """What to tell a user who gave something else."""
    takes_false: bool = False
    """TOML has no null, so `false` stands for None."""


def new_account_id() -> str:
    return f"user_{secrets.token_hex(12)}"


_SECONDS = Expected(number(0, 365 * 86400), "a number of seconds, up to a year")
_FLAG = Expected(boolean, "true or false")
_TEXT = Expected(text(1), "a string")
_QUOTA = Expected(integer(0), "a whole number, or false for no quota", takes_false=True)
_RATE_LIMIT = Expected(integer(1), "a whole number from 1, or false for no limit", takes_false=True)
_GPUS = Expected(array(text(1)), 'a list such as ["NVIDIA L40S", "NVIDIA A40@EU-RO-1"]')
_SCOPES = Expected(array(matching(r"[a-z]+:(read|write)")), 'a list such as ["catalog:read", "pods:write"]')


class Settings(HiddenFields, Struct, kw_only=True):
    """The sandbox reads these on every request, so a change takes effect at once. Times are in seconds."""

    # Endpoints. The defaults follow reports from the live service.
    cold_start: Annotated[float, _SECONDS] = 2.0
    stale_for: Annotated[float, _SECONDS] = 5.0
    standby_workers: Annotated[int, Expected(integer(0, 100), "a whole number from 0 to 100")] = 3
    standby_stale_for: Annotated[float, _SECONDS] = 3600.0
    paused_for: Annotated[float, _SECONDS] = 20.0
    cancel_time: Annotated[float, _SECONDS] = 21.0
    creates_paused: Annotated[bool, _FLAG] = False
    traffic: Annotated[float, Expected(number(0, 600), "a number of jobs a minute, up to 600")] = 0
    traffic_job_time: Annotated[float, _SECONDS] = 1.0
    metrics_lag: Annotated[float, _SECONDS] = 40.0
    health_lag: Annotated[float, _SECONDS] = 20.0

    # Pods and clusters
    pod_start: Annotated[float, _SECONDS] = 2.0
    old_runtime_for: Annotated[float, _SECONDS] = 30.0
    zero_uptime: Annotated[bool, _FLAG] = False
    resumes_without_gpu: Annotated[bool, _FLAG] = False

    # The account
    worker_quota: Annotated[int | None, _QUOTA] = 10
    rate_limit: Annotated[int | None, _RATE_LIMIT] = None
    page_size: Annotated[int, Expected(integer(1, 1000), "a whole number from 1 to 1000")] = 1000
    list_lag: Annotated[float, _SECONDS] = 0.0
    billing_lag: Annotated[float, _SECONDS] = 3600.0
    volume_min_age: Annotated[float, _SECONDS] = 300.0
    out_of_stock: Annotated[set[str], _GPUS] = set()
    denied_scopes: Annotated[set[str], _SCOPES] = set()
    run_code: Annotated[bool, _FLAG] = True
    api_key: Annotated[str | None, _TEXT] = None
    account_id: Annotated[str, _TEXT] = field(default_factory=new_account_id)
    organization_id: Annotated[str | None, _TEXT] = None
    """If set, the account is this organisation's, and each API key is that of another member."""


_EXPECTED: dict[str, Expected] = {each.name: each.type.__metadata__[0] for each in fields(Settings)}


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
