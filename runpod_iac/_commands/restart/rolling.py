"""The steps of a rolling restart: a new release that changes nothing, and the wait for its workers."""

from __future__ import annotations

from collections.abc import Sequence

from runpod_iac import _advice as advice
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.workers import Worker, list_workers
from runpod_iac._apply.rolling import roll
from runpod_iac._apply.transaction import Transaction
from runpod_iac._commands.restart.steps import Restart
from runpod_iac._errors import RpctlError
from runpod_iac._events import Leftover
from runpod_iac._kinds.endpoint import RESTART_PATH, Endpoint
from runpod_iac._kinds.health.fleet import Fleet, version_of
from runpod_iac._polling import Poller
from runpod_iac._wording import counted, listed, show_duration
from runpod_iac._workloads.lookup import Deployed

_SECONDS_PER_WAITER = 1.25
"""Each waiting endpoint adds this much to the pause, so that all together make less than one request a second."""
_INITIAL_PAUSE, _MAX_INITIAL_PAUSE = 0.2, 8.0
_SNAPSHOT_WAIT_SECONDS = 60.0
"""How long to wait for stopped workers that FlashBoot could resume. Runpod can keep standby workers far longer."""


class Roll(Restart):
    """Makes a new release. This step is never undone, because an undo would only make one more release."""

    def __init__(self, transaction: Transaction, endpoint: Deployed, *, is_foreign: bool) -> None:
        super().__init__(transaction, endpoint)
        assert isinstance(endpoint.kind, Endpoint)
        self.kind = endpoint.kind
        self.write = transaction.log.begin(self, "restart", self.address)
        self.is_failing = False
        self._is_foreign = is_foreign

    def do(self) -> str:
        api = self.transaction.api
        if self._is_foreign:
            api.say(f"{self.address}: {self.kind.foreign_warning([RESTART_PATH], self.live)}")
        api.say(f"{self.address}: rolling its workers")
        self.live = roll(api, self.transaction.log, self.write, self.live.id)
        return self.live.id

    @property
    def hard_remedy(self) -> str:
        return f"{advice.quoted('restart', self.address, '--hard')} scales it to zero and back instead."

    @property
    def was_sent(self) -> bool:
        return self.write.may_have_happened

    def leftover(self) -> Leftover | None:
        message = "was restarted, and its new workers keep failing"
        return Leftover(str(self.address), self.live.id, message) if self.is_failing else None


class AwaitRollout(Restart):
    """Waits until no old worker serves and, if `workers.min` is above zero, until a new worker has started."""

    mostly_waits = True

    def __init__(self, roll: Roll, all_rolls: Sequence[Roll]) -> None:
        super().__init__(roll.transaction, Deployed(roll.address, roll.live))
        self._roll = roll
        self._all_rolls = all_rolls
        self._was_failing = False

    def do(self) -> None:
        api, said = self.transaction.api, ""
        poller = Poller(api, api.wait_timeout, first=1, longest=5)
        # Idle workers stop within seconds. With many endpoints, a pause now can save a whole round of listings.
        api.sleep(min(_INITIAL_PAUSE * (len(self._all_rolls) - 1), _MAX_INITIAL_PAUSE, api.wait_timeout))
        while awaited := self._awaited(api.clock.now() - poller.started, is_last=poller.is_over):
            if awaited != said:
                api.say(f"{self.address}: waiting for {(said := awaited)}")
            share = _SECONDS_PER_WAITER * sum(not roll.is_done for roll in self._all_rolls)
            api.sleep(min(max(poller.next_pause(), share), max(poller.left, 0)))
        self._roll.is_done = True
        api.say(f"{self.address}: no old worker serves")

    def logs(self) -> list[str]:
        roll = self._roll
        return list(roll.kind.last_logs(self.transaction.api.stopped_by(None), roll.live.id)) if roll.is_failing else []

    def _awaited(self, waited: float, *, is_last: bool) -> str:
        """Describe what is still awaited, or return empty text. The last poll returns empty text or raises."""
        api, live = self.transaction.api, self._roll.live
        try:
            workers = list_workers(api, live.id)
        except ApiError as error:
            if is_last or not (isinstance(error, UnclearError) or error.status == 429):
                message = f"it has a new release, but its workers cannot be listed: {error.message}"
                raise RpctlError(message, f"Old workers may still serve. {self._roll.hard_remedy}") from None
            return "Runpod to list its workers"
        old = [worker for worker in workers if worker.is_old(version_of(live))]
        new = [worker for worker in workers if worker not in old]
        health = Fleet(live.values["workers.min"], live.values["workers.max"], new).health.health
        self._raise_if_failing(health == "unhealthy", new, is_last=is_last)
        if serving := sorted(worker.id for worker in old if worker.may_serve):
            if is_last:
                raise RpctlError(
                    f"old workers still serve after {show_duration(api.wait_timeout)}: {listed(serving)}",
                    f"Runpod goes on replacing them, each once it has finished its job. {self._roll.hard_remedy}",
                )
            return f"{counted(len(serving), 'old worker')} to finish"
        if health == "unhealthy" or (health == "starting" and live.values["workers.min"]):
            if not is_last:
                return "a new worker to start"
            api.say(f"{self.address}: its new workers are still starting")
        resumable = sorted(worker.id for worker in old if worker.state == "stopped" and worker.started_at)
        if resumable and live.values["flashboot"]:
            if waited < _SNAPSHOT_WAIT_SECONDS and not is_last:
                return "Runpod to replace the stopped workers that FlashBoot keeps"
            api.say(f"{self.address}: FlashBoot may resume these stopped workers as they were: {listed(resumable)}")
        return ""

    def _raise_if_failing(self, is_unhealthy: bool, new: Sequence[Worker], *, is_last: bool) -> None:
        """Raise if the new workers keep failing.

        One worker can fail because of its host, so two polls in a row must find no new worker that may serve.
        """
        is_failing = is_unhealthy and not any(worker.may_serve for worker in new)
        if (is_failing and self._was_failing) or (is_unhealthy and is_last):
            self._roll.is_failing = True
            raise RpctlError("its new workers keep failing", "Check its secrets and its image, and restart it again.")
        self._was_failing = is_failing
