"""What the stack costs before and after a plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Cost, estimated_cost
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Costs, Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete
from runpod_iac._state.document import State


def total(costs: Iterable[Cost]) -> Cost:
    least, most, storage, priced = zip(Cost(), *costs, strict=True)
    return Cost(round(sum(least), 4), round(sum(most), 4), round(sum(storage), 2), all(priced))


def plan_costs(context: Context, state: State, planned: Mapping[Address, Planned], deletes: Sequence[Delete]) -> Costs:
    catalog = context.account.catalog
    # What has just become `existing` is still in the state, and is no longer this stack's to pay for.
    borrowed = {each.live.id for each in planned.values() if each.resource.existing and each.live}
    before = {
        live.id: estimated_cost(kind_of(entry.address), live.values, catalog)
        for entry in state.entries()
        if (live := context.live(entry.address, entry.record)) and live.id not in borrowed
    }
    changing = [each for each in planned.values() if each.write]
    ending = {delete.id for delete in deletes} | {each.live.id for each in changing if each.live and not each.creates}
    after = [cost for id, cost in before.items() if id not in ending]
    after += [estimated_cost(each.kind, each.result, catalog) for each in changing]
    return Costs(total(before.values()), total(after))


def enforce_cap(context: Context, after: Cost, remarks: Remarks, *, writes: bool) -> None:
    stack = context.stack
    if (cap := stack.max_hourly_cost) is None or context.options.destroy:
        return
    if after.hourly_max > cap:
        message = f"the stack could cost ${after.hourly_max:.2f} an hour at `workers.max`, and `max_hourly_cost` is "
        remedy = "Lower `workers.max`, choose cheaper GPUs, or raise the cap."
        resource, tables = next(iter(stack.resources.values()), None), [("stage", stack.stage, "stack"), ("stack",)]
        place = resource.sources.locate(tables, ("max_hourly_cost",)) if resource else ()
        remarks.problems.append(Problem(f"{message}${cap:.2f}", remedy, "", *place))
    elif writes and not after.priced:
        remarks.notes.add("Some prices are unknown, so `max_hourly_cost` could not be enforced.")
