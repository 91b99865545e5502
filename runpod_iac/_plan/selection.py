"""Which addresses `--target`, `--exclude` and `--allow-delete` mean."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from runpod_iac._errors import Problem, did_you_mean
from runpod_iac._plan.model import Options
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State


def matches(address: str, patterns: Iterable[str]) -> bool:
    """`*` and `?` are wild and brackets are not. `pod.a` also means `pod.a[0]` and up."""
    return any(
        re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".") + r"(\[\d+\])?", address)
        for pattern in patterns
    )


def closure(start: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    reached = set(start)
    frontier = list(reached)
    while frontier:
        fresh = set(edges.get(frontier.pop(), ())) - reached
        reached |= fresh
        frontier += fresh
    return reached


def select(stack: Stack, state: State, options: Options, problems: list[Problem]) -> set[str]:
    declared = {} if options.destroy else {address: item.needs for address, item in stack.resources.items()}
    former = {address: item.former_addresses for address, item in stack.resources.items()}
    everything = {*stack.resources, *(entry.address for entry in state.entries())}
    for flag, patterns in (("--target", options.targets), ("--exclude", options.excludes)):
        for pattern in patterns:
            if not any(matches(address, [pattern]) for address in everything):
                remedy = did_you_mean(pattern, everything, "Write an address, such as endpoint.api.")
                problems.append(Problem(f"{flag} {pattern} matches nothing in the stack or the state", remedy))
    if not (options.targets or options.excludes):
        return everything
    # A change needs what it links to, and a delete needs its users to be deleted first.
    needs: dict[str, set[str]] = defaultdict(set, {address: set(needed) for address, needed in declared.items()})
    for entry in state.entries():
        for dependency in entry.record.dependencies:
            if entry.address not in declared and dependency not in declared:
                needs[dependency].add(entry.address)
    needed_by = defaultdict(set)
    for address, needed in needs.items():
        for dependency in needed:
            needed_by[dependency].add(address)

    def named(patterns: tuple[str, ...]) -> set[str]:
        found = {a for a in everything if any(matches(name, patterns) for name in [a, *former.get(a, [])])}
        return found | {old for address in found for old in former.get(address, [])}

    targeted = closure(named(options.targets), needs) if options.targets else everything
    return targeted - closure(named(options.excludes), needed_by)
