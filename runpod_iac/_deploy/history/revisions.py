"""What a revision deployed: for each address, the object's id and its resolved table. Secrets are references."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from runpod_iac._address import Address
from runpod_iac._api.times import parse_time
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.stack_copy import StackCopy
from runpod_iac._errors import RpctlError, StackError, StateError
from runpod_iac._plan.selection import closure
from runpod_iac._stack.loader import NAMES_ONLY, load_snapshot
from runpod_iac._stack.model import Stack
from runpod_iac._stack.stored.flat import (
    FlatResource,
    flatten,
    flatten_outputs,
    renamed,
    same_meaning,
)
from runpod_iac._state.document import Revision, State
from runpod_iac._state.formats import Document, Format, structure, unstructure
from runpod_iac._state.hashes import plain_hash
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import Stored, evolve

_CLOCK_SLACK = 60


class Item(Stored, frozen=True):
    """One resource of a revision."""

    table: FlatResource
    id: str | None = None
    """None if the revision is of version 1 and its object cannot be found."""
    created: int | None = None
    borrowed: list[str] | None = None
    """The fields of `table` that its template supplied. None if it has no template, and in older revisions."""


class Contents(Stored, frozen=True):
    """What one revision deployed. It holds no secret, and needs no stack file to be planned again."""

    resources: dict[Address, Item]
    outputs: dict[str, Any] = {}
    secrets: dict[str, str] = {}
    """The fingerprint of each secret, by its source."""
    may_lack_secrets: bool = False
    """Some resources come from an import, which reads no secrets, so `secrets` may be incomplete."""
    tasks: dict[Address, Item] = {}
    """The tasks that the resources depended on. A rollback runs none, but an old checkout is known by them too."""

    @property
    def bundles(self) -> list[str]:
        return sorted({item.table.code.digest for item in (self.resources | self.tasks).values() if item.table.code})

    def asks_the_same_as(self, other: Contents) -> bool:
        if (self.resources.keys(), self.outputs, self.secrets) != (
            other.resources.keys(),
            other.outputs,
            other.secrets,
        ):
            return False
        return all(same_meaning(at, item.table, other.resources[at].table) for at, item in self.resources.items())


def _from_version_2(contents: Document) -> Document:
    for item in contents["resources"].values():
        item["table"].pop("first_release_fields", None)
    return contents


CONTENTS = Format(Contents, 3, {2: _from_version_2})


def with_import(earlier: Contents | None, stack: Stack, imported: Collection[Address]) -> Contents:
    """Add the imported tables to the previous revision. Other edits of the file have not been deployed."""
    resources = dict(earlier.resources) if earlier else {}
    needed = closure(imported, {address: resource.needs for address, resource in stack.resources.items()})
    for address, resource in stack.resources.items():
        is_added = address in imported or (address not in resources and (address in needed or not earlier))
        if is_added and (table := flatten(stack, resource)):
            resources[address] = Item(table)
    outputs = earlier.outputs if earlier else flatten_outputs(stack)
    return evolve(earlier or Contents({}), resources=resources, outputs=outputs, may_lack_secrets=True)


class Revisions:
    """Reads and writes the contents of a stage's revisions. One of version 1 is migrated as it is read."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session = session
        self._store = ledger.store
        self._state = ledger.state
        self._read: dict[int, Contents] = {}
        self._imported_in_version_1: dict[int, list[str]] = {}

    def write(self, contents: Contents) -> str:
        """Store the contents, and return the name of their file."""
        data = CONTENTS.encode(contents)
        self._store.write_revision(name := name_of(data), data)
        return name

    def read(self, revision: Revision) -> Contents:
        if revision.number not in self._read:
            what, remedy = (
                f"Revision {revision.number}",
                "Choose another, or check out its commit and apply that with --allow-older.",
            )
            if (data := self._store.read_revision(revision.config)) is None:
                raise StateError(f"{what} is missing from beside {self._store.location}.", remedy)
            migrating = evolve(CONTENTS, migrations={**CONTENTS.migrations, 1: partial(self._from_version_1, revision)})
            self._read[revision.number] = migrating.decode(data, what, remedy)
        return self._read[revision.number]

    def after(self, revision: Revision) -> list[Revision]:
        return [later for later in self._state.history if later.number > revision.number]

    def address_now(self, address: Address, revision: Revision, until: Revision | None = None) -> Address:
        """The address that a resource of this revision has now, or had in the revision `until`."""
        for moves in self._moves_since(revision, until):
            address = moves.get(address, address)
        return address

    def _moves_since(self, revision: Revision, until: Revision | None) -> Iterable[Mapping[Address, Address]]:
        for each in [revision, *self.after(revision)]:
            if each is not revision:
                yield each.moves
            if until and each.number == until.number:
                return
            yield each.later_moves

    # Version 1 kept the stack's TOML and its variables, and no ids.

    def _from_version_1(self, revision: Revision, document: Document) -> Document:
        copy, label = structure(document, StackCopy), f"revision {revision.number}"
        inputs = evolve(self._session.inputs(NAMES_ONLY), vars={})
        stack = load_snapshot(inputs, copy.as_snapshot(label.capitalize()), label)
        if revision.is_import:
            earlier = [each for each in self._state.history if each.number < revision.number]
            contents = with_import(
                self.read(earlier[-1]) if earlier else None, stack, list(map(Address, copy.imported))
            )
        else:
            tables = {at: table for at, each in stack.resources.items() if (table := flatten(stack, each))}
            if tables.keys() != stack.resources.keys() or stack.problems:
                raise StackError(stack.problems)
            contents = Contents({at: Item(table) for at, table in tables.items()}, flatten_outputs(stack))
        taken_over_later = self._taken_over_after(revision)
        resources = {at: self._with_id(at, item, revision, taken_over_later) for at, item in contents.resources.items()}
        # Version 1 stored a file's path with its variables unresolved, so such a fingerprint cannot be looked up.
        may_lack = contents.may_lack_secrets or any("${" in source for source in copy.secrets)
        migrated: Document = unstructure(
            Contents(resources, contents.outputs, copy.secrets | contents.secrets, may_lack)
        )
        return migrated

    def _with_id(self, address: Address, item: Item, revision: Revision, taken_over_later: set[Address]) -> Item:
        """Give the item the id of today's object at its address, unless that object came after the revision."""
        now_at = self.address_now(address, revision)
        if item.table.existing or not (record := self._state.resources.get(now_at)):
            return Item(item.table)
        if record.created is None:
            is_the_same = now_at not in taken_over_later
        else:
            is_the_same = record.created <= (parse_time(revision.time) or 0) + _CLOCK_SLACK
        return Item(item.table, record.id, record.created) if is_the_same else Item(item.table)

    def _taken_over_after(self, revision: Revision) -> set[Address]:
        """Today's addresses of what was imported or adopted after a revision."""
        later: set[Address] = set()
        imported: set[Address] = set()
        for each in self._state.history:
            taken = [*each.adopted, *(self._imported_by(each) if each.is_import else [])]
            # The first release listed an object as adopted again when it moved, and at the apply after its import.
            now = {self.address_now(address, each) for address in taken if address not in each.moves.values()}
            if each.is_import:
                imported |= now
            else:
                now -= imported
            later |= now if each.number > revision.number else set()
        return later

    def _imported_by(self, revision: Revision) -> list[Address]:
        """The addresses that an import of version 1 took over. Later versions have them in `adopted`."""
        if revision.adopted:
            return []
        if revision.number not in self._imported_in_version_1:
            data, what = self._store.read_revision(revision.config), f"Revision {revision.number}"
            copy = Format(StackCopy, 1).decode(data, what, "Choose a later revision.") if data else None
            self._imported_in_version_1[revision.number] = copy.imported if copy else []
        return [Address(text) for text in self._imported_in_version_1[revision.number]]


def name_of(data: bytes) -> str:
    return plain_hash(data.decode())


def latest(revisions: Revisions, state: State) -> Contents | None:
    """The last revision, at today's addresses. None if there is none or it cannot be read."""
    with suppress(RpctlError):
        for revision in state.history[-1:]:
            contents, moves = revisions.read(revision), revision.later_moves
            items = {
                moves.get(at, at): evolve(it, table=renamed(it.table, moves)) for at, it in contents.resources.items()
            }
            return evolve(contents, resources=items)
    return None
