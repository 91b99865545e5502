"""What a stack costs before and after a plan, in all and for each change."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._errors import Problem
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Cost, estimated_cost
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Costs, Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete, DeleteReason, Forget, Operation, RunTask, SetOutput
from runpod_iac._state.document import Entry, State

NOT_ENFORCED = "Some prices are unknown, so `max_hourly_cost` could not be enforced."
CHEAPER_TASK = "Give the task fewer or cheaper GPUs, or raise the cap."


def total(costs: Iterable[Cost]) -> Cost:
    least, most, storage, priced = zip(Cost(), *costs, strict=True)
    return Cost(round(sum(least), 4), round(sum(most), 4), round(sum(storage), 2), all(priced))


def plan_costs(context: Context, state: State, planned: Mapping[Address, Planned], deletes: Sequence[Delete]) -> Costs:
    catalog = context.account.catalog
    # An object that has just become `existing` is still in the state, but this stack no longer pays for it.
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


def cost_now(context: Context, entries: Iterable[Entry], without: Collection[str] = ()) -> Cost:
    """What these objects cost now, except those whose ids are in `without`."""
    return total(
        estimated_cost(kind_of(entry.address), live.values, context.account.catalog)
        for entry in entries
        if entry.record.id not in without and (live := context.live(entry.address, entry.record))
    )


def exceeds_cap(context: Context, cost: Cost) -> bool:
    return context.stack.max_hourly_cost is not None and cost.hourly_max > context.stack.max_hourly_cost


def enforce_cap(context: Context, after: Cost, remarks: Remarks, *, writes: bool) -> None:
    if context.stack.max_hourly_cost is None or context.options.destroy:
        return
    if exceeds_cap(context, after):
        refuse_cost(context, "the stack", after, "Lower `workers.max`, choose cheaper GPUs, or raise the cap.", remarks)
    elif writes and not after.priced:
        remarks.notes.add(NOT_ENFORCED)


def enforce_cap_on_task(context: Context, task: Planned, remarks: Remarks) -> None:
    """The cap counts the new task, everything that is deployed, and the tasks that are already running."""
    if context.stack.max_hourly_cost is None:
        return
    own = estimated_cost(task.kind, task.known, context.account.catalog)
    during = total([own, cost_now(context, context.state.entries())])
    if exceeds_cap(context, during):
        what = f"with {task.address} at ${own.hourly_max:.2f}, the stack"
        refuse_cost(context, what, during, CHEAPER_TASK, remarks)
    elif not during.priced:
        remarks.notes.add(NOT_ENFORCED)


def refuse_cost(context: Context, what: str, cost: Cost, remedy: str, remarks: Remarks) -> None:
    stack = context.stack
    message = (
        f"{what} could cost ${cost.hourly_max:.2f} an hour at `workers.max`, "
        f"and `max_hourly_cost` is ${stack.max_hourly_cost:.2f}"
    )
    if tasks := cost_now(context, context.state.tasks).hourly_max:
        addresses = ", ".join(dict.fromkeys(entry.address for entry in context.state.tasks))
        remedy += f" Tasks that run now account for ${tasks:.2f} ({addresses})."
    resource = next(iter([*stack.resources.values(), *stack.tasks.values()]), None)
    tables = [("stage", stack.stage, "stack"), ("stack",)]
    place = resource.sources.locate(tables, ("max_hourly_cost",)) if resource else ()
    remarks.problems.append(Problem(message, remedy, "", *place))


def change_costs(
    catalog: Catalog, planned: Mapping[Address, Planned], operations: Iterable[Operation]
) -> dict[tuple[str, str | None], Costs]:
    """The costs before and after each change. The key is the change's address and id."""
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
    costs |= {(each.address, None): Costs(Cost(), each.cost) for each in operations if isinstance(each, RunTask)}
    for delete in deletes.values():
        if delete.why in (DeleteReason.REMOVED, DeleteReason.LEFT_OVER):
            candidate = delete.candidate
            costs[delete.address, delete.id] = Costs(
                estimated_cost(candidate.kind, candidate.live.values, catalog), Cost()
            )
    return costs
