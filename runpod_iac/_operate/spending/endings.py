"""The command that ends something wasted."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import item_path
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.billing import UNLOCK, is_locked
from runpod_iac._kinds.values import LiveValues
from runpod_iac._operate.spending.inventory import Found
from runpod_iac._operate.spending.stages import Stage
from runpod_iac._plan import gate

_CURL = 'curl -fsS -H "Authorization: Bearer $RUNPOD_API_KEY"'


class Ending(NamedTuple):
    command: str | None
    remedy: str = ""
    """What must be done before the command works, or in its place."""


def of_object(found: Found, origin: str | None) -> Ending:
    """`origin` is the API's, or None for a sandbox that only rpctl can reach."""
    if owner := found.owner:
        allow = _allowing(owner.stage, [(owner.address, found.live)])
        return _destroy(owner.stage, "--target", owner.address, *allow)
    if not origin:
        take_over = advice.quoted("import", f"{found.kind.name}.KEY", found.live.id)
        return Ending(None, f"In the sandbox, take it over with {take_over}, and then destroy it.")
    # rpctl deletes nothing that is outside its state, so this command is not one of its own.
    url = shlex.quote(origin + item_path(found.kind.collection, found.live.id))
    if not is_locked(found.live):
        return Ending(f"{_CURL} -X DELETE {url}")
    unlock = f"{_CURL} -X PATCH -H 'Content-Type: application/json' -d {shlex.quote(UNLOCK)} -o /dev/null {url}"
    return Ending(f"{unlock} && {_CURL} -X DELETE {url}", "Someone has locked it, so the command unlocks it first.")


def of_stage(stage: Stage, objects: Iterable[Found]) -> Ending:
    listed = {each.live.id: each.live for each in objects}
    held = [(address, listed.get(record.id) or _unread(record.id)) for address, record in stage.state.resources.items()]
    return _destroy(stage, *_allowing(stage, held))


def _unread(id: str) -> Live:
    """The gate takes an object that it knows nothing about to hold data, if its kind can."""
    return Live(id, LiveValues({}), {}, is_understood=False)


def _allowing(stage: Stage, objects: list[tuple[Address, Live]]) -> list[str]:
    """Only what is protected is named. A glob would also delete a secret that another stage still uses."""
    declared = stage.stack.resources if stage.stack else {}
    in_file = {live.id: gate.Declared(at, declared[at].protect) for at, live in objects if at in declared}
    claims = gate.Claims(in_file=in_file)
    protected = [
        at for at, live in objects if gate.is_protected(gate.Candidate(at, stage.state.resources[at], live), claims)
    ]
    names = protected if len(objects) == 1 else dict.fromkeys(address.table for address in protected)
    return [word for name in names for word in ("--allow-delete", name)]


def _destroy(stage: Stage, *arguments: str) -> Ending:
    if not stage.file:
        return Ending(None, "Its stack file is not in this folder. Ask again from that stack's folder.")
    remedy = "The stack file does not load for this stage, so correct it first."
    return Ending(stage.command("destroy", *arguments), "" if stage.stack else remedy)
