"""Which addresses `--target` and `--exclude` mean."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import Problem, did_you_mean
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks


def closure(start: Iterable[Address], edges: Mapping[Address, Iterable[Address]]) -> set[Address]:
    reached = set(start)
    frontier = list(reached)
    while frontier:
        fresh = set(edges.get(frontier.pop(), ())) - reached
        reached |= fresh
        frontier += fresh
    return reached


def is_named(context: Context, address: Address) -> bool:
    """Whether `--target` asks for this very resource, and not only for something that needs it or for its module."""
    targets = context.options.targets
    return address.matches(each for each in targets if not any(call.matches([each]) for call in address.calls))


def select(context: Context, remarks: Remarks) -> set[Address]:
    stack, state, options = context.stack, context.state, context.options
    everything = {*stack.applied, *(entry.address for entry in state.entries())}
    if not options.is_partial:
        return everything
    for flag, patterns in (("--target", options.targets), ("--exclude", options.excludes)):
        for pattern in patterns:
            if any(address.matches([pattern]) for address in everything):
                continue
            if not options.destroy and (task := next((at for at in stack.tasks if at.matches([pattern])), None)):
                message = f"{flag} {pattern} names a task that nothing depends on, so an apply never runs it"
                remarks.problems.append(Problem(message, f"To run it, use {advice.quoted('run', task)}."))
            else:
                remedy = did_you_mean(pattern, everything, "Write an address, such as endpoint.api.")
                remarks.problems.append(Problem(f"{flag} {pattern} matches nothing in the stack or the state", remedy))

    # A change needs what it links to, and a delete needs its users to be deleted first.
    declared = {} if options.destroy else {at: {*each.needs, *each.tasks} for at, each in stack.applied.items()}
    needs: dict[Address, set[Address]] = defaultdict(set, declared)
    for entry in state.entries():
        for dependency in entry.record.dependencies:
            if entry.address not in declared and dependency not in declared:
                needs[dependency].add(entry.address)
    needed_by = defaultdict(set)
    for address, needed in needs.items():
        for dependency in needed:
            needed_by[dependency].add(address)
    former = {address: context.former_addresses(each) for address, each in stack.applied.items()}

    def named(patterns: tuple[str, ...]) -> set[Address]:
        found = {at for at in everything if any(name.matches(patterns) for name in [at, *former.get(at, [])])}
        return found | {old for address in found for old in former.get(address, [])}

    targeted = closure(named(options.targets), needs) if options.targets else everything
    return targeted - closure(named(options.excludes), needed_by)
