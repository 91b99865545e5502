"""What the stack costs before and after a plan."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._errors import Problem
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Cost, estimated_cost
from runpod_iac._plan.model import Costs, Plan


def total(costs: Iterable[Cost]) -> Cost:
    least, most, storage, priced = zip(Cost(), *costs, strict=True)
    return Cost(round(sum(least), 4), round(sum(most), 4), round(sum(storage), 2), all(priced))


def plan_cost(plan: Plan, problems: list[Problem]) -> None:
    catalog = plan.account.catalog
    before = {
        live.id: estimated_cost(kind, live.values, catalog)
        for entry in plan.prepared.entries()
        if (live := plan.account.find(kind := kind_of(entry.address), entry.record.id))
    }
    changing = [target for target in plan.targets.values() if target.creates or target.updates]
    ending = {removal.record.id for removal in plan.removals}
    ending |= {target.live.id for target in changing if target.live and (target.updates or target.deletes_first)}
    after = [cost for id, cost in before.items() if id not in ending]
    after += [estimated_cost(target.kind, target.result, catalog) for target in changing]
    plan.costs = Costs(total(before.values()), total(after))
    cap, most = plan.stack.max_hourly_cost, plan.costs.after.hourly_max
    if cap is None or plan.options.destroy:
        return
    if most > cap:
        resource = next(iter(plan.targets.values()), None)
        message = f"the stack could cost ${most:.2f} an hour at `workers.max`, and `max_hourly_cost` is ${cap:.2f}"
        remedy = "Lower `workers.max`, choose cheaper GPUs, or raise the cap."
        tables = [("stage", plan.stack.stage, "stack"), ("stack",)]
        place = resource.resource.sources.locate(tables, ("max_hourly_cost",)) if resource else ()
        problems.append(Problem(message, remedy, "", *place))
    elif not plan.costs.after.priced:
        plan.notes.add("Some prices are unknown, so `max_hourly_cost` could not be held to.")
