"""The restart steps that cause an outage: an endpoint with `--hard`, and a pod."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.workers import list_workers
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.readiness import Readiness
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._apply.updating import MovedError, Updater, read
from runpod_iac._apply.writes import MAX_LAG_SECONDS, WriteEvent
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._events import Failure, Leftover
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.pod import act
from runpod_iac._kinds.schema.capabilities import HasLogs, UsesQuota
from runpod_iac._polling import Poller
from runpod_iac._structs import evolve
from runpod_iac._wording import show_duration
from runpod_iac._workloads.lookup import Deployed

_MAX_OUTAGE_SECONDS = 120.0
_FALLBACK_PAUSE = 20.0
"""How long to stay at zero when the workers cannot be listed."""
HOW_TO_START = "To start it, set `running = true` and apply."


class Restart(Step):
    """The restart of one object."""

    verb = "restart"

    def __init__(self, transaction: Transaction, target: Deployed) -> None:
        super().__init__(transaction, target.address)
        self.live = target.live
        """The latest reading of the object."""
        self.is_done = False
        self.failures: list[Failure] = []
        """Failures in addition to the error that `do` raised."""

    @property
    def was_sent(self) -> bool:
        raise NotImplementedError

    def leftover(self) -> Leftover | None:
        """Describe the object if the restart left it worse than before."""
        raise NotImplementedError


class ScaleToZeroAndBack(Restart):
    """Scales an endpoint to zero until its old workers have stopped, and then back.

    The worker limits are saved in the state first, so that they can be restored after a crash.
    """

    def __init__(self, transaction: Transaction, journal: Journal, endpoint: Deployed, recorded_at: Address) -> None:
        super().__init__(transaction, endpoint)
        assert isinstance(endpoint.kind, UsesQuota)
        self._journal = journal
        self._recorded_at = recorded_at
        self._zero = dict(endpoint.kind.scaled_to_zero)
        self._write = transaction.log.begin(self, "update", self.address)
        now = {path: endpoint.live.values[path] for path in self._zero}
        self._was_at_zero = now == self._zero
        self._is_back = False
        self.bounds = journal.state.resources[recorded_at].restore if self._was_at_zero else now
        """The worker limits to restore. After an interrupted restart, they come from the state."""

    @property
    def was_sent(self) -> bool:
        return self._write.may_have_happened

    @property
    def may_be_at_zero(self) -> bool:
        return (self._write.may_have_happened or self._was_at_zero) and not self._is_back

    def leftover(self) -> Leftover | None:
        message = f"may still be scaled to zero; {advice.quoted('apply')} or another restart puts it back"
        return Leftover(str(self.address), self.live.id, message) if self.may_be_at_zero else None

    def do(self) -> str:
        api = self.transaction.api
        self.remember(self.bounds)
        try:
            old = running_workers(api, self.live.id)
            api.say(f"{self.address}: scaling to zero workers")
            Updater(api, self.transaction.log, self._write, {}).set(self._zero, self.live, self._zero)
            self._wait_until_gone(old)
        finally:
            # This does not wait for the transaction's undo, or the slowest endpoint would keep all the others down.
            if self.may_be_at_zero:
                self._scale_back()
            # A write with an unknown result may still take effect, so the saved limits stay in the state.
            if not (self.may_be_at_zero or self._write.in_doubt):
                self.remember({})
        self.is_done = not self.failures
        return self.live.id

    def _wait_until_gone(self, old: set[str] | None) -> None:
        api = self.transaction.api
        timeout = min(_MAX_OUTAGE_SECONDS, api.wait_timeout)
        if old is None:
            return api.sleep(min(_FALLBACK_PAUSE, timeout))
        poller = Poller(api, timeout)
        while old:
            if not poller.wait():
                raise RpctlError(
                    f"{', '.join(sorted(old))} did not stop within {show_duration(timeout)}",
                    "A worker finishes its job first. Try again once the endpoint is quiet.",
                )
            old = old if (listed := running_workers(api, self.live.id)) is None else old & listed
        return None

    def _scale_back(self) -> None:
        # Neither a signal nor a lost lock may stop this write, because an endpoint at zero serves nobody.
        api, log = self.transaction.api.stopped_by(None).guarded_by(lambda: None), self.transaction.log
        api.say(f"{self.address}: scaling back to {'-'.join(str(self.bounds[path]) for path in self._zero)}")
        seen, guarded = (self._write.after, self._zero) if self._write.after else (self.live, {})
        try:
            Updater(api, log, log.begin(None, "update", self.address), {}).set(self.bounds, seen, guarded)
        except MovedError as error:
            api.say(f"{self.address}: {error.message}, so it is left as it is.")
        except RpctlError as error:
            message = f"Couldn't scale {self.address} back: {error.message}"
            self.failures.append(Failure(str(self.address), message, error.remedy))
            # Other endpoints may fail to scale back too, so no more are scaled down.
            self.transaction.halt.set()
            return
        self._is_back = True

    def remember(self, restore: dict[str, int]) -> None:
        record = self._journal.state.resources[self._recorded_at]
        self._journal.record(self._recorded_at, evolve(record, restore=restore))


def save_worker_limits(journal: Journal, steps: Sequence[ScaleToZeroAndBack]) -> None:
    """Store the worker limits of all endpoints in one save.

    The limits are then dropped from memory, so that a step that never starts leaves nothing in the final state.
    """
    for step in steps:
        step.remember(step.bounds)
    if steps:
        journal.save(journal.state)
    for step in steps:
        step.remember(step.bounds if step.may_be_at_zero else {})


def running_workers(api: Api, endpoint_id: str) -> set[str] | None:
    """Return the ids of the workers that have a container, or None if they cannot be listed.

    A crashing worker counts too, because users run `--hard` to remove a worker that is stuck.
    """
    try:
        return {worker.id for worker in list_workers(api, endpoint_id) if worker.has_container}
    except ApiError:
        return None


class RestartPod(Restart):
    """Restarts a pod and waits for it. A restart cannot be undone, so `undo` only reports the pod's condition."""

    def __init__(self, transaction: Transaction, pod: Deployed, readiness: Readiness) -> None:
        """All pods of a run share `readiness`, so that their polling together stays within the rate limit."""
        super().__init__(transaction, pod)
        self.write = transaction.log.begin(self, "restart", pod.address, pod.live)
        self._pod = pod
        self._readiness = readiness
        self._status = pod.live.raw.get("status")
        self._was_stopped = False

    @property
    def was_sent(self) -> bool:
        return self.write.may_have_happened

    def leftover(self) -> Leftover | None:
        return Leftover(str(self.address), self.live.id, left.message) if (left := self.write.left) else None

    def do(self) -> str:
        api, kind, live = self.transaction.api, self._pod.kind, self._pod.live
        assert isinstance(kind, Starts)
        api.say(f"{self.address}: restarting")
        try:
            self._send("restart" if self._status == "RUNNING" else "start")
        except ApiError as error:
            self._after_refusal(error)
        self.transaction.log.advance(self.write, WriteEvent.SEEN, live)
        try:
            self.live = self._readiness.wait(api, str(self.address), kind, live, {}, live)
        except StoppedError:
            self._was_stopped = True
            raise
        self.is_done = True
        return live.id

    def undo(self) -> None:
        # If another pod's failure ended the wait, this pod still finishes its restart.
        if self.is_done or self._was_stopped:
            return
        status = None
        with suppress(RpctlError):
            status = read(self._uninterruptible_api, self._pod.kind, self._pod.live.id).raw.get("status")
        if status == "EXITED":
            self.transaction.log.leave(self.write, f"is EXITED. {HOW_TO_START}")
        elif status != self._status:
            self.transaction.log.leave(self.write, f"is {status}" if status else "may not be running")
        elif self.write.after:
            self.transaction.log.leave(self.write, "was restarted, and is not ready")

    def logs(self) -> list[str]:
        kind = self._pod.kind
        return list(kind.last_logs(self._uninterruptible_api, self._pod.live.id)) if isinstance(kind, HasLogs) else []

    @property
    def _uninterruptible_api(self) -> Api:
        return self.transaction.api.stopped_by(None)

    def _send(self, action: str) -> None:
        with self.transaction.log.sending(self.write):
            act(self._uninterruptible_api, self._pod.live.id, action)

    def _after_refusal(self, error: ApiError) -> None:
        """Raise the error, unless the pod turns out to be restarting or can be started."""
        api, before = self._uninterruptible_api, self._pod.live
        for _ in Poller(api, MAX_LAG_SECONDS if isinstance(error, UnclearError) else 0, first=2):
            now = read(api, self._pod.kind, before.id).raw
            if now.get("status") == "EXITED":
                # A refused restart has been seen to leave the pod stopped.
                api.say(f"{self.address}: Runpod stopped it instead ({error.message}); starting it")
                return self._send("start")
            if any(now.get(key) != before.raw.get(key) for key in ("status", "startedAt")):
                return None
        raise error
