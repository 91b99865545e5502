"""Putting into words what a run leaves behind, and what that costs."""

from __future__ import annotations

from runpod_iac._apply.writes import Write
from runpod_iac._events import Leftover
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Cost, estimated_cost
from runpod_iac._kinds.values import Values
from runpod_iac._plan.model import Plan


def costing(address: str, id: str | None, message: str, cost: Cost) -> Leftover:
    return Leftover(address, id, message, round(cost.hourly_min, 4), round(cost.monthly_storage, 2))


def priced(plan: Plan, address: str, id: str | None, message: str, values: Values) -> Leftover:
    return costing(address, id, message, estimated_cost(kind_of(address), values, plan.account.catalog))


def leftover(plan: Plan, write: Write, message: str) -> Leftover:
    if write.action == "delete":
        return Leftover(write.address, write.id, message)
    shown = write.after or write.before
    values = shown.values if shown and shown.values else plan.targets[write.address].known
    return priced(plan, write.address, write.id, message, values)


def as_it_stands(write: Write) -> str:
    done = f"{write.action}d" + (f" ({', '.join(write.wanted)})" if write.wanted else "")
    return f"may have been {done}: Runpod gave no clear answer" if write.in_doubt else f"was {done}"
