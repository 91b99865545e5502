"""Finds the live object of each resource in a stage, and the fields that have drifted.

Unlike a plan, this needs no secrets, no variables and no outputs of other stacks. Where the stack cannot be
evaluated without them, the last apply is used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from attrs import frozen

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy.context import read_context
from runpod_iac._deploy.existing import learn_from_history
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan.diff import differences, has_drifted
from runpod_iac._plan.notes import Notes, Remarks
from runpod_iac._plan.operations import Cause
from runpod_iac._plan.planner import stray_note
from runpod_iac._plan.preflight import undeclared_keys
from runpod_iac._plan.resolving import Resolution, Resolver
from runpod_iac._stack.expand.syntax import EnvRef, nodes_in
from runpod_iac._stack.model import UNKNOWN, Resource, Stack, covers
from runpod_iac._state.document import Record, State
from runpod_iac._state.hashes import Hasher
from runpod_iac._state.ledger import Ledger


@frozen
class Compared:
    """One resource that the stack declares or the state holds."""

    address: Address
    record: Record | None
    live: Live | None
    is_existing: bool = False
    is_declared: bool = True
    drift: Sequence[str] = ()


@frozen
class Overview:
    state: State
    """The stored state, updated with what an unfinished run did."""
    account: Account
    resources: list[Compared]
    notes: list[str]


class _Ignored:
    """What was under `ignore` at the last apply, for a resource of which today's stack cannot tell."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session = session
        self._ledger = ledger

    def without(self, paths: list[str], record: Record) -> list[str]:
        return [path for path in paths if not covers(self._by_id.get(record.id, ()), path)]

    @cached_property
    def _by_id(self) -> dict[str | None, tuple[str, ...]]:
        from runpod_iac._deploy.history.revisions import Revisions

        with suppress(RpctlError):
            for revision in self._ledger.state.history[-1:]:
                items = Revisions(self._session, self._ledger).read(revision).resources.values()
                return {item.id: tuple(item.table.ignore) for item in items}
        return {}


def overview(session: Session, api: Api, stack: Stack, ledger: Ledger) -> Overview:
    ignored = _Ignored(session, ledger)
    learn_from_history(session, ledger, stack)
    context = read_context(api, stack, ledger, [each for each in stack.resources.values() if each.existing])
    resolver, resources, notes = Resolver(context, Remarks()), [], Notes()
    for address, resource in stack.resources.items():
        planned = resolver.planned[address] = resolver.as_deployed(resource)
        record, live, drift = planned.record, planned.live, []
        if record and live and live.is_understood:
            if stack.problems:
                drift = _drift_by_hashes(resource.kind, live, record, context.hasher, resource.ignore)
            else:
                drift = _drift_by_plan(resolver.resolve(resource), live, record, context.hasher)
            if stack.problems or resource.unsure_paths & {"ignore", "extends"}:
                drift = ignored.without(drift, record)
            if keys := undeclared_keys(resource.kind, live, {*record.fields, *resource.expanded, *resource.values}):
                notes.add(f"Env keys that the stack does not declare: {', '.join(keys)}.", address)
        is_existing = bool(resource.existing)
        if resource.is_existing and not live and _lacks_its_name(resource, session.environ):
            notes.add("`existing` needs a value that is not set here, so it could not be looked for.", address)
            is_existing = False
        resources.append(Compared(address, record, live, is_existing, drift=drift))
    declared = {each.record.id for each in resources if each.record}
    for address, record in context.state.resources.items():
        if record.id not in declared:
            live = context.live(address, record)
            drift = (
                _drift_by_hashes(kind_of(address), live, record, context.hasher, ())
                if live and live.is_understood
                else []
            )
            resources.append(Compared(address, record, live, is_declared=False, drift=ignored.without(drift, record)))
    visible = []
    for each in resources:
        if each.record and not each.live and context.is_of_another_member(each.record):
            notes.add("it belongs to another member of the organisation.", each.address)
        else:
            visible.append(each)
    for stray in context.state.strays:
        notes.add(stray_note(stray), stray.address)
    return Overview(context.state, context.account, visible, [*context.account.notes, *notes.lines()])


def _lacks_its_name(resource: Resource, environ: Mapping[str, str]) -> bool:
    """Whether `existing` depends on an unset variable. Its fallback may differ from the value that was applied."""
    nodes = nodes_in(resource.expanded.get("existing"))
    return not resource.existing or any(isinstance(node, EnvRef) and not environ.get(node.name) for node in nodes)


def _drift_by_plan(resolution: Resolution, live: Live, record: Record, hasher: Hasher) -> list[str]:
    """Return the paths that a plan would call drift. A path with no known desired value is judged by its hashes."""
    resource, desired, _ = resolution
    moved = _drift_by_hashes(resource.kind, live, record, hasher, resource.ignore)
    causes = differences(resource, desired, live.values, record, hasher)

    def is_drift(path: str) -> bool:
        is_unknown = covers((*resource.unsure_paths, *resource.fallback_paths), path) or desired.get(path) is UNKNOWN
        return path in moved if is_unknown else causes.get(path, Cause.EDIT) != Cause.EDIT

    return list(filter(is_drift, resource.kind.paths(record.fields, causes)))


def _drift_by_hashes(kind: Kind, live: Live, record: Record, hasher: Hasher, ignore: tuple[str, ...]) -> list[str]:
    left_alone = (*ignore, *record.restore, *record.unmanaged)
    return [
        path
        for path in kind.paths(record.fields)
        if (path in record.fields or not kind.field(path).only_while_declared)
        and not covers(left_alone, path)
        and has_drifted(kind.field(path), live.values.get(path), record.fields.get(path), hasher)
    ]
