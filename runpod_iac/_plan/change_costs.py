"""What each change of a plan does to the cost. Together they make the difference between the plan's totals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._kinds.capabilities import Cost, estimated_cost
from runpod_iac._plan.cost import total
from runpod_iac._plan.model import Costs, Planned
from runpod_iac._plan.operations import Delete, Forget, Operation, SetOutput, Why


def change_costs(
    catalog: Catalog, planned: Mapping[Address, Planned], operations: Iterable[Operation]
) -> dict[tuple[str, str | None], Costs]:
    """By the address and the id that the change has."""
    operations = list(operations)
    deletes = {operation.id: operation for operation in operations if isinstance(operation, Delete)}
    costs: dict[tuple[str, str | None], Costs] = {}
    for address in {each.address for each in operations if not isinstance(each, Delete | Forget | SetOutput)}:
        if not (each := planned.get(address)):
            continue
        before = estimated_cost(each.kind, each.live.values, catalog) if each.live else Cost()
        after = estimated_cost(each.kind, each.result, catalog) if each.write else before
        if each.live and each.creates and each.live.id not in deletes:
            # The object that it replaces is kept, and goes on being billed.
            after = total([before, after])
        costs[address, each.live.id if each.live else None] = Costs(before, after)
    for delete in deletes.values():
        if delete.why in (Why.REMOVED, Why.LEFT_OVER):
            candidate = delete.candidate
            costs[delete.address, delete.id] = Costs(
                estimated_cost(candidate.kind, candidate.live.values, catalog), Cost()
            )
    return costs
