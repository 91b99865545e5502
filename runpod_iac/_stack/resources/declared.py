"""Everything that a stack declares, before its resources are put in order."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from runpod_iac._address import Address, prefix_of
from runpod_iac._errors import Problem
from runpod_iac._stack.model import Move, Resource


class Ordering(Struct, frozen=True):
    """The `depends_on` of a module's call."""

    needs: list[str]
    place: Callable[[], Problem]


class Declared(Struct):
    """The resources of a stack and its modules, and the tables and calls that an address can also name."""

    resources: dict[Address, Resource] = {}
    orderings: dict[Address, list[str]] = {}
    """The `depends_on` list of each resource."""
    disabled: dict[Address, Resource] = {}
    """The tables and instances that `enabled = false` switches off."""
    protected: set[Address] = set()
    """The tables that say `protect = true` and declare no resource in this load, by `Address.declaration`."""
    moves: list[Move] = []
    instances: dict[Address, list[Address]] = {}
    """The resources of each table that declares several."""
    counted: set[Address] = set()
    """The tables in `instances` that have a `count`. The others have `for_each`."""
    modules: set[Address] = set()
    """Each `[module.KEY]`, and each of its instances."""
    disabled_modules: set[Address] = set()
    module_orderings: dict[Address, Ordering] = {}
    unresolved: set[str] = set()
    """Kinds, tables and modules whose resources are not known. A reference to one is not reported."""

    def is_unresolved(self, address: Address) -> bool:
        if not self.unresolved:
            return False
        around = (form for each in (address, *address.calls) for form in (each, each.table))
        return prefix_of(address.module) + address.kind in self.unresolved or not self.unresolved.isdisjoint(around)

    def disabled_by(self, address: Address) -> Address | None:
        """The table, instance or module whose `enabled` keeps this address from being declared."""
        around = (form for each in (address, *address.calls) for form in (each, each.table))
        return next((each for each in around if each in self.disabled or each in self.disabled_modules), None)

    def is_valid_target(self, address: Address) -> bool:
        """Whether an address without a resource is valid: a table, a module, or something disabled or unknown."""
        is_table = address in self.instances or address in self.modules
        return is_table or self.is_unresolved(address) or bool(self.disabled_by(address))

    def unread(self) -> list[Address]:
        """Return the tables and modules that are in the files but declare no resource in this load."""
        return [*self.disabled, *self.disabled_modules, *filter(None, map(Address.parse, self.unresolved))]
