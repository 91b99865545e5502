"""Telling the user what a rollback keeps of what was added since, and what that costs."""

from __future__ import annotations

import shlex

from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Cost, Storage, estimated_cost
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import total
from runpod_iac._plan.deletes.claims import gather_claims
from runpod_iac._plan.deletes.removals import Removals
from runpod_iac._plan.model import Plan
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import SetOutput
from runpod_iac._structs import evolve

_MAX_NAMED_SINGLY = 8


def with_kept_named(plan: Plan, context: Context) -> Plan:
    """The plan, saying what it keeps of what was added since, and what that costs."""
    costs = {
        address: _cost(context, kind_of(address), live)
        for address in sorted(context.kept)
        if (live := context.live(address, context.state.resources.get(address)))
    }
    # --allow-delete also overrides protection and use, so those reasons are shown with the advice.
    removals = Removals(context, context.state, plan.resources, {}, Remarks())
    obstacles = removals.obstacles_to(costs, gather_claims(context)) if costs else {}
    if len(costs) <= _MAX_NAMED_SINGLY:
        lines = [
            f"{address} ({context.state.resources[address].id}) was added since, and is kept. {_price(cost)} "
            f"To delete it, pass {shlex.join(['--allow-delete', address])}."
            for address, cost in costs.items()
        ]
    else:
        lines = [
            f"{len(costs)} were added since, and are kept: {', '.join(costs)}. {_price(total(costs.values()))} "
            "To delete some, pass --allow-delete with an address or a glob."
        ]
    lines += [f"--allow-delete would delete {address} although {why}." for address, why in obstacles.items()]
    # The revision keeps an output that names one of them, so that output does not change either.
    operations = [each for each in plan.operations if not (costs and isinstance(each, SetOutput))]
    return evolve(plan, operations=tuple(operations), kept=(*plan.kept, *lines))


def _cost(context: Context, kind: Kind, live: Live) -> Cost:
    """Storage is billed even where the catalog has no price for it."""
    cost = estimated_cost(kind, live.values, context.account.catalog)
    return cost._replace(priced=False) if isinstance(kind, Storage) and not cost.monthly_storage else cost


def _price(cost: Cost) -> str:
    hourly = f"${cost.hourly_min:.2f}" + (f" to ${cost.hourly_max:.2f}" if cost.hourly_max > cost.hourly_min else "")
    parts = [f"{hourly} an hour"] if cost.hourly_max else []
    parts += [f"${cost.monthly_storage:.2f} a month"] if cost.monthly_storage else []
    if not parts:
        return "That costs nothing." if cost.priced else "Its price is not known."
    return f"That costs {' and '.join(parts)}."
