"""Finds what another value of a variable would change.

The stack is loaded again with that value, so that no rule of the stack file is repeated here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from runpod_iac._address import Address
from runpod_iac._errors import StackError
from runpod_iac._plan import given
from runpod_iac._stack.loader import Inputs, load_snapshot
from runpod_iac._stack.model import Effects, Origin, Recalled, Resource, Stack
from runpod_iac._state.document import State
from runpod_iac._structs import evolve


class Variants:
    """Loads one stack again with other values for its variables."""

    def __init__(self, inputs: Inputs, stack: Stack, values: Mapping[str, Any]) -> None:
        """Every variant starts from `values`, and takes the other variables from the file."""
        self._inputs = evolve(inputs, stage=stack.stage, vars={}, disguise=None)
        self._stack = stack
        self._values = values
        self._loaded: dict[str, dict[Address, Resource]] = {}

    def declared(self, changed: Mapping[str, Any]) -> dict[Address, Resource]:
        """Return the resources and tasks for these values. None means the file's value."""
        values = {name: value for name, value in {**self._values, **changed}.items() if value is not None}
        if (key := repr(sorted(values.items()))) not in self._loaded:
            recalled = {name: Recalled(value, self._stack.stage, 0) for name, value in values.items()}
            snapshot = evolve(self._stack.snapshot, vars={}, recalled=recalled)
            self._loaded[key] = {}
            with suppress(StackError):
                variant = load_snapshot(self._inputs, snapshot, "the stack")
                self._loaded[key] = variant.resources | variant.tasks
        return self._loaded[key]

    def effects(self, one: Mapping[str, Any], other: Mapping[str, Any]) -> Effects:
        """Return the resources and fields in which two variants differ."""
        before, after = self.declared(one), self.declared(other)
        found: Effects = {}
        for address in before.keys() | after.keys():
            old, new = before.get(address), after.get(address)
            if not (old and new) or old.existing != new.existing:
                found[address] = set()
            elif paths := _differing_paths(old, new):
                found[address] = paths
        # A resource also changes if an object that it uses is swapped, although its own table is the same.
        swapped = {address for address, paths in found.items() if not paths}
        return found | {at: set() for at, each in after.items() if swapped and not swapped.isdisjoint(each.needs)}


def _differing_paths(old: Resource, new: Resource) -> set[str]:
    before, after = old.values | old.options, new.values | new.options
    paths = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    # These fields have no value because a secret or a variable is missing, so their text is compared.
    unsure = {
        path
        for path in old.unresolved_paths | new.unresolved_paths
        if path in old.kind.by_path or old.kind.is_key(path)
    }
    return paths | {path for path in unsure if old.expanded.get(path) != new.expanded.get(path)}


def with_effects(inputs: Inputs, stack: Stack, state: State, *, follows_file: bool) -> Stack:
    """Fill in `variable_effects`: the fields that each variable would change although nobody asked for its new value.

    The stack is loaded again only if there is such a variable.
    """
    current = {name: var.value for name, var in stack.variables.items() if var.origin != Origin.FILE}
    effects: dict[str, Effects] = {}
    if not follows_file:
        effects = _of_earlier_values(inputs, stack, state, current)
        variants = Variants(inputs, stack, current)
        for name, value in given.unconfirmed(state, stack).items():
            effects[name] = _union([effects.get(name, {}), variants.effects({name: value}, {})])
        for name, entry in given.undeclared(state, stack).items():
            renamed = (new for new in given.added(state, stack) if stack.variables[new].has_default(entry.default))
            effects[name] = _union(variants.effects({new: entry.value}, {}) for new in renamed)
    return evolve(stack, variable_effects=effects | _of_blank_lists(inputs, stack, state, current))


def _of_earlier_values(inputs: Inputs, stack: Stack, state: State, current: dict[str, Any]) -> dict[str, Effects]:
    """Return the effects of each recorded value that is omitted now, or that the file contradicts."""
    earlier = given.in_force(state, stack)
    # With nothing deployed, a default replaces no value.
    has_nothing = state.is_empty and not stack.tasks
    omitted = {name: entry.value for name, entry in earlier.items() if name not in current and not has_nothing}
    variants = Variants(inputs, stack, current | omitted)
    effects: dict[str, Effects] = {}
    for name, entry in earlier.items():
        var = stack.variables[name]
        if var.origin == Origin.REMEMBERED and given.conflicts(entry, var):
            effects[name] = variants.effects({}, {name: None})
        elif name in omitted or (var.origin == Origin.REMEMBERED and entry.partial_value is not None):
            values = [entry.value] if entry.partial_value is None else [entry.value, entry.partial_value]
            effects[name] = _union(variants.effects({name: value}, {name: current.get(name)}) for value in values)
    if len(omitted) > 1:
        # Some resources change only when several variables fall back together.
        known = {address for name in omitted for address in effects[name]}
        together = {at: paths for at, paths in variants.effects({}, dict.fromkeys(omitted)).items() if at not in known}
        effects |= {name: effects[name] | together for name in omitted}
    if state.is_empty:
        effects |= {name: {at: paths for at, paths in effects[name].items() if at in stack.tasks} for name in omitted}
    return effects


def _of_blank_lists(inputs: Inputs, stack: Stack, state: State, current: dict[str, Any]) -> dict[str, Effects]:
    """Return what each list that was given as blank text would remove. The cause is usually an unset shell variable."""
    applied = state.last_apply.vars if state.last_apply else {}
    effects: dict[str, Effects] = {}
    for name in (name for name, var in stack.variables.items() if var.is_blank_list and name in applied):
        declared = Variants(inputs, stack, current).declared({name: applied[name]})
        effects[name] = {address: set() for address in declared if address not in stack.resources}
    return effects


def _union(several: Iterable[Effects]) -> Effects:
    union: Effects = {}
    for effects in several:
        for address, paths in effects.items():
            # An empty set means the whole resource, which includes every path.
            union[address] = paths | union.get(address, set()) if paths and union.get(address, paths) else set()
    return union
