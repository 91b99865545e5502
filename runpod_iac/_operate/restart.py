"""Restarting a workload, so that it reads its secrets and pulls its image again."""

from __future__ import annotations

import threading
from contextlib import suppress

from attrs import evolve

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import workers
from runpod_iac._apply.failures import explain
from runpod_iac._apply.readiness import Readiness
from runpod_iac._apply.updating import MovedError, read, update
from runpod_iac._apply.writes import LAG, Write
from runpod_iac._engine.session import Session
from runpod_iac._engine.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StateError, StoppedError
from runpod_iac._events import Failure, Leftover, Listener, Outcome
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import UsesQuota
from runpod_iac._kinds.pod import act
from runpod_iac._kinds.values import show_duration
from runpod_iac._operate.deployed import Deployed, find, find_in, known_address, recorded_address, surveyed
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger

_KINDS = ("endpoint", "pod")
_LONGEST_OUTAGE = 120.0
_BLIND_PAUSE = 20.0
"""How long to stay at zero when the workers cannot be listed."""
_INTERRUPTED = Failure("", "Interrupted.")


def restart(session: Session, stack: Stack, api: Api, typed: str) -> Outcome:
    """Raises only while nothing has been sent."""
    ledger = session.ledger(stack)
    address = known_address(typed, stack, ledger.state, _KINDS)
    if address in stack.resources and stack.resources[address].existing:
        raise RpctlError(f"{address} is `existing`, so rpctl never changes it.", "Restart it where it is managed.")
    if not isinstance(kind_of(address), UsesQuota):
        return _restart_pod(api, find(api, stack, ledger, address, _KINDS), session.listener)
    with session.locked(stack) as ledger:
        state = surveyed(api, stack, ledger).settled
        endpoint = find_in(api, stack, state, address)
        return _Cycle(api, endpoint, ledger, state, recorded_address(stack, state, address)).run()


def _failure(address: str, error: Exception, api: Api) -> Failure:
    if isinstance(error, StoppedError):
        return _INTERRUPTED
    message, remedy = explain(error, api)
    return Failure(address, f"Couldn't restart {address}: {message}", remedy or "See `rpctl status`, then try again.")


class _Cycle:
    """Takes an endpoint to zero workers and back. The state knows the way back before the first write."""

    def __init__(self, api: Api, endpoint: Deployed, ledger: Ledger, state: State, recorded_at: str) -> None:
        self._api = api
        self._endpoint = endpoint
        self._ledger = ledger
        self._state = state
        self._recorded_at = recorded_at
        self._zero = dict(endpoint.kind.scaled_to_zero)
        self._lowering = Write("update", endpoint.address, endpoint.kind)
        now = {path: endpoint.live.values[path] for path in self._zero}
        self._is_at_zero = now == self._zero
        self._bounds = state.resources[recorded_at].restore if self._is_at_zero else now

    def run(self) -> Outcome:
        address, stop = self._endpoint.address, threading.Event()
        if not self._bounds:
            return Outcome("unchanged", f"{address} is paused (`workers.max` is 0), so there is nothing to restart.")
        failures: list[Failure] = []
        is_back = False
        try:
            with stopping_on_signals(stop, self._api.say):
                self._remember(self._bounds)
                try:
                    self._drain(self._api.stopped_by(stop).guarded_by(self._ledger.store.ensure_held))
                except Exception as error:
                    failures.append(_failure(address, error, self._api))
                is_back = self._put_back(failures)
        except Abandoned:
            failures.append(Failure("", "Stopped at once."))
        if not is_back:
            message = "may still be scaled to zero; the next apply or restart puts it back"
            return Outcome("incomplete", "", failures, [Leftover(address, self._endpoint.live.id, message)])
        return Outcome("rolled-back" if failures else "applied", f"Restarted {address}.", failures)

    def _remember(self, restore: dict[str, int]) -> None:
        record = self._state.resources[self._recorded_at]
        self._state.resources[self._recorded_at] = evolve(record, restore=restore)
        self._ledger.save(self._state)

    def _worker_ids(self, api: Api) -> set[str] | None:
        try:
            return {worker["id"] for worker in workers(api, self._endpoint.live.id)}
        except ApiError:
            return None

    def _drain(self, api: Api) -> None:
        address, old = self._endpoint.address, self._worker_ids(api)
        api.say(f"{address}: scaling to zero workers")
        update(api, self._lowering, self._zero, self._endpoint.live, self._zero, {})
        patience = min(_LONGEST_OUTAGE, api.wait_timeout)
        if old is None:
            return api.sleep(min(_BLIND_PAUSE, patience))
        deadline, pause = api.clock.now() + patience, 0.5
        while old:
            if api.clock.now() >= deadline:
                raise RpctlError(
                    f"{', '.join(sorted(old))} did not stop within {show_duration(patience)}",
                    "A worker finishes its job first. Try again once the endpoint is quiet.",
                )
            api.sleep(pause := min(pause * 1.5, 4.0))
            old = old if (listed := self._worker_ids(api)) is None else old & listed
        return None

    def _put_back(self, failures: list[Failure]) -> bool:
        """Neither a signal nor a lost lock holds this up: an endpoint at zero serves nobody."""
        address, kind, lowering = self._endpoint.address, self._endpoint.kind, self._lowering
        if lowering.may_have_happened or self._is_at_zero:
            self._api.say(f"{address}: scaling back to {self._bounds['workers.min']}-{self._bounds['workers.max']}")
            seen, guarded = lowering.after or self._endpoint.live, self._zero if lowering.after else ()
            try:
                update(self._api, Write("update", address, kind), self._bounds, seen, guarded, {})
            except MovedError as error:
                self._api.say(f"{address}: {error.message}, so it is left as it is.")
            except RpctlError as error:
                failures.append(Failure(address, f"Couldn't scale {address} back: {error.message}", error.remedy))
                return False
        # A write that is still in doubt may yet land, so the way back stays in the state.
        if not lowering.in_doubt:
            try:
                self._remember({})
            except StateError as error:
                self._api.say(f"{error.message} The endpoint is back, and the next apply tidies the state.")
        return True


