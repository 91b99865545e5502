"""Remembering the objects that leave a state, because they stay on the bill after they are deleted."""

from __future__ import annotations

import time

from runpod_iac._state.document import Former, State

KEPT = 1000


def former_after(before: State, after: State) -> list[Former]:
    """Oldest first. No revision has a task's pod, a canary or a create that was undone, so this is their only trace."""
    held = {entry.record.id for entry in after.mentioned()}
    left = {
        entry.record.id: Former(entry.address, entry.record.id, entry.record.name, int(time.time()))
        for entry in reversed(before.mentioned())
        if entry.record.id and entry.record.id not in held
    }
    return [*(each for each in before.former if each.id not in held), *left.values()][-KEPT:]
