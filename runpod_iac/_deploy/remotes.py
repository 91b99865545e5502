"""Reading the outputs of the stacks that `[remote]` names. It takes no lock and writes nothing."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._deploy.session import Session, sandbox_folder
from runpod_iac._errors import StateError
from runpod_iac._stack.model import Remote, Stack
from runpod_iac._state.state_file import parse_state


def outputs_of(session: Session, stack: Stack, remote: Remote) -> dict[str, Any]:
    store = session.remote_store(stack, remote)
    in_sandbox = " with --sandbox" if session.settings.sandbox else ""
    remedy = f"Apply that stack{in_sandbox} first, or check `state`, `stack` and `stage` under [remote.{remote.key}]."
    if (data := store.read()) is None:
        stages = ", ".join(sorted(store.stages())[:20])
        others = f" Its stages there are {stages}." if stages else ""
        raise StateError(f"there is no state at {store.location}.{others}", remedy)
    state = parse_state(data, store)
    if state.is_empty and not state.outputs:
        raise StateError(f"{store.location} has nothing deployed.", remedy)
    if session.settings.sandbox and Path(store.location).parent.resolve() != sandbox_folder(session.path).resolve():
        session.say(
            f"remote.{remote.key} is in another folder, and each folder has a sandbox of its own. Its outputs are "
            "read, but its objects do not exist here. To share one account, keep both stack files in one folder, or "
            f"point both at {advice.quoted('sandbox serve')}."
        )
    return state.outputs
