"""The state after a failed run has been undone: what it was before, plus whatever could not be put back."""

from __future__ import annotations

from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.writes import Write
from runpod_iac._kinds.schema.capabilities import Storage
from runpod_iac._plan.secrets.earlier_values import superseded
from runpod_iac._state.document import Entry, State
from runpod_iac._structs import evolve


def state_after_undo(deployment: Deployment) -> State:
    journal = deployment.journal
    left = [write for write in deployment.transaction.log.all() if write.left]
    # If every write was undone, the moves and adoptions of the plan are undone too.
    state = (journal.start if left else deployment.context.state).copy()
    for write in sorted(left, key=lambda write: write.action != "delete"):
        if not write.after:
            # The write is still in doubt, so its intent stays in the state.
            continue
        if write.action == "delete":
            state.resources.pop(write.address, None)
        elif write.action == "create":
            _keep_created(state, journal, write, write.after.id)
        else:
            _keep_updated(state, journal, write)
    return state


def _keep_created(state: State, journal: Journal, write: Write, id: str) -> None:
    record = journal.state.resources.get(write.address)
    if not record or record.id != id:
        record = journal.intent(write).record
    if write.address in state.resources:
        state.retired.append(Entry(write.address, evolve(record, protect=isinstance(write.kind, Storage))))
    else:
        state.resources[write.address] = record


def _keep_updated(state: State, journal: Journal, write: Write) -> None:
    old, new = state.resources.get(write.address), journal.state.resources.get(write.address)
    assert write.left
    if (paths := write.left.paths) and old and new and old.id == new.id:
        fields = {path: pair for path, pair in old.fields.items() if path not in paths}
        fields |= {path: pair for path, pair in new.fields.items() if path in paths}
        is_new_release = any(write.kind.field(path).disturbs for path in paths)
        state.resources[write.address] = evolve(
            old,
            fields=fields,
            earlier_secrets=superseded(old, fields),
            dependencies=sorted({*old.dependencies, *new.dependencies}),
            unverified=old.unverified or (new.unverified and is_new_release),
            fallbacks=sorted({*old.fallbacks} - {*paths} | {*new.fallbacks} & {*paths}),
        )
