"""Ends a run that no `rpctl run` is following any more."""

from __future__ import annotations

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._apply.deleting import delete_own
from runpod_iac._deploy.session import Session, edit_if_free
from runpod_iac._errors import RpctlError
from runpod_iac._stack.model import Stack
from runpod_iac._wording import listed
from runpod_iac._workloads.lookup import NoStateError, known_address
from runpod_iac._workloads.task_runs import Runs


def stop_run(session: Session, api: Api, stack: Stack, typed: str, pod_id: str | None) -> None:
    """Remove the pod of one run, and without `pod_id` also any whose command has ended. None is no error."""
    ledger = session.ledger(stack)
    address = known_address(typed, stack, ledger.state, ("task",))
    if not ledger.digest:
        raise NoStateError(stack, ledger)
    runs = Runs(session, api, stack, ledger, address)
    chosen = [runs.choose(pod_id)] if pod_id else runs.with_pods()
    if chosen[1:] and (going := runs.unfinished())[1:]:
        raise RpctlError(
            f"{address} has {len(going)} runs going on: {listed([run.id for run in going])}.",
            f"Name one with --pod, or end them all with {advice.quoted('destroy', '--target', address)}.",
        )
    if not (pods := [run.live for run in chosen if run.live]):
        session.say(f"{address} is not running{f' in the pod {pod_id}' if pod_id else ''}.")
        return
    for live in pods:
        delete_own(api, address, live, session.listener)
        session.say(f"{address}: removed pod {live.id}")
    edit_if_free(ledger.store, stack, lambda state: state.drop({live.id for live in pods}))
