"""What each resource of a stage stands for now, and which of its fields have drifted.

This needs none of the secrets and variables that a plan needs.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._operate.deployed import surveyed
from runpod_iac._plan.diff import differences
from runpod_iac._plan.model import Cause, Target
from runpod_iac._plan.resources import ResourcePlanner
from runpod_iac._stack.model import UNKNOWN, Stack, covers
from runpod_iac._state.document import Hashes, Record, State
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
    """With what an unfinished run did taken into account."""
    account: Account
    resources: list[Compared]
    notes: list[str]


def overview(api: Api, stack: Stack, ledger: Ledger) -> Overview:
    plan = surveyed(api, stack, ledger, [resource for resource in stack.resources.values() if resource.existing])
    planner, resources = ResourcePlanner(plan, []), []
    for resource in stack.resources.values():
        planner.plan(resource, is_selected=False)
        target = plan.targets[resource.address]
        if target.record and not stack.problems:
            planner.resolve(target)
        record, live = target.record, target.live
        drift = drifted_paths(target.kind, live, record, plan.hasher, target) if live and record else []
        resources.append(Compared(resource.address, record, live, bool(resource.existing), drift=drift))
    declared = {each.record.id for each in resources if each.record}
    for address, record in plan.settled.resources.items():
        if record.id not in declared:
            live = plan.account.find(kind_of(address), record.id)
            drift = drifted_paths(kind_of(address), live, record, plan.hasher, None) if live else []
            resources.append(Compared(Address(address), record, live, is_declared=False, drift=drift))
    return Overview(plan.settled, plan.account, resources, plan.account.notes)


def drifted_paths(kind: Kind, live: Live, record: Record, hasher: Hasher, target: Target | None) -> list[str]:
    """As a plan would say. Where the desired value is not known, the state's hashes decide alone."""
    if not target:
        return _moved(kind, live, record, hasher, ())
    resource = target.resource
    moved = _moved(kind, live, record, hasher, resource.ignore)
    if not target.values:
        return moved
    causes = differences(target, live, record, hasher)

    def has_drifted(path: str) -> bool:
        is_unknown = covers(tuple(resource.unsure_paths), path) or target.values.get(path) is UNKNOWN
        return path in moved if is_unknown else causes.get(path, Cause.EDIT) != Cause.EDIT

    return list(filter(has_drifted, kind.paths(record.fields, causes)))


def _moved(kind: Kind, live: Live, record: Record, hasher: Hasher, ignore: tuple[str, ...]) -> list[str]:
    paths = []
    for path in kind.paths(record.fields):
        spec, hashes, now = kind.field(path), record.fields.get(path), live.values.get(path)
        is_managed = bool(hashes or not spec.only_while_declared) and not covers((*ignore, *record.restore), path)
        is_visible = spec.readable or bool(hashes and now)
        if is_managed and is_visible and hasher.live_has_moved(spec, now, hashes or Hashes()):
            paths.append(path)
    return paths
