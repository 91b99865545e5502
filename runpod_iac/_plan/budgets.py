"""Keeping the pods that an apply runs for a while, for tasks and for weights, under `max_hourly_cost`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._kinds.schema.capabilities import Cost, estimated_cost
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import NOT_ENFORCED, cost_now, exceeds_cap, refuse_cost, total
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete
from runpod_iac._plan.selection import closure


class Budgets:
    """A pod runs beside what is deployed, and beside every write that does not wait for it."""

    def __init__(
        self, context: Context, planned: Mapping[Address, Planned], deletes: Sequence[Delete], remarks: Remarks
    ) -> None:
        self._context = context
        self._remarks = remarks
        self._cap = context.stack.max_hourly_cost
        self._growth: dict[Address, float] = {}
        self._needed_by: dict[Address, list[Address]] = defaultdict(list)
        self._deployed = Cost()
        if self._cap is None:
            return
        self._deployed = cost_now(context, context.state.entries(), {each.id for each in deletes if each.is_canary})
        self._growth = {address: self._growth_of(each) for address, each in planned.items() if each.write}
        for address, resource in context.stack.applied.items():
            for need in (*resource.needs, *resource.tasks):
                self._needed_by[need].append(address)

    def _growth_of(self, planned: Planned) -> float:
        catalog = self._context.account.catalog
        after = estimated_cost(planned.kind, planned.result, catalog).hourly_max
        # An object that is replaced goes on being billed until the commit.
        if not planned.live or (planned.creates and not planned.deletes_first):
            return after
        return max(after - estimated_cost(planned.kind, planned.live.values, catalog).hourly_max, 0)

    def before(self, users: Collection[Address]) -> float | None:
        """What the pods that run before these resources may cost in an hour, together. None if there is no cap."""
        if self._cap is None:
            return None
        later = closure(users, self._needed_by)
        beside = sum(growth for address, growth in self._growth.items() if address not in later)
        return round(self._cap - self._deployed.hourly_max - beside, 4)

    def enforce(self, what: str, cost: Cost, budget: float | None, remedy: str, target: Address) -> None:
        """`target` is what to apply first, so that the pod runs before the other writes."""
        if self._cap is None or budget is None:
            return
        if cost.hourly_max > budget:
            if not exceeds_cap(self._context, total([self._deployed, cost])):
                remedy += (
                    f" It fits before the rest of the plan: first run {advice.quoted('apply', '--target', target)}."
                )
            during = Cost(hourly_max=self._cap - budget + cost.hourly_max)
            refuse_cost(
                self._context, f"with {what} at ${cost.hourly_max:.2f}, the stack", during, remedy, self._remarks
            )
        elif not cost.priced:
            self._remarks.notes.add(NOT_ENFORCED)
