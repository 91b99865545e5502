"""What another value of a variable would change. The loader is asked, so that no rule of the stack file is repeated."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._deploy.session import Session
from runpod_iac._errors import StackError
from runpod_iac._stack.loader import NAMES_ONLY, load_snapshot
from runpod_iac._stack.model import Effects, Recalled, Resource, Stack


class Variants:
    """One stack, as it was loaded, with other values for its variables."""

    def __init__(self, session: Session, stack: Stack, values: Mapping[str, Any]) -> None:
        """`values` are all that differ from the file's in the variant that the others are compared with."""
        self._inputs = evolve(session.inputs(NAMES_ONLY), stage=stack.stage, vars={}, disguise=None)
        self._stack = stack
        self._values = values
        self._loaded: dict[str, dict[Address, Resource]] = {}

    def declared(self, changed: Mapping[str, Any]) -> dict[Address, Resource]:
        """The resources and the tasks with these values, in which None stands for the file's."""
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
        """Where two variants differ."""
        before, after = self.declared(one), self.declared(other)
        found: Effects = {}
        for address in before.keys() | after.keys():
            old, new = before.get(address), after.get(address)
            if not (old and new) or old.existing != new.existing:
                found[address] = set()
            elif paths := _differing(old, new):
                found[address] = paths
        # What uses another object afterwards changes too, although its own table says the same.
        swapped = {address for address, paths in found.items() if not paths}
        return found | {at: set() for at, each in after.items() if swapped and not swapped.isdisjoint(each.needs)}


def _differing(old: Resource, new: Resource) -> set[str]:
    before, after = old.values | old.options, new.values | new.options
    paths = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    # These have no value, because a secret or another variable is missing.
    unsure = {path for path in old.unsure_paths | new.unsure_paths if path in old.kind.by_path or old.kind.is_key(path)}
    return paths | {path for path in unsure if old.expanded.get(path) != new.expanded.get(path)}
