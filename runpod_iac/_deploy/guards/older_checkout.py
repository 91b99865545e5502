"""Refusing a plan that would undo what was deployed from a commit that this checkout lacks.

A missing commit alone proves nothing, because a squash or a rebase replaces commits and keeps their content. So each
change is traced to the revision that deployed the value which it replaces. If the checkout lacks that revision's
source, there are three signs of an undo, and any two of them refuse the plan:

- The checkout is behind the revision's commit.
- The change asks for a value from before the revision.
- No commit of the checkout has ever asked for the deployed value.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from runpod_iac._address import Address
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.guards.checkout import Checkout, Relation
from runpod_iac._deploy.history.revisions import Contents, Item, Revisions
from runpod_iac._deploy.recording.provenance import checkout_id
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.stack_copy import fingerprints
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause, Create, Update
from runpod_iac._plan.planner import plan_resources
from runpod_iac._plan.selection import select
from runpod_iac._stack.loader import NAMES_ONLY, Inputs, load
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._stack.stored.flat import FlatResource, flatten, flatten_outputs, needs_of
from runpod_iac._stack.stored.values import secrets_in
from runpod_iac._stack.var_values import as_typed
from runpod_iac._state.document import Attempt, Revision
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve
from runpod_iac._wording import listed

_OUTPUT = "output"
# These stand in place of a field's path, and mean whether the resource is declared at all.
_CREATE, _DELETE = "create", "delete"
_PROTECT = "protect"


class _Edit(NamedTuple):
    """One thing that the plan would change. An output has its name in `path`, and no address."""

    address: Address | None
    path: str

    def __str__(self) -> str:
        return f"{self.address} ({self.path})" if self.address else f"{_OUTPUT}.{self.path}"


def refuse_undoing(session: Session, ledger: Ledger, context: Context) -> None:
    runs: list[Revision | Attempt] = [*context.state.history, *context.state.attempts]
    if not any(run.commit for run in runs):
        return
    undone: dict[str, list[str]] = {}
    # A revision that cannot be read must not stand in the way of every later apply.
    with Checkout(context.stack.path) as checkout, suppress(RpctlError):
        for edit, run in _Tracer(session, ledger, context, checkout).undone() if checkout.head else ():
            undone.setdefault(_describe(run), []).append(str(edit))
    if undone:
        remedy = "Pull or merge that work, and plan again. To undo it on purpose, pass --allow-older."
        raise StackError(
            Problem(f"this checkout lacks what {run}, and the plan would undo it: {listed(edits)}", remedy)
            for run, edits in undone.items()
        )


def _describe(run: Revision | Attempt) -> str:
    when = f"revision {run.number}" if isinstance(run, Revision) else "an apply that did not finish"
    source = f"the commit {(run.commit or '')[:8]}{' with uncommitted edits' if run.dirty else ''}"
    return f"{run.author or run.who} deployed in {when} at {run.time}, from {source}"


class _Tracer:
    """Finds the edits of a plan that undo a revision."""

    def __init__(self, session: Session, ledger: Ledger, context: Context, checkout: Checkout) -> None:
        self._session = session
        self._store = ledger.store
        self._revisions = Revisions(session, ledger)
        self._context = context
        self._checkout = checkout
        self._loaded: dict[tuple[Path, int], Contents] = {}

    def undone(self) -> Iterator[tuple[_Edit, Revision | Attempt]]:
        yield from self._deletes_of_unfinished_work()
        for edit in self._edits() if self._recent else ():
            if revision := self._undone_by(edit):
                yield edit, revision

    @cached_property
    def _recent(self) -> list[Revision]:
        """The revisions back to the last whole apply that this checkout contains, newest first. Empty if it has all."""
        found = []
        for revision in reversed(self._context.state.history):
            found.append(revision)
            is_whole = not (revision.is_partial or revision.is_import or revision.back_to)
            if is_whole and not self._may_lack(revision):
                break
        return found if any(map(self._may_lack, found)) else []

    def _may_lack(self, revision: Revision) -> bool:
        if revision.back_to:
            # A rollback deploys nothing from the checkout in which it was run.
            return False
        return self._checkout.relation_to(revision) != Relation.CONTAINS or self._has_foreign_edits(revision)

    def _has_foreign_edits(self, revision: Revision) -> bool:
        """People often apply first and commit later. Another clone then has the commit, but not the edits."""
        if not (revision.dirty and revision.lineage):
            return False
        is_elsewhere = revision.lineage.checkout != checkout_id(self._context.stack.path.parent)
        return is_elsewhere and self._checkout.tracks_stack_file

    @cached_property
    def _selected(self) -> set[Address]:
        return select(self._context, Remarks())

    @cached_property
    def _deleted(self) -> list[Address]:
        context = self._context
        declared = {context.recorded_at(resource) for resource in context.stack.resources.values()}
        records = context.state.resources.items()
        return [
            at for at, record in records if at in self._selected and at not in declared and context.live(at, record)
        ]

    def _edits(self) -> Iterator[_Edit]:
        context, last = self._context, self._revisions.read(self._recent[0])
        yield from (_Edit(address, _DELETE) for address in self._deleted)
        for write in plan_resources(context, self._selected):
            if isinstance(write, Create) and not (write.replaces or write.vanished):
                yield _Edit(write.address, _CREATE)
            elif isinstance(write, Create | Update):
                yield from (_Edit(write.address, each.path) for each in write.fields if each.cause != Cause.DRIFT)
        # These send nothing to Runpod, so the plan has no write for them.
        for address in sorted(self._selected & last.resources.keys() & context.stack.resources.keys()):
            yield from (_Edit(address, path) for path in (_PROTECT, "check", "watch"))
        for address in sorted(self._selected & last.tasks.keys() & self._wanted.tasks.keys()):
            paths = last.tasks[address].table.fields.keys() | self._wanted.tasks[address].table.fields.keys()
            yield from (_Edit(address, path) for path in sorted(paths))
        yield from (_Edit(None, name) for name in last.outputs)

    def _deletes_of_unfinished_work(self) -> Iterator[tuple[_Edit, Attempt]]:
        """An apply that failed and was not undone has no revision, but what it created is deployed."""
        state = self._context.state
        last = state.history[-1].number if state.history else 0
        for attempt in (each for each in state.attempts if each.after == last and each.status != "rolled-back"):
            created = {change.address for change in attempt.changes if change.action == _CREATE}
            source = Revision(0, attempt.time, attempt.who, "", "", attempt.commit)
            if created and self._checkout.relation_to(source) in (Relation.BEHIND, Relation.DIVERGED):
                yield from ((_Edit(address, _DELETE), attempt) for address in self._deleted if address in created)

    def _undone_by(self, edit: _Edit) -> Revision | None:
        wanted = _value(self._wanted, edit)
        if wanted == self._value_in(self._recent[0], edit):
            return None
        values = [self._value_in(revision, edit) for revision in self._recent]
        if self._recent[-1].number == 1:
            values.append(_value(Contents({}), edit))
        index = next((index for index, (now, before) in enumerate(pairwise(values)) if now != before), None)
        if index is None or not self._may_lack(revision := self._recent[index]):
            return None
        deployed, earlier = values[0], values[index + 1 :]
        if isinstance(deployed, _Code):
            reverted = self._reverted_files(edit, deployed, earlier)
            asks_for_earlier = wanted in earlier or bool(reverted)
        else:
            reverted, asks_for_earlier = [], wanted in earlier
        if asks_for_earlier:
            self._checkout.fetch_history()
        relation = self._relation(revision)
        if relation == Relation.CONTAINS and not self._has_foreign_edits(revision):
            return None
        is_behind = relation == Relation.BEHIND
        if is_behind == asks_for_earlier:
            return revision if is_behind else None
        # The commits and the values disagree, so the slowest test decides: has this checkout ever had that value?
        if isinstance(deployed, _Code):
            has_had = bool(reverted) and all(data is not None and self._checkout.has_had(data) for data in reverted)
        else:
            has_had = self._has_asked_for(edit, revision)
        return None if has_had else revision

    def _relation(self, revision: Revision) -> Relation:
        if (relation := self._checkout.relation_to(revision)) != Relation.UNKNOWN:
            return relation
        history = self._context.state.history
        was_deployed_before = any(
            each.commit == self._checkout.head for each in history if each.number < revision.number
        )
        return Relation.BEHIND if was_deployed_before or self._checkout.is_older_than(revision) else Relation.CONTAINS

    def _reverted_files(self, edit: _Edit, deployed: _Code, earlier: list[Any]) -> list[bytes | None]:
        """The deployed content of each file that this checkout has in an earlier version. None for a removed file."""
        wanted, versions = _value(self._wanted, edit), {each for each in earlier if isinstance(each, _Code)}
        own = attach.bundles_of(self._context.stack).get(wanted.digest) if isinstance(wanted, _Code) else None
        now, *before = (
            attach.unpacked(self._store.read_bundle(each.digest), each.digest) for each in (deployed, *versions)
        )
        if not (own and now):
            return []
        paths = {
            path
            for old in filter(None, before)
            for path in old.files.keys() | now.files.keys()
            if old.files.get(path) == own.files.get(path) != now.files.get(path)
        }
        return [now.files[path].data if path in now.files else None for path in sorted(paths)]

    def _has_asked_for(self, edit: _Edit, revision: Revision) -> bool:
        """Whether the stack files, now or in a recent commit, give the deployed value with the same variables."""
        deployed = self._value_in(revision, edit)
        contained = (each for each in self._recent if self._checkout.relation_to(each) == Relation.CONTAINS)
        after = [each.commit for each in contained if each.commit and each.number < revision.number][:1]
        files = chain([self._context.stack.path], self._checkout.earlier_stack_files(after))
        return any(_value(self._load(file, revision), edit) == deployed for file in files)

    def _load(self, file: Path, revision: Revision) -> Contents:
        if (file, revision.number) not in self._loaded:
            given = {name: as_typed(revision.vars[name]) for name in revision.given_vars if name in revision.vars}
            inputs = Inputs(file, self._context.stack.stage, given, self._session.environ, NAMES_ONLY)
            try:
                self._loaded[file, revision.number] = _contents(load(inputs))
            except RpctlError:
                self._loaded[file, revision.number] = _UNREADABLE
        return self._loaded[file, revision.number]

    def _value_in(self, revision: Revision, edit: _Edit) -> Any:
        """The object may have had another address in that revision."""
        contents, address = self._revisions.read(revision), edit.address
        record = self._context.state.resources.get(address) if address else None
        if record and not (address in contents.resources and contents.resources[address].id == record.id):
            held = (at for at, item in contents.resources.items() if item.id == record.id and not item.table.existing)
            address = next(held, address)
        return _value(contents, _Edit(address, edit.path))

    @cached_property
    def _wanted(self) -> Contents:
        stack = self._context.stack
        return evolve(_contents(stack), secrets=fingerprints(stack, stack.resources.values(), self._context.hasher))


class _Code(NamedTuple):
    """The value of a `code` field."""

    digest: str


_UNREADABLE = Contents({})


def _contents(stack: Stack) -> Contents:
    def items(declared: Mapping[Address, Resource]) -> dict[Address, Item]:
        return {at: Item(table) for at, each in declared.items() if (table := flatten(stack, each))}

    return Contents(items(stack.resources), flatten_outputs(stack), tasks=items(stack.needed_tasks))


def _value(contents: Contents, edit: _Edit) -> Any:
    """What these contents ask of the thing that the edit changes, in a form that can be compared."""
    if contents is _UNREADABLE:
        return _UNREADABLE
    if not edit.address:
        return contents.outputs.get(edit.path)
    item = contents.resources.get(edit.address) or contents.tasks.get(edit.address)
    if edit.path in (_CREATE, _DELETE):
        return item is not None and not item.table.existing
    if edit.path == _PROTECT:
        return item.table.protect if item else None
    item = item or Item(FlatResource())
    kind, stored = kind_of(edit.address), item.table.fields.get(edit.path)
    if isinstance(kind, RunsCode) and edit.path == kind.code_field.path and item.table.code:
        return _Code(item.table.code.digest)
    # The same text means something else once a file that it reads, or an `existing` that it links to, has changed.
    files = [contents.secrets.get(source) for source in sorted(secrets_in(stored)) if source.startswith("file:")]
    linked = (contents.resources.get(need) for need in sorted(needs_of(FlatResource({edit.path: stored}))))
    return stored, files, [each.table.existing for each in linked if each and each.table.existing]
