"""Finds the live object of each resource in a stage, and the fields that have drifted.

Unlike a plan, this needs no secrets, no variables and no outputs of other stacks. Where the stack cannot be
evaluated without them, the last apply is used.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy.existing import learn_from_history
from runpod_iac._deploy.history.revisions import Item, Revisions, latest
from runpod_iac._deploy.planning import read_context, with_history
from runpod_iac._deploy.session import Session
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan.context import Context
from runpod_iac._plan.diff import differences, has_drifted
from runpod_iac._plan.left_alone import with_indirect_drift
from runpod_iac._plan.model import Planned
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


class Compared(Struct, frozen=True):
    """One resource that the stack declares or the state holds."""

    address: Address
    record: Record | None
    live: Live | None
    is_existing: bool = False
    is_removed: bool = False
    """Whether the state holds the resource although the stack certainly does not declare it."""
    drift: Sequence[str] = ()


class Overview(Struct, frozen=True):
    state: State
    """The stored state, updated with what an unfinished run did."""
    account: Account
    resources: list[Compared]
    notes: list[str]


class _LastApply:
    """The last revision, which answers what the stack cannot. It is read only when it is needed."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session = session
        self._ledger = ledger

    @cached_property
    def _items(self) -> Mapping[Address, Item]:
        contents = latest(Revisions(self._session, self._ledger), self._ledger.state)
        return contents.resources if contents else {}

    @cached_property
    def _ignored_by_id(self) -> dict[str | None, tuple[str, ...]]:
        return {item.id: tuple(item.table.ignore) for item in self._items.values()}

    def without_ignored(self, paths: list[str], record: Record) -> list[str]:
        return [path for path in paths if not covers(self._ignored_by_id.get(record.id, ()), path)]

    def existing_ids(self, stack: Stack) -> dict[Address, str]:
        """Return the id that was applied for each `existing` that the stack cannot evaluate now."""
        unnamed = {address for address, each in stack.resources.items() if each.is_existing and not each.existing}
        if not (unnamed or stack.remotes):
            return {}
        return {
            address: item.id
            for address, item in self._items.items()
            if item.id and item.table.existing and (address in unnamed or _is_unexpanded(stack, address))
        }


def overview(session: Session, api: Api, stack: Stack, ledger: Ledger) -> Overview:
    last_apply, notes = _LastApply(session, ledger), Notes()
    learn_from_history(session, ledger, stack)
    existing_ids = last_apply.existing_ids(stack)
    named = [each for each in stack.resources.values() if each.existing]
    context = with_history(session, ledger, read_context(api, stack, ledger, named, map(kind_of, existing_ids)))
    resources = {each.address: each for each in _declared(context, last_apply, session.environ, existing_ids, notes)}
    for address, id in existing_ids.items():
        resources[address] = Compared(address, None, context.account.find(kind_of(address), id), is_existing=True)
        notes.add(_judged_by_last_apply(stack), address)
    declared_ids = {each.record.id for each in resources.values() if each.record}
    compared = [*resources.values(), *_undeclared(context, last_apply, declared_ids, notes)]
    visible = []
    for each in compared:
        if each.record and not each.live and context.is_of_another_member(each.record):
            notes.add("it belongs to another member of the organisation.", each.address)
        else:
            visible.append(each)
    for stray in context.state.strays:
        notes.add(stray_note(stray), stray.address)
    return Overview(context.state, context.account, visible, [*context.account.notes, *notes.lines()])


def _declared(
    context: Context, last_apply: _LastApply, environ: Mapping[str, str], found: Container[Address], notes: Notes
) -> Iterator[Compared]:
    """Compare the stack's resources. `found` has the `existing` ones that are known from the last apply."""
    stack, resolver = context.stack, Resolver(context, Remarks())
    for address, resource in stack.resources.items():
        planned = resolver.planned[address] = resolver.as_deployed(resource)
        record, live, drift = planned.record, planned.live, []
        if record and live and live.is_understood:
            if stack.problems:
                drift = _drift_by_hashes(resource.kind, live, record, context.hasher, resource.ignore)
            else:
                drift = _drift_by_plan(context, planned, resolver.resolve(resource))
            if stack.problems or resource.unresolved_paths & {"ignore", "extends"}:
                drift = last_apply.without_ignored(drift, record)
            if keys := undeclared_keys(resource.kind, live, {*record.fields, *resource.expanded, *resource.values}):
                notes.add(f"Env keys that the stack does not declare: {', '.join(keys)}.", address)
        is_existing = bool(resource.existing)
        if resource.is_existing and not live and address not in found and _lacks_its_name(resource, environ):
            notes.add("`existing` needs a value that is not set here, so it could not be looked for.", address)
            is_existing = False
        yield Compared(address, record, live, is_existing, drift=drift)


def _undeclared(context: Context, last_apply: _LastApply, declared_ids: set[str], notes: Notes) -> Iterator[Compared]:
    """Compare the rest of the state: what was removed from the stack, and the tables that could not be expanded."""
    stack = context.stack
    for address, record in context.state.resources.items():
        if record.id in declared_ids:
            continue
        live, drift = context.live(address, record), []
        if live and live.is_understood:
            drift = _drift_by_hashes(kind_of(address), live, record, context.hasher, ())
        is_unexpanded = _is_unexpanded(stack, address)
        if is_unexpanded and not stack.problems:
            notes.add(_judged_by_last_apply(stack), address)
        is_removed = not (is_unexpanded or stack.problems)
        yield Compared(address, record, live, is_removed=is_removed, drift=last_apply.without_ignored(drift, record))


def _is_unexpanded(stack: Stack, address: Address) -> bool:
    return address not in stack.resources and stack.is_unresolved(address)


def _judged_by_last_apply(stack: Stack) -> str:
    remotes = " or ".join(f"remote.{remote.key}" for remote in stack.remotes)
    example = f", such as an output of {remotes}" if remotes else ""
    return f"shown as last applied, because the stack needs a value that `status` does not have{example}."


def _lacks_its_name(resource: Resource, environ: Mapping[str, str]) -> bool:
    """Whether `existing` depends on an unset variable. Its fallback may differ from the value that was applied."""
    nodes = nodes_in(resource.expanded.get("existing"))
    return not resource.existing or any(isinstance(node, EnvRef) and not environ.get(node.name) for node in nodes)


def _drift_by_plan(context: Context, planned: Planned, resolution: Resolution) -> list[str]:
    """Return the paths that a plan would call drift. A path with no known desired value is judged by its hashes."""
    resource, desired, _ = resolution
    live, record, hasher = planned.live, planned.record, context.hasher
    assert live and record
    if resource.values.get("code"):
        from runpod_iac._plan.code_hosts import with_deployed_cuda

        desired = with_deployed_cuda(resource.kind, desired, live)
    moved = _drift_by_hashes(resource.kind, live, record, hasher, resource.ignore)
    causes = with_indirect_drift(context, planned, differences(resource, desired, live.values, record, hasher))

    def is_drift(path: str) -> bool:
        is_unknown = (
            covers((*resource.unresolved_paths, *resource.fallback_paths), path) or desired.get(path) is UNKNOWN
        )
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
