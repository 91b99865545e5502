"""A state together with the store that it came from."""

from __future__ import annotations

import hashlib

from runpod_iac._state.document import FORMAT_VERSION, State, encode, parse_state
from runpod_iac._state.store import Store


class Ledger:
    def __init__(self, store: Store, stack: str, stage: str) -> None:
        self.store = store
        data = store.read()
        self.state = State.blank(stack, stage) if data is None else parse_state(data, store)
        self.digest = _digest(data)
        """Tells whether the stored state has moved since a plan."""

    def save(self, state: State) -> None:
        saved = state.copy()
        saved.serial = self.state.serial + 1
        data = encode(saved, FORMAT_VERSION)
        self.store.write(data)
        self.state, self.digest = saved, _digest(data)


def _digest(data: bytes | None) -> str:
    # A checkout may have changed the line ends.
    return "" if data is None else hashlib.sha256(data.replace(b"\r", b"")).hexdigest()
