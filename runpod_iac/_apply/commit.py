"""The state after a run in which every step succeeded."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.held_secrets import record_held_secrets
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import is_gated
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan import records
from runpod_iac._plan.checks import with_check
from runpod_iac._plan.model import Planned
from runpod_iac._plan.planner import output_values
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._state.document import State
from runpod_iac._structs import evolve

_MAX_SINGLE_READS = 2


def state_after_success(deployment: Deployment) -> State:
    plan, context, state = deployment.plan, deployment.context, deployment.journal.state
    _learn_rounding(deployment)
    for address, planned in plan.resources.items():
        if planned.is_managed and (live := deployment.live[address]):
            record = state.resources[address]
            # A step that wrote the object has already renewed its record.
            if not any(write.after for write in deployment.writes.get(address, ())):
                record = records.renewed(record, planned, deployment.values[address], live, context.hasher)
            can_be_verified = isinstance(planned.kind, Starts) or is_gated(planned.kind, planned.resource.options)
            if record.restore or (record.unverified and not can_be_verified):
                record = evolve(record, restore={}, unverified=record.unverified and bool(can_be_verified))
            state.resources[address] = with_check(record, planned.resource)
    record_held_secrets(deployment, state)
    if plan.options.destroy:
        going = {delete.address for delete in plan.deletes}
        declared = context.stack.outputs if plan.options.is_partial else {}
        kept = (name for name, raw in declared.items() if going.isdisjoint(ref.address for ref in refs_in(raw)))
        state.outputs = {name: state.outputs[name] for name in kept if name in state.outputs}
    else:
        state.outputs = output_values(context.stack, deployment.lookup, state.outputs)
        state.memo = context.hasher.memo()
    return state


def record_volume_contents(deployment: Deployment, state: State) -> None:
    """Forget the tasks that have gone, and note which weights are needed. `state` has the new revision."""
    context, journal, options = deployment.context, deployment.journal, deployment.plan.options
    for task in () if options.is_partial or context.is_rollback else deployment.plan.completed:
        if options.destroy or task not in context.stack.tasks:
            journal.set_completed(task, None, is_urgent=False)
    if journal.weights:
        from runpod_iac._plan.weights.held import marked_for_removal, places_of, with_users

        objects = (deployment.live.get(at) or context.live(at, record) for at, record in state.resources.items())
        places = {place for live in objects if live for place in places_of(live.values)}
        journal.edit_weights(
            lambda held: marked_for_removal(with_users(held, places, state.last_number, context), state, options)
        )


def _learn_rounding(deployment: Deployment) -> None:
    """Read rounded fields again.

    Runpod may echo the number that was sent and store another, which would look like drift.
    """
    by_kind: dict[Kind, list[Planned]] = defaultdict(list)
    for planned in deployment.plan.resources.values():
        # Pods and clusters were read again while the run waited for them to start.
        if planned.write and not isinstance(planned.kind, Starts) and _rounded_paths(planned):
            by_kind[planned.kind].append(planned)
    for kind, written in by_kind.items():
        with suppress(RpctlError):
            objects = _read_again(deployment, kind, written)
            for planned in written:
                _learn(deployment, planned, objects)


def _rounded_paths(planned: Planned) -> list[str]:
    paths = planned.values if planned.creates else planned.updates
    return [spec.path for spec in planned.kind.sent_fields if spec.rounded and spec.readable and spec.path in paths]


def _read_again(deployment: Deployment, kind: Kind, written: list[Planned]) -> dict[str, Live]:
    api, resources = deployment.transaction.api, deployment.journal.state.resources
    if len(written) > _MAX_SINGLE_READS:
        return {live.id: live for live in kind.list(api)}
    return {live.id: live for planned in written if (live := kind.get(api, resources[planned.address].id))}


def _learn(deployment: Deployment, planned: Planned, objects: dict[str, Live]) -> None:
    record, answered = deployment.journal.state.resources[planned.address], deployment.live[planned.address]
    if not (answered and (live := objects.get(record.id)) and live.is_understood):
        return
    values = deployment.values[planned.address]
    if paths := [path for path in _rounded_paths(planned) if live.values.get(path) != answered.values.get(path)]:
        record = records.renewed(record, planned, values, live, deployment.context.hasher, paths)
        deployment.journal.record(planned.address, record)
        deployment.note_normalised(planned, {path: values.get(path) for path in paths}, live)
