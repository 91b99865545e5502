"""Keeping the weights on a stage's volumes in step with its history and its tasks."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from runpod_iac._api.client import Api
from runpod_iac._apply.volume_weights import Ending, VolumeWork
from runpod_iac._deploy.code.storage import workloads
from runpod_iac._deploy.session import Session
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._events import Failure, Leftover, Outcome
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.shared.code_fields import CODE_VOLUME
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import cost_now
from runpod_iac._plan.model import Plan, TaskPlan
from runpod_iac._plan.operations import WEIGHTS_POD
from runpod_iac._plan.weights.held import oldest_revision, places_of, unneeded
from runpod_iac._state.document import HeldWeights, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


def prune_after(session: Session, api: Api, ledger: Ledger, plan: Plan, context: Context, outcome: Outcome) -> Outcome:
    """Remove the weights that no kept revision needs. Only a pod that is left behind changes the outcome."""
    state = ledger.state
    if outcome.status not in ("applied", "unchanged") or state.is_unfinished:
        return outcome
    going = [each for each in state.weights if each.is_due]
    try:
        ending = _prune(
            session, api, ledger, context, going, {each.id for each in plan.deletes}, plan.costs.after.hourly_max
        )
    except Abandoned:
        ending = Ending([Failure("", "Stopped at once.")], _still_named(ledger.state))
    if not ending.leftovers:
        return outcome
    failures = [*ending.failures, *ending.failed_deletes] or [Failure("", "Interrupted.")]
    return evolve(outcome, status="cleanup-incomplete", failures=failures, leftovers=[*ending.leftovers])


def prepare_task(session: Session, api: Api, ledger: Ledger, context: Context, plan: TaskPlan) -> Context:
    """Put the weights of a task that `run` starts on its volume. Returns the context with the state after that."""
    ending = VolumeWork(api, ledger, context, context.state, session.listener).fill_for(plan)
    if plan.fills and not (ending.failures or ending.leftovers):
        # The task's earlier weights go now, because a stack of tasks may never see another apply.
        going = unneeded(ledger.state.weights, oldest_revision(ledger.state))
        hourly_cost = cost_now(context, context.state.entries()).hourly_max
        # A failure sets the stop event of its client, and that must not stop the task.
        _prune(session, api.stopped_by(None), ledger, context, going, (), hourly_cost)
    for entry in (each for each in ledger.state.retired if each.address == WEIGHTS_POD):
        session.say(f"The pod {entry.record.id} was not removed. It removes itself, and so does the next apply.")
    for failure in ending.failures[:1]:
        for line in failure.logs:
            session.say(f"  | {line}")
        raise RpctlError(failure.message[0].lower() + failure.message[1:], failure.remedy)
    # This raises if the run was interrupted.
    api.sleep(0)
    return evolve(context, state=ledger.state.copy())


def _prune(
    session: Session,
    api: Api,
    ledger: Ledger,
    context: Context,
    going: Sequence[HeldWeights],
    deleted: Collection[str],
    hourly_cost: float,
) -> Ending:
    """`deleted` has the ids of the objects that have just gone, which a listing may still show."""
    state = ledger.state
    try:
        volumes = {each.volume for each in going} - set(deleted)
        gone = {*deleted, *(id for id in volumes if not KINDS[CODE_VOLUME.link].get(api, id))}
        if going := [each for each in going if each.volume not in gone]:
            # Any workload on the account may run them, such as an endpoint that was handed to another stage.
            running = (live for live in workloads(api, state) if live.id not in deleted)
            used = {place for live in running for place in places_of(live.values)}
            going = [each for each in going if each.place not in used]
        if not (going or any(each.volume in gone for each in state.weights)):
            return Ending()
        ending = VolumeWork(api, ledger, context, state.copy(), session.listener).prune(going, gone, hourly_cost)
    except StoppedError:
        return Ending()
    except RpctlError as error:
        ending = Ending([Failure("", error.message, error.remedy)], _still_named(ledger.state))
    if ending.failures and not ending.leftovers:
        again = "destroy" if context.options.destroy else "apply"
        session.say(f"Old weights stay on their volume, and the next {again} tries again. {ending.failures[0].message}")
    return ending


def _still_named(state: State) -> list[Leftover]:
    """The pods of a run that was cut short."""
    creates = (intent for intent in state.pending if intent.action == "create" and intent.address == WEIGHTS_POD)
    return [
        Leftover(WEIGHTS_POD, each.record.id or None, "may be left; it removes itself when it is done")
        for each in creates
    ]
