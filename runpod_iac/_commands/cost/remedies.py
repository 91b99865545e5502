"""The command that ends something wasted. The delete gate is asked first, so none is given that rpctl would refuse."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._commands.cost.inventory import Found, Inventory
from runpod_iac._commands.cost.stages import Stage
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.values import LiveValues
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.deletes import gate
from runpod_iac._plan.deletes.locks import foreign_lock

_OWNER_UNKNOWN = "No state that can be seen from here holds it, so it may be a colleague's or another stack's."
# These words hold no name, because a report in Markdown shows names only as code.
_WHY_IT_STAYS = {
    gate.Reason.BORROWED: "its stack now names it as `existing`",
    gate.Reason.OTHER_STAGE: "another stage or stack holds it too",
    gate.Reason.PROTECTED: "it is protected",
    gate.Reason.LOCKED: "someone has locked it",
    gate.Reason.MAY_HAVE_LEFT: "it may have been handed to another stack",
    gate.Reason.IN_USE: "something else uses it, or may",
}


class Ending(NamedTuple):
    command: str | None
    remedy: str = ""
    """What must be done before the command works, or in its place."""


class _Verdict(NamedTuple):
    why_it_stays: str = ""
    needs_flag: bool = False
    """It is protected only because it holds data, which is the one thing that `--allow-delete` is advised for."""


def of_object(found: Found, inventory: Inventory) -> Ending:
    if not (owner := found.owner):
        return Ending(None, _OWNER_UNKNOWN)
    stage, address = owner.stage, owner.address
    # A destroy would take what depends on its target along.
    has_dependents = any(address in record.dependencies for record in stage.state.resources.values())
    verdict = _judge(stage, address, found.live, inventory, is_used=has_dependents)
    if verdict.why_it_stays:
        return Ending(None, f"No command that deletes it is given, because {verdict.why_it_stays}.")
    return _destroy(stage, "--target", address, *(["--allow-delete", address] if verdict.needs_flag else []))


def of_stage(stage: Stage, objects: Iterable[Found], inventory: Inventory) -> Ending:
    listed = {each.live.id: each.live for each in objects}
    verdicts = {
        address: _judge(stage, address, listed.get(record.id) or _unread(record.id), inventory)
        for address, record in stage.state.resources.items()
    }
    reasons = dict.fromkeys(verdict.why_it_stays for verdict in verdicts.values() if verdict.why_it_stays)
    if reasons:
        why = " or ".join(reasons)
        return Ending(None, f"No command is given, since a destroy would have to keep a resource: {why}.")
    return _destroy(stage, *_allowing(verdicts))


def _unread(id: str) -> Live:
    """The gate takes an object that it knows nothing about to hold data, if its kind can."""
    return Live(id, LiveValues({}), {}, is_understood=False)


def _judge(stage: Stage, address: Address, live: Live, inventory: Inventory, *, is_used: bool = False) -> _Verdict:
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
        return _Verdict()
    reasons = [obstacle.reason for obstacle in answer.obstacles]
    is_asked_for = table.protect if table else stage.stack and address.declaration in stage.stack.protected
    if candidate.holds_data and not is_asked_for:
        reasons = [reason for reason in reasons if reason != gate.Reason.PROTECTED]
    why = " and ".join(_WHY_IT_STAYS.get(reason, "rpctl would refuse to") for reason in reasons)
    return _Verdict(why, needs_flag=not why)


def _allowing(verdicts: Mapping[Address, _Verdict]) -> list[str]:
    """Only what holds data is named. A glob would also delete a secret that another stage still uses."""
    tables = dict.fromkeys(address.table for address, verdict in verdicts.items() if verdict.needs_flag)
    return [word for table in tables for word in ("--allow-delete", table)]


def _destroy(stage: Stage, *arguments: str) -> Ending:
    if not stage.file:
        return Ending(None, "Its stack file is not in this folder. Ask again from that stack's folder.")
    remedy = "The stack file does not load for this stage, so correct it first."
    return Ending(stage.command("destroy", *arguments), "" if stage.stack else remedy)
