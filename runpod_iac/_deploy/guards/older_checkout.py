"""Refusing a plan that would undo what was deployed from a commit that this checkout lacks.

A missing commit alone proves nothing, since a squash or a rebase replaces commits and keeps what they say. So each
change of the plan is traced to the revision that deployed the value which it replaces. If the checkout lacks that
revision's commit, three signs are weighed: the checkout is behind that commit, the change asks for a value from before
it, and the checkout has never had that revision's stack files.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from runpod_iac._address import Address
from runpod_iac._deploy.history.ancestry import Checkout, Relation, checkout_id
from runpod_iac._deploy.history.provenance import is_dirty
from runpod_iac._deploy.history.revisions import Contents, Item, Revisions
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.stack_copy import fingerprints
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._plan.changes import Action, Change
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan
from runpod_iac._plan.notes import listed
from runpod_iac._plan.operations import Cause
from runpod_iac._stack.stored.flat import flatten
from runpod_iac._stack.stored.values import secrets_in
from runpod_iac._state.document import Revision
from runpod_iac._state.ledger import Ledger

_WHOLE = ""
"""In place of a field's path: whether the resource is there at all."""


def refuse_undoing(session: Session, ledger: Ledger, plan: Plan, context: Context) -> None:
    if not any(revision.commit for revision in context.state.history):
        return
    tracer = _Tracer(Revisions(session, ledger), context)
    undone: dict[int, tuple[Revision, list[str]]] = {}
    # A revision that cannot be read must not stand in the way of every later apply.
    with suppress(RpctlError):
        for change in plan.changes if tracer.doubtful else ():
            for path, revision in tracer.undone_by(change):
                what = f"{change.address} ({path or change.action.value})"
                undone.setdefault(revision.number, (revision, []))[1].append(what)
    if undone:
        raise StackError(_problem(*undone[number]) for number in sorted(undone))


def _problem(revision: Revision, changes: list[str]) -> Problem:
    source = f"the commit {(revision.commit or '')[:8]}{' with uncommitted edits' if revision.dirty else ''}"
    return Problem(
        f"this checkout lacks what {revision.author or revision.who} deployed in revision {revision.number} at "
        f"{revision.time}, from {source}, and the plan would undo it: {listed(changes)}",
        "Pull or merge that work, and plan again. To undo it on purpose, pass --allow-older.",
    )


class _Tracer:
    """Finds the revisions that a change would undo."""

    def __init__(self, revisions: Revisions, context: Context) -> None:
        self._revisions = revisions
        self._context = context
        self._checkout = Checkout(context.stack, context.state.history)

    @cached_property
    def doubtful(self) -> list[Revision]:
        """Newest first, the revisions since the last whole apply that this checkout has, and then that apply."""
        found = []
        for revision in reversed(self._context.state.history) if self._checkout.head else ():
            found.append(revision)
            is_whole = not (revision.is_partial or revision.is_import or revision.back_to)
            if is_whole and not self._lacks(revision):
                break
        return found if any(map(self._lacks, found)) else []

    def undone_by(self, change: Change) -> Iterator[tuple[str, Revision]]:
        if not (address := Address.parse(change.address)) or change.action == Action.RECORD or change.vanished:
            return
        paths = [each.path for each in change.fields if each.cause != Cause.DRIFT]
        for path in [_WHOLE] if change.action in (Action.CREATE, Action.DELETE, Action.ADOPT) else paths:
            values = [
                _value(self._revisions.read(each), self._address_in(each, address), path) for each in self.doubtful
            ]
            # Before its first revision a stage had nothing.
            values += [_value(Contents({}), address, path)] if self.doubtful[-1].number == 1 else []
            wanted = _value(self._wanted, address, path)
            index = next((index for index, (now, was) in enumerate(pairwise(values)) if now != was), None)
            if index is None or wanted == values[0] or not self._lacks(revision := self.doubtful[index]):
                continue
            is_behind = self._checkout.relation_to(revision) == Relation.BEHIND
            is_earlier = wanted in values[index + 1 :]
            # The stack files say nothing of the code, or of another file that a field reads.
            has_source = not isinstance(values[0], tuple) and self._checkout.has_had_files_of(revision)
            # Any two of these make it an undo. One alone is an edit, or a squash that has been built on.
            if is_behind + is_earlier + (not has_source) >= 2:
                yield path, revision

    def _lacks(self, revision: Revision) -> bool:
        """A rollback deploys nothing from the checkout in which it was run."""
        if revision.back_to:
            return False
        return self._checkout.relation_to(revision) != Relation.HAS or self._lacks_edits_of(revision)

    def _lacks_edits_of(self, revision: Revision) -> bool:
        """People apply first and commit later. A clean checkout elsewhere then has the commit, but not the edits."""
        lineage, stack = revision.lineage, self._context.stack
        if not (revision.dirty and lineage and lineage.files) or lineage.checkout == checkout_id(stack.path.parent):
            return False
        return revision.commit == self._checkout.head and self._is_clean

    @cached_property
    def _is_clean(self) -> bool:
        return is_dirty(self._context.stack) is False

    def _address_in(self, revision: Revision, address: Address) -> Address:
        """Where that revision had the object that is at this address now."""
        record = self._context.state.resources.get(address)
        items = self._revisions.read(revision).resources
        if not record or (address in items and items[address].id == record.id):
            return address
        return next((at for at, item in items.items() if item.id == record.id and not item.table.existing), address)

    @cached_property
    def _wanted(self) -> Contents:
        stack = self._context.stack
        items = {at: Item(table) for at, each in stack.resources.items() if (table := flatten(stack, each))}
        return Contents(items, secrets=fingerprints(stack, stack.resources.values(), self._context.hasher))


def _value(contents: Contents, address: Address, path: str) -> Any:
    """What a revision asked of one field. It is a tuple if the field also depends on files other than the stack's."""
    item = contents.resources.get(address)
    if not item or path == _WHOLE:
        return bool(item and not item.table.existing) if path == _WHOLE else None
    kind, stored = kind_of(address), item.table.fields.get(path)
    if isinstance(kind, RunsCode) and path == kind.code_field.path and item.table.code:
        return stored, item.table.code.digest
    files = sorted(source for source in secrets_in(stored) if source.startswith("file:"))
    return (stored, *map(contents.secrets.get, files)) if files else stored
