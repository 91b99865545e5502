"""What has left the stack: what is deleted, what is protected, and what is still in use."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from attrs import evolve

from runpod_iac._errors import Problem
from runpod_iac._kinds import key_of, kind_of
from runpod_iac._kinds.base import Effect
from runpod_iac._kinds.capabilities import holds_data
from runpod_iac._plan.model import Action, Change, Plan, Removal, Target
from runpod_iac._plan.selection import matches
from runpod_iac._plan.usage import remaining_users
from runpod_iac._stack.model import UNKNOWN
from runpod_iac._state.document import Hashes

_MOST_PAIRS = 2500
_TWIN_SHARE = 0.7


def plan_removals(plan: Plan, selected: Collection[str], problems: list[Problem]) -> None:
    leaving = list(_leaving(plan, selected))
    hints = _rename_hints(plan, leaving)
    protected = [removal for removal in leaving if _is_protected(plan, removal)]
    for removal in protected:
        what = f"{removal.address} ({removal.record.id})"
        remedy = f"To delete it, pass --allow-delete {removal.address}."
        if plan.options.destroy:
            remedy = f"To delete it, run `rpctl destroy` with --allow-delete {removal.address}."
        if plan.options.destroy or plan.prepared.resources.get(removal.address) is not removal.record:
            plan.kept.append(f"{what} is protected, so it is kept. {remedy}")
        else:
            loss = ", and deleting it loses its data" if holds_data(removal.kind, removal.live.values) else ""
            keep = hints.pop(removal.address, f"To keep it unmanaged, run `rpctl state rm {removal.address}`.")
            message = f"it is protected and no longer in the stack{loss}"
            problems.append(Problem(message, f"{remedy} {keep}", removal.address, plan.stack.path.name))
    for address, hint in hints.items():
        plan.notes.add(hint, address)
    users = remaining_users(plan, leaving, protected)
    protected_ids = {removal.record.id for removal in protected}
    for removal in leaving:
        if removal.record.id in protected_ids:
            continue
        if user := users.get(removal.record.id):
            plan.kept.append(f"{removal.address} ({removal.record.id}) is kept, because {user} still uses it.")
            continue
        plan.removals.append(removal)
        if not removal.is_replaced:
            is_current = plan.prepared.resources.get(removal.address) is removal.record
            effects = [Effect.LOSES_DATA] if holds_data(removal.kind, removal.live.values) else []
            reasons = [] if is_current else ["an earlier run left it"]
            plan.changes.append(Change(removal.address, Action.DELETE, [], effects, reasons, removal.record.id))


def _leaving(plan: Plan, selected: Collection[str]) -> Iterator[Removal]:
    state = plan.prepared
    declared = {address for address, target in plan.targets.items() if not target.resource.existing}
    declared |= {
        former
        for target in plan.targets.values()
        if not target.is_selected
        for former in target.resource.former_addresses
    }
    borrowed = {target.live.id for target in plan.targets.values() if target.resource.existing and target.live}
    for address, record in list(state.resources.items()):
        if address in declared or address not in selected:
            continue
        live = plan.account.find(kind_of(address), record.id)
        if live and live.id not in borrowed:
            yield Removal(address, record, live)
        else:
            del state.resources[address]
            reason = "it is now `existing`, so it is no longer managed" if live else "it is already gone"
            plan.changes.append(Change(address, Action.RECORD, reasons=[reason], id=record.id))
    for entry in [*state.retired, *(state.tasks if plan.options.destroy else [])]:
        live = plan.account.find(kind_of(entry.address), entry.record.id)
        if live and live.id not in borrowed and entry.address in selected:
            yield Removal(entry.address, entry.record, live)
    for target in plan.targets.values():
        if target.creates and target.live and target.record and not target.deletes_first:
            yield Removal(target.address, evolve(target.record, protect=False), target.live, is_replaced=True)


def _is_protected(plan: Plan, removal: Removal) -> bool:
    if removal.record.protect is False and plan.prepared.resources.get(removal.address) is not removal.record:
        return False
    declared = plan.stack.resources.get(removal.address)
    today = declared.protect if declared else None
    verdicts = (today, removal.record.protect, holds_data(removal.kind, removal.live.values))
    protect = next(verdict for verdict in verdicts if verdict is not None)
    return protect and not matches(removal.address, plan.options.allow_delete)


def _rename_hints(plan: Plan, leaving: list[Removal]) -> dict[str, str]:
    dropped = [removal for removal in leaving if removal.address not in plan.targets]
    fresh = [target for target in plan.targets.values() if target.creates and not target.live]
    hints = {}
    for removal in dropped if len(dropped) * len(fresh) <= _MOST_PAIRS else ():
        shares = [(_share(plan, removal, target), target) for target in fresh if target.kind is removal.kind]
        share, twin = max(shares, key=lambda pair: pair[0], default=(0, None))
        if twin and share >= _TWIN_SHARE:
            fresh.remove(twin)
            key, table = (address.partition("[")[0] for address in (key_of(removal.address), twin.address))
            hints[removal.address] = f'If it was renamed, add renamed_from = "{key}" to {table} to keep it.'
    return hints


def _share(plan: Plan, removal: Removal, target: Target) -> float:
    """How much of what either declares the two have in common, the name aside."""
    kind, fields = target.kind, removal.record.fields
    verdicts = [
        not plan.hasher.applied_has_moved(kind.field(path), value, fields.get(path, Hashes()))
        for path in kind.paths(target.values, fields)
        if path != "name"
        and (value := target.values.get(path)) is not UNKNOWN
        and (path in fields or value not in (None, kind.field(path).default))
    ]
    return sum(verdicts) / len(verdicts) if verdicts else 1
