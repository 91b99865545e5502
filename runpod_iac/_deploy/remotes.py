"""Reads the outputs of the stacks that `[remote]` names. Nothing here takes a lock or writes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from runpod_iac._errors import StateError
from runpod_iac._stack.model import Remote
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.stores.store import Store

_MAX_STAGES_LISTED = 20


def read_outputs(store: Store, remote: Remote, *, sandbox: bool) -> dict[str, Any]:
    in_sandbox = " with --sandbox" if sandbox else ""
    remedy = f"Apply that stack{in_sandbox} first, or check `state`, `stack` and `stage` under [remote.{remote.key}]."
    if (data := store.read()) is None:
        if name := _new_name(store, remote):
            remedy = f'Set stack = "{name}" under [remote.{remote.key}].'
            raise StateError(f"the stack {remote.stack} has been renamed to {name}.", remedy)
        stages = ", ".join(sorted(store.stages())[:_MAX_STAGES_LISTED])
        others = f" Its stages there are {stages}." if stages else ""
        raise StateError(f"there is no state at {store.location}.{others}", remedy)
    state = parse_state(data, store)
    if state.is_empty and not state.outputs:
        raise StateError(f"{store.location} has nothing deployed.", remedy)
    return state.outputs


def _new_name(store: Store, remote: Remote) -> str | None:
    """Return the name that `state rename` gave to the remote's stack, if it was renamed."""
    for stage, neighbour in store.neighbours():
        with suppress(StateError):
            if stage == remote.stage and (data := neighbour.read()):
                state = parse_state(data, neighbour)
                if remote.stack in state.former_names:
                    return state.stack
    return None
