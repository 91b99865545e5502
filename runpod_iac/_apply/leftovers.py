"""Describing why a run failed, what it leaves behind, and what that costs."""

from __future__ import annotations

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api
from runpod_iac._apply.writes import Write
from runpod_iac._errors import RpctlError
from runpod_iac._events import Failure, Leftover
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import Cost, Transient, estimated_cost
from runpod_iac._plan.model import Plan
from runpod_iac._plan.operations import WEIGHTS_POD, Fill, RunTask


def only_temporary(address: Address) -> str:
    return "is only the pod of a task, and" if isinstance(kind_of(address), Transient) else "is only a canary, and"


def leftover_with_cost(address: str, id: str | None, message: str, cost: Cost) -> Leftover:
    return Leftover(str(address), id, message, round(cost.hourly_min, 4), round(cost.monthly_storage, 2))


def priced(catalog: Catalog, address: Address, id: str | None, message: str, values: Values) -> Leftover:
    return leftover_with_cost(address, id, message, estimated_cost(kind_of(address), values, catalog))


def leftover(plan: Plan, catalog: Catalog, write: Write, message: str) -> Leftover:
    if write.action == "delete":
        return Leftover(str(write.address), write.id, message)
    shown = write.after or write.before
    values = shown.values if shown and shown.values else plan.resources[write.address].known
    return priced(catalog, write.address, write.id, message, values)


def temporary_leftover(plan: Plan, write: Write) -> Leftover:
    """A canary has no worker that is always on, so only a pod has a cost to show."""
    costs = [each.cost for each in plan.runs if isinstance(kind_of(write.address), Transient) and _runs_at(each, write)]
    message = f"{only_temporary(write.address)} {describe_write(write)}"
    return leftover_with_cost(write.address, write.id, message, max(costs, default=Cost()))


def _runs_at(run: RunTask | Fill, write: Write) -> bool:
    return write.address == (WEIGHTS_POD if isinstance(run, Fill) else run.address)


def describe_write(write: Write) -> str:
    done = f"{write.action.removesuffix('e')}ed" + (f" ({', '.join(write.sent)})" if write.sent else "")
    return f"may have been {done}: Runpod gave no clear answer" if write.in_doubt else f"was {done}"


INTERRUPTED = Failure("", "Interrupted.")


def explain(error: Exception, api: Api) -> tuple[str, str]:
    """The message and the remedy. A bug in rpctl is reported like any failure, so that the rollback still runs."""
    if isinstance(error, RpctlError):
        return error.message, error.remedy
    return f"unexpected {type(error).__name__}: {api.redact(str(error))}", "This is a bug in rpctl; please report it."
