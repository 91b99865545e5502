"""A state as the bytes that a store keeps, and what to tell a user whose bytes cannot be read."""

from __future__ import annotations

import re

from runpod_iac import _advice as advice
from runpod_iac._errors import StateError
from runpod_iac._kinds import KINDS
from runpod_iac._state import migrations
from runpod_iac._state.document import State
from runpod_iac._state.formats import DamagedError, Document, Format
from runpod_iac._state.stores.store import Store

STATE = Format(State, 3, {1: migrations.from_version_1, 2: migrations.from_version_2})

_CONFLICT_MARKER = re.compile(rb"^<{7}", re.MULTILINE)
_MAX_NAMED = 20


def encode_state(state: State) -> bytes:
    def finish(document: Document) -> Document:
        # The hash is derived, and is written only so that a diff of the file shows which resources changed.
        for address, record in state.resources.items():
            document["resources"][address]["config_hash"] = record.config_hash
        return migrations.with_known_fields(document)

    return STATE.encode(state, finish)


def parse_state(data: bytes, store: Store) -> State:
    what = f"The state {store.location}"
    try:
        state = _decode(data, what, store)
    except DamagedError:
        if _CONFLICT_MARKER.search(data):
            raise _conflict(data, what, store) from None
        raise
    for entry in [*state.mentioned(), *state.strays]:
        kind = KINDS.get(entry.address.kind)
        if not kind or not kind.sends_all(entry.record.fields):
            raise StateError(f"{what} holds {entry.address} in a form that this rpctl does not know.", "Upgrade rpctl.")
    return state


def _decode(data: bytes, what: str, store: Store) -> State:
    def prepare(document: Document) -> Document:
        for record in document["resources"].values():
            record.pop("config_hash", None)
        return migrations.with_new_fields_unmanaged(document)

    remedy = (
        f"It was left as it is. Restore it from version control, or copy {store.backup_location} over it; that may "
        f"lack the last change. Then {advice.quoted('apply', '--adopt')} takes over what it is missing, by name."
    )
    return STATE.decode(data, what, remedy, prepare)


def _conflict(data: bytes, what: str, store: Store) -> StateError:
    """No version of the file knows every object, so the advice names the objects that would be lost."""
    message = f"{what} has git's conflict markers: two branches each applied from the same state."
    keep = "Do not merge it by hand or use the backup, as either can lose track of a resource. Keep our side with"
    lines = [f"{keep} `git checkout --ours` on that file."]
    try:
        ours, theirs = (_decode(side, what, store) for side in _sides(data))
    except StateError:
        lines.append(f"Then take over what only their side created with {advice.quoted('import', '--all')}.")
    else:
        known = {entry.record.id for entry in ours.entries()}
        lost = [entry for entry in theirs.entries() if entry.record.id not in known]
        lines.append("Then take over what only their side knows:" if lost else "Their side knows no other object.")
        for entry in lost[:_MAX_NAMED]:
            # Both branches may have created an object at one address, and both objects are billed.
            key = entry.address.key + ("-theirs" if entry.address in ours.resources else "")
            address = entry.address if key == entry.address.key else f"{entry.address.kind}.{key}"
            lines.append(f"  {advice.command('import', address, entry.record.id)}")
        if len(lost) > _MAX_NAMED:
            lines.append(f"  and {len(lost) - _MAX_NAMED} more, which {advice.quoted('import', '--all')} finds")
    return StateError(message, "\n".join([*lines, 'state = "git" avoids this: see docs/state.md.']))


def _sides(data: bytes) -> tuple[bytes, bytes]:
    """Our version and their version of a file with conflict markers, in either of git's styles."""
    ours: list[bytes] = []
    theirs: list[bytes] = []
    goes_to = {b"<<<<<<<": [ours], b"|||||||": [], b"=======": [theirs], b">>>>>>>": [ours, theirs]}
    sides = [ours, theirs]
    for line in data.splitlines():
        if line[:7] in goes_to:
            sides = goes_to[line[:7]]
        else:
            for side in sides:
                side.append(line)
    return b"\n".join(ours), b"\n".join(theirs)
