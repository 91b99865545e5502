"""Matching the resources of a revision with the objects that the state holds today."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._deploy.history.revisions import Contents, Item, Revisions
from runpod_iac._errors import Problem, RpctlError
from runpod_iac._kinds.field_types.names import without_suffix
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._plan.context import Binding
from runpod_iac._plan.others import Owner
from runpod_iac._stack.stored.flat import FlatResource, needs_of, renamed, renamed_outputs
from runpod_iac._stack.stored.values import to_stored
from runpod_iac._state.document import Revision, State
from runpod_iac._structs import evolve


class Match(Struct):
    """What a rollback should deploy, and which object each address stands for."""

    tables: dict[Address, FlatResource]
    outputs: dict[str, Any]
    secrets: dict[str, str]
    may_lack_secrets: bool
    borrowed: dict[Address, str]
    """The id that each `existing` stood for, where the revision recorded it."""
    bindings: dict[Address, Binding] = {}
    untouched: list[Address] = []
    """Addresses that now hold an object which no revision describes."""
    warnings: list[Problem] = []


def match(revisions: Revisions, revision: Revision, state: State, owner_of: Callable[[str], Owner | None]) -> Match:
    return _Matcher(revisions, revision, state).match(owner_of)


class _Matcher:
    """Keeps every id that it can, and never gives a revision's values to an object that was taken over later."""

    def __init__(self, revisions: Revisions, revision: Revision, state: State) -> None:
        contents = revisions.read(revision)
        self._revisions = revisions
        self._revision = revision
        self._state = state
        self._items = contents.resources
        self._address_of = {record.id: address for address, record in state.resources.items()}
        tables = {address: item.table for address, item in contents.resources.items()}
        borrowed = {at: item.id for at, item in contents.resources.items() if item.id and item.table.existing}
        self._match = Match(tables, contents.outputs, dict(contents.secrets), contents.may_lack_secrets, borrowed)

    def match(self, owner_of: Callable[[str], Owner | None]) -> Match:
        managed = {address: item for address, item in self._items.items() if not item.table.existing}
        own_ids = {item.id for item in managed.values()}
        for address, item in managed.items():
            successor = self._state.resources.get(self._revisions.address_now(address, self._revision))
            if item.id in self._address_of:
                self._bind(address, item)
            elif successor and successor.created is not None and successor.id not in own_ids:
                # It has been replaced since. The new object is kept if an update is enough.
                self._match.bindings[address] = Binding(successor.id, successor.created)
            elif item.id and (owner := owner_of(item.id)):
                self._match.tables[address] = evolve(item.table, existing=item.id)
                self._warn(address, f"It now belongs to {owner}, so it is used and left as it is.")
            else:
                self._bind(address, item)
        for address, record in self._state.resources.items():
            if record.created is None and record.id not in own_ids:
                self._keep_taken_over(address, record.id)
            elif (binding := self._match.bindings.get(address)) and self._is_displacing(record.id, binding, own_ids):
                self._make_room(address)
        return self._match

    def _is_displacing(self, id: str, binding: Binding, own_ids: set[str | None]) -> bool:
        """The object was added at an address from which the revision's own object has moved away."""
        return id not in own_ids and id != binding.id and binding.id in self._address_of

    def _bind(self, address: Address, item: Item) -> None:
        if item.id:
            self._match.bindings[address] = Binding(item.id, item.created)

    def _warn(self, address: Address, message: str) -> None:
        self._match.warnings.append(Problem(message, address=str(address)))

    def _keep_taken_over(self, address: Address, id: str) -> None:
        """An object that was imported or adopted later keeps its address, and the settings that it had then."""
        if self._match.bindings.get(address) == Binding(id):
            return
        self._make_room(address)
        if found := self._first_holding(id):
            self._add(address, *found)
        elif address in self._match.tables:
            self._match.untouched.append(address)

    def _make_room(self, address: Address) -> None:
        match = self._match
        if address not in match.tables:
            return
        binding = match.bindings.pop(address, None)
        if binding and (now_at := self._address_of.get(binding.id)) and now_at not in match.tables:
            # The revision's own object has moved away, and cannot move back.
            moves, table = {address: now_at}, match.tables[address]
            if table.has_default_name and NAME.path in table.fields:
                # The default name goes with the address.
                name = to_stored(without_suffix(self._state.resources[now_at].name))
                match.tables[address] = evolve(table, fields=table.fields | {NAME.path: name})
            match.tables = {moves.get(at, at): renamed(table, moves) for at, table in match.tables.items()}
            match.outputs, match.bindings[now_at] = renamed_outputs(match.outputs, moves), binding
        elif not match.tables[address].existing:
            what = f"The object of revision {self._revision.number} does not come back"
            self._warn(address, f"{what}: its address now holds another one, which stays.")

    def _first_holding(self, id: str) -> tuple[Contents, Address] | None:
        for later in self._revisions.after(self._revision):
            with suppress(RpctlError):
                contents = self._revisions.read(later)
                for address, item in contents.resources.items():
                    if item.id == id and not item.table.existing:
                        return contents, address
        return None

    def _add(self, address: Address, contents: Contents, address_then: Address) -> None:
        """Add a resource of a later revision, with whatever it needs that this one lacks."""
        match, item = self._match, contents.resources[address_then]
        match.tables[address] = item.table
        match.secrets, match.may_lack_secrets = contents.secrets | match.secrets, True
        if not item.table.existing:
            self._bind(address, item)
        bound_at = {binding.id: at for at, binding in match.bindings.items()}
        moves = {}
        for need in sorted(needs_of(item.table) & contents.resources.keys()):
            id = contents.resources[need].id or ""
            moves[need] = bound_at.get(id) or self._address_of.get(id, need)
            if moves[need] not in match.tables:
                self._add(moves[need], contents, need)
        match.tables[address] = renamed(item.table, moves)
