"""Watching the real jobs of the releases that a run has made."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence

from runpod_iac._address import Address
from runpod_iac._api.metrics import Metrics
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.steps.verify import remedy_after
from runpod_iac._apply.transaction import Step
from runpod_iac._errors import LockLostError, RpctlError, StoppedError
from runpod_iac._events import Event
from runpod_iac._kinds.health.watch import ReleaseWatch
from runpod_iac._kinds.health.watch_readings import Subject
from runpod_iac._kinds.schema.capabilities import HasLogs, Watched, watch_of
from runpod_iac._structs import evolve

_ACTION = "watch"
_FIRST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 4.0, 20.0
"""The readings of an endpoint grow further apart, since a short watch and a plain fault are decided early."""
_REQUEST_SECONDS = 0.75
"""All watches together send 80 requests a minute. A rollback needs the rest of the 180."""
_FEW = 15
"""A run that has released more endpoints than this may have used up this minute's requests."""


class WatchStep(Step):
    """Reads the endpoints in turn. It is one step, so that all are watched at once whatever the parallelism is."""

    verb = "verify"
    mostly_waits = True

    def __init__(self, deployment: Deployment, addresses: Sequence[Address]) -> None:
        super().__init__(deployment.transaction, addresses[0])
        self._deployment = deployment
        self._addresses = addresses
        self._api = deployment.transaction.api
        self._run_began = self._api.clock.now()
        self._said: dict[Address, tuple[str, float]] = {}

    def do(self) -> None:
        metrics = Metrics(self._api)
        watches = deque((address, self._begin(address, metrics)) for address in self._addresses)
        try:
            self._api.sleep(60 if len(watches) > _FEW else 0)
            began = self._api.clock.now()
            while watches:
                (self.address, watch), sent = watches[0], metrics.requests
                if self._has_passed(watch):
                    watches.popleft()
                else:
                    watches.rotate(-1)
                if watches:
                    pause = min(max((self._api.clock.now() - began) / 10, _FIRST_ROUND_SECONDS), _LONGEST_ROUND_SECONDS)
                    # A reading also lists the workers.
                    self._api.sleep(max(pause / len(watches), (metrics.requests - sent + 1) * _REQUEST_SECONDS))
        except RpctlError as error:
            for address, _ in watches:
                is_cause = address == self.address and not isinstance(error, StoppedError)
                self.transaction.tell(Event("failed", address, _ACTION, error.message if is_cause else "stopped"))
            raise

    def logs(self) -> list[str]:
        kind, live = self._deployment.plan.resources[self.address].kind, self._deployment.live[self.address]
        return list(kind.last_logs(self._api.stopped_by(None), live.id)) if live and isinstance(kind, HasLogs) else []

    def _begin(self, address: Address, metrics: Metrics) -> ReleaseWatch:
        planned, live = self._deployment.plan.resources[address], self._deployment.live[address]
        assert live and isinstance(planned.kind, Watched)
        previous = None if planned.creates else planned.live
        subject = Subject(address, planned.kind, live, previous, self._run_began, planned.roll is not None)
        self.transaction.tell(Event("started", address, _ACTION))
        return ReleaseWatch(self._api, metrics, subject, watch_of(planned.kind, planned.resource.options))

    def _has_passed(self, watch: ReleaseWatch) -> bool:
        address, journal = self.address, self._deployment.journal
        try:
            notes = watch.look()
        except (StoppedError, LockLostError):
            raise
        except RpctlError as error:
            remedy = remedy_after(self._deployment.plan.resources[address], error, has_rolled=True)
            raise RpctlError(f"its watch failed: {error.message}", remedy) from None
        id = journal.state.resources[address].id
        if notes is None:
            self._report(watch.activity, id)
            return False
        journal.record(address, evolve(journal.state.resources[address], unverified=False))
        for note in notes:
            self.transaction.tell(Event("note", address, message=note, id=id))
        self.transaction.tell(Event("done", address, _ACTION, id=id))
        return True

    def _report(self, activity: str, id: str) -> None:
        """A log gets a line for each event, so new counts alone are reported at most once a minute."""
        now, (said, said_at) = self._api.clock.now(), self._said.get(self.address, ("", 0.0))
        if activity != said and (now - said_at >= 60 or re.sub(r"\d", "", activity) != re.sub(r"\d", "", said)):
            self._said[self.address] = activity, now
            self.transaction.tell(Event("waiting", self.address, _ACTION, activity, id))
