"""The command that deletes wasted resources. The delete gate is asked first, so rpctl would not refuse it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._commands.cost.inventory import BilledObject, Inventory
from runpod_iac._commands.cost.stages import Stage
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.values import LiveValues
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.deletes import gate
from runpod_iac._plan.deletes.locks import foreign_lock

_OWNER_UNKNOWN = "No state that can be seen from here holds it, so it may be a colleague's or another stack's."
# These texts contain no names, because a Markdown report may show names only as code.
_WHY_IT_STAYS = {
    gate.Reason.BORROWED: "its stack now names it as `existing`",
    gate.Reason.OTHER_STAGE: "another stage or stack holds it too",
    gate.Reason.PROTECTED: "it is protected",
    gate.Reason.LOCKED: "someone has locked it",
    gate.Reason.MAY_BE_HANDED_OVER: "it may have been handed to another stack",
    gate.Reason.IN_USE: "something else uses it, or may",
}


class Remedy(NamedTuple):
    command: str | None
    remedy: str = ""
    """What must be done before the command works, or in its place."""


class _Decision(NamedTuple):
    why_it_stays: str = ""
    needs_flag: bool = False
    """True if the object is protected only because it holds data. `--allow-delete` is advised in no other case."""


def for_object(found: BilledObject, inventory: Inventory) -> Remedy:
    if not (owner := found.owner):
        return Remedy(None, _OWNER_UNKNOWN)
    stage, address = owner.stage, owner.address
    # A destroy of one target also deletes the resources that depend on it.
    has_dependents = any(address in record.dependencies for record in stage.state.resources.values())
    decision = _ask_gate(stage, address, found.live, inventory, is_used=has_dependents)
    if decision.why_it_stays:
        return Remedy(None, f"No command that deletes it is given, because {decision.why_it_stays}.")
    return _destroy(stage, "--target", address, *(["--allow-delete", address] if decision.needs_flag else []))


def for_stage(stage: Stage, objects: Iterable[BilledObject], inventory: Inventory) -> Remedy:
    listed = {each.live.id: each.live for each in objects}
    decisions = {
        address: _ask_gate(stage, address, listed.get(record.id) or _unknown_object(record.id), inventory)
        for address, record in stage.state.resources.items()
    }
    reasons = dict.fromkeys(decision.why_it_stays for decision in decisions.values() if decision.why_it_stays)
    if reasons:
        why = " or ".join(reasons)
        return Remedy(None, f"No command is given, since a destroy would have to keep a resource: {why}.")
    return _destroy(stage, *_allow_delete_flags(decisions))


def _unknown_object(id: str) -> Live:
    """A stand-in for an object that was not read. The gate assumes that it holds data, if its kind can."""
    return Live(id, LiveValues({}), {}, is_understood=False)


def _ask_gate(stage: Stage, address: Address, live: Live, inventory: Inventory, *, is_used: bool = False) -> _Decision:
    record = stage.state.resources[address]
    table = stage.stack.resources.get(address) if stage.stack else None
    claims = gate.Claims(
        borrowed={record.id: address} if table and table.is_existing else {},
        owner_of=lambda id: inventory.other_owner(id, stage),
        is_destroy=True,
        in_file={record.id: gate.Declared(address, table.protect)} if table else {},
    )
    candidate = gate.Candidate(address, record, live, is_locked=bool(foreign_lock(kind_of(address), live, record)))
    is_used = is_used or inventory.is_used_outside(record.id, stage)
    answer = gate.decide(candidate, claims, used_by="something else" if is_used else None)
    if isinstance(answer, gate.Permit):
        return _Decision()
    reasons = [obstacle.reason for obstacle in answer.obstacles]
    is_asked_for = table.protect if table else stage.stack and address.declaration in stage.stack.protected
    if candidate.holds_data and not is_asked_for:
        reasons = [reason for reason in reasons if reason != gate.Reason.PROTECTED]
    why = " and ".join(_WHY_IT_STAYS.get(reason, "rpctl would refuse to") for reason in reasons)
    return _Decision(why, needs_flag=not why)


def _allow_delete_flags(decisions: Mapping[Address, _Decision]) -> list[str]:
    """Name each table that holds data. A glob would also delete a secret that another stage still uses."""
    tables = dict.fromkeys(address.table for address, decision in decisions.items() if decision.needs_flag)
    return [word for table in tables for word in ("--allow-delete", table)]


def _destroy(stage: Stage, *arguments: str) -> Remedy:
    if not stage.file:
        return Remedy(None, "Its stack file is not in this folder. Ask again from that stack's folder.")
    remedy = "The stack file does not load for this stage, so correct it first."
    return Remedy(stage.command("destroy", *arguments), "" if stage.stack else remedy)