def _restart_pod(api: Api, pod: Deployed, listener: Listener) -> Outcome:
    address, live, stop = pod.address, pod.live, threading.Event()
    status = live.raw.get("status")
    if live.values["locked"]:
        raise RpctlError(f"{address} is locked, so Runpod will not restart it.", "Set `locked = false`, and apply.")
    if status not in ("RUNNING", "ERROR"):
        remedy = "To start it, set `running = true` and apply." if status == "EXITED" else "Wait until it runs."
        raise RpctlError(f"{address} is {status}, and reads its secrets when it starts.", remedy)
    api.say(f"{address}: restarting")
    try:
        with stopping_on_signals(stop):
            _send_restart(api, pod)
            Readiness(listener).wait(api.stopped_by(stop), address, pod.kind, live, {}, live)
    except (StoppedError, Abandoned):
        return Outcome("rolled-back", failures=[Failure("", "Interrupted. The pod goes on restarting.")])
    except RpctlError as error:
        failure, now = _failure(address, error, api), None
        with suppress(RpctlError):
            now = pod.kind.get(api, live.id)
            failure = evolve(failure, logs=list(pod.kind.last_logs(api, live.id)))
        if now and now.raw.get("status") == status:
            return Outcome("rolled-back", failures=[failure])
        message = f"is {now.raw.get('status')}" if now else "may not be running"
        return Outcome("incomplete", failures=[failure], leftovers=[Leftover(address, live.id, message)])
    return Outcome("applied", f"Restarted {address}.")


def _send_restart(api: Api, pod: Deployed) -> None:
    before = pod.live.raw
    try:
        act(api, pod.live.id, "restart" if before.get("status") == "RUNNING" else "start")
    except ApiError as error:
        deadline = api.clock.now() + (LAG if isinstance(error, UnclearError) else 0)
        while True:
            now = read(api, pod.kind, pod.live.id).raw
            if now.get("status") == "EXITED":
                # A refused restart has been seen to leave the pod stopped.
                api.say(f"{pod.address}: Runpod stopped it instead ({error.message}); starting it")
                act(api, pod.live.id, "start")
                return
            if any(now.get(key) != before.get(key) for key in ("status", "startedAt")):
                return
            if api.clock.now() >= deadline:
                raise error from None
            api.sleep(2)
