"""A state together with the store that it came from."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress

from runpod_iac._errors import StateError
from runpod_iac._state.document import Entry, Former, Record, State
from runpod_iac._state.salts import NOT_SEALED
from runpod_iac._state.state_file import encode_state, parse_state
from runpod_iac._state.stores.store import Store

_SERIAL = re.compile(rb'\n "serial": (\d{1,18})')


class Ledger:
    """Holds the state as it was last read or saved. Each save raises the serial by one."""

    def __init__(self, store: Store, stack: str, stage: str, once_fetched: Callable[[], None] = lambda: None) -> None:
        """`once_fetched` is called before the state is parsed, which takes a while for a large one."""
        self.store = store
        data = store.read()
        once_fetched()
        self.state = State.blank(stack, stage) if data is None else parse_state(data, store)
        self.digest = _digest(data)
        """Tells whether the stored state has changed since a plan. Empty if there is none."""
        self.is_salt_exposed = _has_clear_salt(self.state)
        """The stored state is of an older format, or was only edited since, so it can confirm a guess at a secret."""
        self._has_seen_backup = False

    def save(self, state: State, *, may_lag: bool = False) -> None:
        saved = state.copy()
        if not self._has_seen_backup and (backup := self.newer_backup()):
            # This save overwrites the backup. The next plan finds out which of its objects still exist.
            known = {entry.record.id for entry in self.state.entries()}
            lost = (entry for entry in backup.mentioned() if entry.record.id not in known)
            saved.strays = [*saved.strays, *(Entry(e.address, Record(e.record.id, e.record.name)) for e in lost)]
        saved.former = former_after(self.state, saved)
        saved.serial = self.state.serial + 1
        data = encode_state(saved)
        (self.store.write_soon if may_lag else self.store.write)(data)
        self.state, self.digest = saved, _digest(data)
        if self.is_salt_exposed and not _has_clear_salt(saved):
            # The backup is now the state with the salt in clear. One more save replaces that too.
            self.is_salt_exposed = False
            self.save(saved)

    def newer_backup(self) -> State | None:
        """The backup, if the state is older than it. That happens when version control takes the state back."""
        self._has_seen_backup = True
        with suppress(StateError):
            data = self.store.read_backup()
            serial = _SERIAL.search(data or b"")
            if data and serial and int(serial[1]) >= self.state.serial and _digest(data) != self.digest:
                return parse_state(data, self.store)
        return None


def _has_clear_salt(state: State) -> bool:
    return any(NOT_SEALED in sealed for sealed in state.salts.values())


def _digest(data: bytes | None) -> str:
    # A checkout may have changed the line ends.
    return "" if data is None else hashlib.sha256(data.replace(b"\r", b"")).hexdigest()


KEPT = 1000


def _as_former(entry: Entry) -> Former:
    created = entry.record.created if entry.address.kind == "task" else None
    return Former(entry.address, entry.record.id, entry.record.name, int(time.time()), created)


def former_after(before: State, after: State) -> list[Former]:
    """The objects that have left the state, oldest first. Tasks, canaries and undone creates have no other trace."""
    held = {entry.record.id for entry in after.mentioned()}
    left = {
        entry.record.id: _as_former(entry)
        for entry in reversed(before.mentioned())
        if entry.record.id and entry.record.id not in held
    }
    return [*(each for each in before.former if each.id not in held), *reversed(left.values())][-KEPT:]
