"""Checks the account: its organisation, its limits, its balance and its catalog."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from runpod_iac._api.catalog import read_cpus, read_data_centers, read_gpus
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.report import Result, fail, ok, skip, warn
from runpod_iac._kinds.schema.capabilities import UsesQuota, quota_taken
from runpod_iac._kinds.schema.kind import Kind, Live, dig
from runpod_iac._live.identity import is_scope_missing
from runpod_iac._wording import counted

_LOW_BALANCE_HOURS = 24
_ADD_CREDIT = "Add credit in the Runpod console. At zero, Runpod stops pods with a volume and deletes the others."


def is_not_offered(error: ApiError) -> bool:
    """Whether the key lacks the scope for the route, or Runpod does not have the route."""
    return is_scope_missing(error) or error.status in (404, 405)


def _read(api: Api, path: str) -> Json | ApiError:
    try:
        return api.get(path)
    except ApiError as error:
        if not is_not_offered(error):
            raise
        return error


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def check_organization(api: Api) -> Result:
    found = _read(api, "/v2/organization")
    if isinstance(found, ApiError):
        if found.status != 403:
            return ok("The account is not in an organisation.")
        return skip(
            "The key lacks membership:read, or the account has no organisations.",
            "If colleagues share a state with keys of their own, grant each key that scope.",
        )
    if not found.get("id"):
        return fail("Runpod names an organisation with no id, so its members cannot share a state.")
    role = dig(found, "role.name") or "a member"
    return ok(f"The key acts as {role} in the organisation {found['id']}, whose members can share a state.")


def check_catalog(api: Api) -> Result:
    try:
        gpus, cpus, places = read_gpus(api, ()), read_cpus(api), read_data_centers(api)
    except ApiError as error:
        if not is_not_offered(error):
            raise
        return warn("The key may not read the catalog.", "Grant it catalog:read, so that plans check hardware.")
    sizes = f"{counted(len(gpus), 'GPU')}, {counted(len(cpus), 'CPU')} and {counted(len(places), 'data centre')}"
    if not (places and any(gpu.prices for gpu in gpus)):
        return warn(f"The catalog has {sizes}, which is too little for a plan to check hardware and cost.")
    return ok(f"The catalog has {sizes}.")


def check_quota(api: Api, objects: Mapping[Kind, list[Live]]) -> Iterator[Result]:
    limits = _read(api, "/v2/account/limits")
    if isinstance(limits, ApiError):
        yield skip("The key may not read the account's limits (account:read), so plans cannot check the worker quota.")
        return
    workers = limits.get("serverlessWorkers")
    quota = _number(dig(workers, "limit"))
    used = sum(quota_taken(kind, live.values) for kind, found in objects.items() for live in found)
    if not isinstance(workers, dict) or (quota is None and workers.get("limit") is not None):
        yield fail("Runpod's limits have no number at serverlessWorkers.limit, so plans cannot check the worker quota.")
    elif quota is None:
        yield ok("The account has no worker quota.")
    elif not any(isinstance(kind, UsesQuota) for kind in objects):
        yield ok(f"The worker quota is {quota}.")
    elif used < quota:
        yield ok(f"Endpoints take {used} of the quota of {quota} workers.")
    else:
        yield warn(
            f"The worker quota is full: endpoints take {used} of {quota}.",
            "To add or replace an endpoint, lower `workers.max` on another, or have Runpod raise the quota.",
        )
    spending, limit = _number(dig(limits, "spendRate.current")), _number(dig(limits, "spendRate.limit"))
    if spending is not None and limit is not None and spending >= limit:
        yield warn(
            f"The account spends ${spending:,.2f} an hour, and its limit is ${limit:,.2f}.",
            "No more pods or workers can start. Stop some, or have Runpod raise the limit.",
        )


def check_balance(api: Api) -> Result:
    found = _read(api, "/v2/billing/balance")
    if isinstance(found, ApiError):
        lacks_scope = found.status == 403
        return skip("The key may not read the balance (billing:read)." if lacks_scope else "Runpod shows no balance.")
    balance, mode = _number(found.get("balanceAmount")), str(found.get("billingMode")).upper()
    if mode == "POSTPAID":
        return ok("The account pays by invoice, so its balance stops nothing.")
    if balance is None:
        return warn("Runpod's answer holds no number at balanceAmount.")
    message = f"The balance is {'-' if balance < 0 else ''}${abs(balance):,.2f}"
    if balance <= 0:
        return (fail if mode == "PREPAID" else warn)(f"{message}, so no pod or worker can start.", _ADD_CREDIT)
    spending = _number(dig(_read(api, "/v2/account/limits"), "spendRate.current"))
    if spending and balance < spending * _LOW_BALANCE_HOURS:
        return warn(f"{message}, which lasts {balance / spending:.1f} hours at ${spending:,.2f} an hour.", _ADD_CREDIT)
    return ok(f"{message}.")
