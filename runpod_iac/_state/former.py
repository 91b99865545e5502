"""Remembering the objects that leave a state, because they stay on the bill after they are deleted."""

from __future__ import annotations

from runpod_iac._state.document import Entry, Record, State

KEPT = 1000


def former_after(before: State, after: State) -> list[Entry]:
    """Oldest first. No revision has a task's pod, a canary or a create that was undone, so this is their only trace."""
    held = {entry.record.id for entry in after.mentioned()}
    left = {
        entry.record.id: Entry(entry.address, Record(entry.record.id, entry.record.name))
        for entry in reversed(before.mentioned())
        if entry.record.id and entry.record.id not in held
    }
    return [*(entry for entry in before.former if entry.record.id not in held), *left.values()][-KEPT:]
