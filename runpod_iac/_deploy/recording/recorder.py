"""Adding to a stage's history: a revision for each apply and import, and a line for each failure and restart."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from runpod_iac._address import Address
from runpod_iac._api.times import timestamp
from runpod_iac._deploy import existing
from runpod_iac._deploy.history.revisions import CONTENTS, Contents, Item, Revisions, latest, name_of, with_import
from runpod_iac._deploy.recording.provenance import Provenance, provenance
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.stack_copy import fingerprints
from runpod_iac._deploy.variables.records import record_variables
from runpod_iac._errors import StateError
from runpod_iac._events import Outcome
from runpod_iac._plan.changes import Action, Change
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan, Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Adopt, Cause, FieldChange
from runpod_iac._plan.selection import select
from runpod_iac._plan.variables import given_after
from runpod_iac._redaction import masker, may_be_secret
from runpod_iac._stack.model import Stack
from runpod_iac._stack.stored.flat import FlatResource, flatten, flatten_outputs, needs_of, renamed, renamed_outputs
from runpod_iac._stack.stored.values import to_stored
from runpod_iac._stack.var_values import plain
from runpod_iac._state.document import MAX_REVISIONS, Attempt, Changed, Revision, State
from runpod_iac._state.hashes import Hasher
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve

_KEPT_WITH_ANCESTORS = 5
_PLAIN_SETTING = re.compile(r"-?\d{1,7}(\.\d{1,4})?|[A-Za-z][a-z]{0,7}|[A-Z]{1,8}")
MAX_LISTED = 10
"""Of changes, fields and failures in one line of the history. Every plan reads all the lines."""


class Recorder:
    """Writes the history of one apply, destroy or rollback."""

    def __init__(self, session: Session, ledger: Ledger, plan: Plan, context: Context, revision: int | None) -> None:
        self._session = session
        self._revisions = Revisions(session, ledger)
        self._plan = plan
        self._context = context
        self._back_to = revision
        self._label = f"back to {revision}: " if revision else ""
        # Git is asked before the run, because the user may edit or commit while a long apply is running.
        self._early = provenance(context.stack, session.environ) if plan.changes else None

    @property
    def _origin(self) -> Provenance:
        return self._early or provenance(self._context.stack, self._session.environ)

    def if_killed(self, state: State) -> Attempt:
        return self._unsuccessful(state, "killed", "did not finish", [])

    def succeeded(self, state: State) -> None:
        plan = self._plan
        state.past_history = plan.options.destroy
        state.borrowed = existing.after(plan, self._context)
        state.attempts = state.attempts[-MAX_REVISIONS:]
        if plan.options.destroy:
            return
        stack = record_variables(self._session, self._revisions, self._context, state, self._back_to)
        contents = self._contents(state)
        is_same = not plan.changes and state.history and state.history[-1].config == name_of(CONTENTS.encode(contents))
        if is_same and not plan.has_new_vars:
            return
        if plan.changes:
            summary = plan.summary(done=True)
        elif plan.has_new_vars and not plan.has_caught_up:
            summary = "remembered variables"
        else:
            summary = "recorded what was already live" if plan.has_caught_up else "finished an interrupted apply"
        summary = self._label + summary + (" (part of the stack)" if plan.options.is_partial else "")
        revision = _next_revision(self._origin, stack, state, summary, self._revisions.write(contents))
        adopted = [each.address for each in plan.operations if isinstance(each, Adopt) and each.record.created is None]
        changes, more = _listed(plan)
        changes += _overwritten_by_unfinished(state)
        revision = evolve(
            revision,
            moves=plan.moves,
            adopted=adopted,
            bundles=contents.bundles,
            changes=changes,
            more=more,
            is_partial=plan.options.is_partial,
            back_to=self._back_to,
        )
        _append(state, revision)

    def failed(self, state: State, outcome: Outcome) -> None:
        # Runpod's error text is not stored, because it may quote a secret.
        failed = sorted({failure.address for failure in outcome.failures if failure.address})
        ending = f"failed at {', '.join(failed[:3])}{' and more' * (len(failed) > 3)}" if failed else "interrupted"
        state.attempts = [*state.attempts, self._unsuccessful(state, outcome.status, ending, failed)][-MAX_REVISIONS:]

    def _unsuccessful(self, state: State, status: str, ending: str, failed: Sequence[str]) -> Attempt:
        summary = f"{self._label}{self._plan.summary()}; {ending}"
        attempt = _attempt(self._origin, self._context.stack, state, status, summary)
        changes, more = _listed(self._plan, first=failed)
        given = None if self._back_to or self._plan.options.destroy else given_after(self._context)
        return evolve(attempt, changes=changes, more=more, failed=list(map(str, failed[:MAX_LISTED])), given=given)

    def _contents(self, state: State) -> Contents:
        """What is deployed now. A resource that was not selected is copied from the previous revision."""
        plan, stack = self._plan, self._context.stack
        earlier = latest(self._revisions, state) if plan.options.is_partial or self._context.kept else None
        by_id = {item.id: item for item in earlier.resources.values()} if earlier else {}
        resources: dict[Address, Item] = {}
        for address, borrowed in plan.resources.items():
            if borrowed.resource.existing and (table := flatten(stack, stack.resources[address])):
                resources[address] = Item(table, borrowed.live.id if borrowed.live else None)
        for address, record in state.resources.items():
            planned = plan.resources.get(address) if address in stack.resources else None
            if not (planned and planned.is_managed) and (item := by_id.get(record.id)) and not item.table.existing:
                resources[address] = evolve(item, table=renamed(item.table, plan.moves))
            elif planned and not planned.resource.existing and (table := flatten(stack, stack.resources[address])):
                table = _without(table, self._context.left_alone.get(address, ()))
                whole = _with_borrowed_image(table, planned)
                supplied = sorted(whole.fields.keys() - table.fields.keys()) if planned.resource.template else None
                resources[address] = Item(whole, record.id, record.created, supplied)
        managed = [stack.resources[address] for address, planned in plan.resources.items() if planned.is_managed]
        hasher = self._context.hasher
        secrets = fingerprints(stack, stack.resources.values(), hasher)
        if earlier:
            secrets |= earlier.secrets | fingerprints(stack, managed, hasher)
        secrets |= self._context.secrets_left_alone
        outputs = flatten_outputs(stack)
        if earlier and self._context.kept:
            needed = {need for item in resources.values() for need in needs_of(item.table)} - resources.keys()
            resources |= {at: item for at, item in earlier.resources.items() if at in needed and item.table.existing}
            outputs |= self._outputs_of_kept(earlier, state, resources)
        return Contents(resources, outputs, secrets, bool(earlier and earlier.may_lack_secrets), self._tasks(state))

    def _tasks(self, state: State) -> dict[Address, Item]:
        """The tasks as they last ran. One that was not selected, as in a rollback, stays as in the last revision."""
        context, tasks = self._context, self._context.stack.needed_tasks
        if not (tasks or self._plan.completed):
            return {}
        is_whole = not (context.options.is_partial or context.is_rollback)
        earlier = None if is_whole else latest(self._revisions, state)
        selected = select(context, Remarks())
        tables = {address: flatten(context.stack, task) for address, task in tasks.items() if address in selected}
        return (earlier.tasks if earlier else {}) | {at: Item(table) for at, table in tables.items() if table}

    def _outputs_of_kept(self, earlier: Contents, state: State, resources: Collection[Address]) -> dict[str, Any]:
        """An output that names something which a rollback keeps stays as it is, in the state too."""
        kept = {}
        for name, stored in renamed_outputs(earlier.outputs, self._plan.moves).items():
            named = needs_of(FlatResource({name: stored}))
            if named & self._context.kept and named <= set(resources) and name in self._context.state.outputs:
                kept[name] = stored
        state.outputs = state.outputs | {name: self._context.state.outputs[name] for name in kept}
        return kept


def _listed(plan: Plan, first: Collection[str] = ()) -> tuple[list[Changed], int]:
    """The first few changes, and how many more there are. All drift is listed, since nothing else keeps its values."""
    changes = sorted(plan.changes, key=lambda change: (change.address not in first, not change.drifted))
    listed = [_changed(plan, change) for number, change in enumerate(changes) if number < MAX_LISTED or _drift(change)]
    return listed, len(changes) - len(listed)


def _changed(plan: Plan, change: Change) -> Changed:
    drift = _drift(change)
    edits = [] if change.action == Action.CREATE else [each for each in change.fields if each.cause == Cause.EDIT]
    overwritten = dict(_overwritten(plan.resources[Address(change.address)], drift)) if drift else {}
    paths = [each.path for each in [*drift, *edits][: max(len(drift), MAX_LISTED)]]
    return Changed(str(change.address), change.action.value, paths, [each.path for each in drift], overwritten)


def _overwritten(planned: Planned, drift: list[FieldChange]) -> Iterator[tuple[str, Any]]:
    """What each of these fields holds on Runpod, unless that may be secret."""
    for change in (each for each in drift if not (each.secret or each.write_only)):
        value = plain(change.before)
        if change.before_hidden:
            # Anyone can paste a secret into env, so only what is plainly a setting is kept.
            value = planned.live.values.get(change.path) if planned.live else None
            if not (isinstance(value, str) and _PLAIN_SETTING.fullmatch(value)):
                continue
        if not may_be_secret(change.path, value) and masker.current().value(value) == value:
            yield change.path, value


def _drift(change: Change) -> list[FieldChange]:
    return [] if change.action == Action.CREATE else [each for each in change.fields if each.cause != Cause.EDIT]


def _overwritten_by_unfinished(state: State) -> list[Changed]:
    """A run that was not undone may have overwritten drift, and its work becomes part of the next revision."""
    last = state.history[-1].number if state.history else 0
    unfinished = (each for each in state.attempts if each.after == last and each.status != "rolled-back")
    return [change for attempt in unfinished for change in attempt.changes if change.overwritten]


def _without(table: FlatResource, left_alone: Collection[str]) -> FlatResource:
    """Take out of `ignore` what a rollback added for its own run, so that the revision does not keep it."""
    return evolve(table, ignore=[path for path in table.ignore if path not in left_alone]) if left_alone else table


def _with_borrowed_image(table: FlatResource, planned: Planned) -> FlatResource:
    """An `existing` template can change at any time, so the image that it supplied is recorded.

    Its other values are not, because someone else wrote them and they may hold a secret.
    """
    paths = (spec.path for spec in planned.kind.sent_fields if spec.decides_release and spec.required)
    missing = [path for path in paths if path not in table.fields and planned.resource.template]
    supplied = {path: to_stored(value) for path in missing if isinstance(value := planned.values.get(path), str)}
    return evolve(table, fields=table.fields | supplied) if supplied else table


def add_import(
    session: Session, ledger: Ledger, stack: Stack, imported: list[Address], hasher: Hasher, state: State
) -> None:
    """Add a revision for an import, so that the first apply after it can be rolled back."""
    revisions = Revisions(session, ledger)
    contents = with_import(latest(revisions, state), stack, imported)
    resources = {
        address: Item(item.table, record.id, record.created) if record and not item.id else item
        for address, item in contents.resources.items()
        if (record := state.resources.get(address)) or item.id or item.table.existing
    }
    secrets = fingerprints(stack, stack.resources.values(), hasher) | contents.secrets
    contents = evolve(contents, resources=resources, secrets=secrets)
    name = revisions.write(contents)
    revision = _next_revision(provenance(stack, session.environ), stack, state, f"{len(imported)} imported", name)
    revision = evolve(revision, is_import=True, adopted=sorted(imported), bundles=contents.bundles)
    changes = [Changed(str(address), Action.ADOPT.value) for address in revision.adopted[:MAX_LISTED]]
    revision = evolve(revision, changes=changes, more=len(imported) - len(changes))
    for last in state.history[-1:]:
        # It deployed nothing, so the variables in force are still those of the last apply.
        revision = evolve(revision, vars=last.vars, given_vars=last.given_vars)
    _append(state, revision)


def _append(state: State, revision: Revision) -> None:
    state.history = [*state.history, revision][-MAX_REVISIONS:]
    for index, old in enumerate(state.history[:-_KEPT_WITH_ANCESTORS]):
        if old.lineage:
            state.history[index] = evolve(old, lineage=evolve(old.lineage, ancestors=""))


def add_attempt(session: Session, stack: Stack, state: State, status: str, summary: str) -> None:
    attempt = _attempt(provenance(stack, session.environ), stack, state, status, summary)
    state.attempts = [*state.attempts, attempt][-MAX_REVISIONS:]


def _attempt(origin: Provenance, stack: Stack, state: State, status: str, summary: str) -> Attempt:
    after = state.history[-1].number if state.history else 0
    return Attempt(
        after,
        timestamp(time.time()),
        origin.who,
        status,
        summary,
        origin.commit,
        dict(stack.vars),
        origin.dirty,
        author=origin.author,
    )


def prune(ledger: Ledger, earlier: list[Revision]) -> None:
    with suppress(StateError):
        for name in {revision.config for revision in earlier} - {revision.config for revision in ledger.state.history}:
            ledger.store.delete_revision(name)


def _next_revision(origin: Provenance, stack: Stack, state: State, summary: str, config: str) -> Revision:
    return Revision(
        number=state.history[-1].number + 1 if state.history else 1,
        time=timestamp(time.time()),
        who=origin.who,
        author=origin.author,
        summary=summary,
        config=config,
        commit=origin.commit,
        dirty=origin.dirty,
        lineage=origin.lineage,
        vars=dict(stack.vars),
        given_vars=sorted(stack.snapshot.outside),
    )
