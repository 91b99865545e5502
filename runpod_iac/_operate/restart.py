"""Restarting a workload, so that it reads its secrets and pulls its image again."""

from __future__ import annotations

import threading

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._apply.failures import INTERRUPTED
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.readiness import Readiness
from runpod_iac._apply.transaction import Transaction
from runpod_iac._engine import history
from runpod_iac._engine.planning import read_context
from runpod_iac._engine.session import Session
from runpod_iac._engine.signals import stopping_on_signals
from runpod_iac._engine.states import edit_if_free
from runpod_iac._errors import Abandoned, RpctlError, StateError
from runpod_iac._events import Failure, Leftover, Outcome
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import UsesQuota
from runpod_iac._operate.deployed import Deployed, find, find_in, known_address, recorded_address
from runpod_iac._operate.restart_steps import RestartPod, ScaleToZero, WaitForWorkers
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State

_KINDS = ("endpoint", "pod")


def restart(session: Session, stack: Stack, api: Api, typed: str) -> Outcome:
    """Raises only while nothing has been sent."""
    ledger = session.ledger(stack)
    address = known_address(typed, stack, ledger.state, _KINDS)
    if address in stack.resources and stack.resources[address].existing:
        raise RpctlError(f"{address} is `existing`, so rpctl never changes it.", "Restart it where it is managed.")
    if isinstance(kind_of(address), UsesQuota):
        return _cycle_endpoint(session, stack, api, address)
    # A pod's restart changes nothing that the state records, so it needs no lock.
    outcome = _restart_pod(session, api, find(api, stack, ledger, address, _KINDS))
    edit_if_free(ledger.store, stack, lambda state: _add_to_history(session, stack, state, address, outcome))
    return outcome


def _cycle_endpoint(session: Session, stack: Stack, api: Api, address: Address) -> Outcome:
    """Scales it to zero, waits, and then undoes that. So the way back is the same after success and after failure."""
    with session.locked(stack) as ledger:
        context = read_context(api, stack, ledger, ())
        endpoint, journal = (
            find_in(api, stack, context.state, address),
            Journal(context, context.state, ledger, api.clock),
        )
        transaction = Transaction(api.stopped_by(threading.Event()), journal, session.listener)
        scaling = ScaleToZero(transaction, journal, endpoint, recorded_address(stack, context.state, address))
        if not scaling.bounds:
            return Outcome("unchanged", f"{address} is paused (`workers.max` is 0), so there is nothing to restart.")
        scaling.save_the_way_back()
        try:
            with stopping_on_signals(transaction.halt, api.say):
                transaction.run_in_turn(scaling, WaitForWorkers(transaction, scaling, endpoint))
                failures = transaction.failures or ([INTERRUPTED] if transaction.halt.is_set() else [])
                transaction.undo()
        except Abandoned:
            failures = [*transaction.failures, Failure("", "Stopped at once.")]
        transaction.end()
        failures = [*map(_with_remedy, failures), *scaling.failures]
        outcome = Outcome("rolled-back" if failures else "applied", f"Restarted {address}.", failures)
        if scaling.may_be_at_zero:
            message = f"may still be scaled to zero; {advice.quoted('apply')} or another restart puts it back"
            outcome = Outcome("incomplete", "", failures, [Leftover(str(address), endpoint.live.id, message)])
        _add_to_history(session, stack, journal.state, address, outcome)
        try:
            journal.save(journal.state)
        except StateError as error:
            api.say(f"{error.message} The next apply tidies the state.")
        return outcome


def _restart_pod(session: Session, api: Api, pod: Deployed) -> Outcome:
    transaction = Transaction(api.stopped_by(threading.Event()), None, session.listener)
    step = RestartPod(transaction, pod, Readiness(transaction.tell))
    try:
        with stopping_on_signals(transaction.halt):
            transaction.run_in_turn(step)
    except Abandoned:
        transaction.end()
    if step.is_ready:
        return Outcome("applied", f"Restarted {pod.address}.")
    if not transaction.failures:
        return Outcome("rolled-back", failures=[Failure("", "Interrupted. The pod goes on restarting.")])
    transaction.undo()
    if left := step.write.left:
        # Trying again is not advised here, because a pod that was left stopped cannot be restarted.
        return Outcome("incomplete", "", transaction.failures, [Leftover(str(pod.address), pod.live.id, left.message)])
    return Outcome("rolled-back", failures=list(map(_with_remedy, transaction.failures)))


def _with_remedy(failure: Failure) -> Failure:
    if failure.remedy or not failure.address:
        return failure
    return evolve(failure, remedy=f"See {advice.quoted('status')}, then try again.")


def _add_to_history(session: Session, stack: Stack, state: State, address: Address, outcome: Outcome) -> None:
    summary = f"restarted {address}" if outcome.ok else f"failed to restart {address}"
    history.add_attempt(session, evolve(stack, vars={}), state, outcome.status, summary)
