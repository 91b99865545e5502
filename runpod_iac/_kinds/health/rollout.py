"""Telling an answer of an endpoint's new release from one of the old, with few listings of its workers.

Runpod replaces workers one by one, and standby workers can stay on the old release for a long time. So a check cannot
wait until all are new. It asks at once, and counts an answer only if a worker of the new release gave it.

Jobs and requests to a load balancer do not count against the API's quota, but listings do. Two listings usually settle
all checks of an endpoint. The first comes before any request and names the old workers, whose answers then need no
other. The second follows the first answer of any other worker, and shows whether that one is new.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.workers import WORKER_HEADER, Worker, list_workers
from runpod_iac._kinds.health.checks import CheckDeadline, CheckTimeoutError
from runpod_iac._kinds.health.fleet import count_states, new_version
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._polling import Poller

_MAX_PAUSE_SECONDS = 120.0
_SECONDS_PER_ENDPOINT = 6.0
"""While they wait for old workers to go, all checks of a run together list workers about once in this time."""
_PAUSE_IF_UNNAMED = 20.0
"""In a large run, requests are this far apart if their answers name no worker, because each costs a listing."""

_Listing = dict[str, Worker]


class Result(Enum):
    """What an answer would mean for the check, if the new release gave it."""

    PASSED = auto()
    WRONG_TEXT = auto()
    NOT_READY = auto()
    FAILED = auto()


class Release:
    """Decides, for the checks of one endpoint, whether an answer came from the new release."""

    deadline: CheckDeadline
    """The deadline of the check that is running."""

    def __init__(self, api: Api, live: Live, previous: Live | None, among: int) -> None:
        """`previous` is the endpoint before this run, or None if the run created it and it has no old workers.

        `among` is how many endpoints the run checks. It sets the pace of waiting, and never how an answer is judged.
        """
        self._api = api
        self._endpoint_id = live.id
        self._is_first = previous is None
        self._version = new_version(live, previous)
        self._interval = _SECONDS_PER_ENDPOINT * max(among, 1)
        self._pauses = Poller(api, longest=_MAX_PAUSE_SECONDS)
        self._latest: _Listing = {}
        self._before: _Listing = {}
        """The latest listing at the moment when the latest request was sent."""
        self._must_list = True
        self._renew_at = 0.0
        self._old_may_serve = False
        """True if the latest listing shows an old worker that may serve, or if an old worker has answered since."""
        self._old_ids: set[str] = set()
        self._new_ids: set[str] = set()
        self._old_results: dict[str, Result] = {}
        """How each old worker last answered the check that is running."""
        self._was_unnamed = False

    @contextmanager
    def checking(self, check: Json, advice: str = "") -> Iterator[CheckDeadline]:
        """Wrap one check. If it times out, the error says what the new workers were doing."""
        self.deadline, self._old_results = CheckDeadline(self._api, check), {}
        try:
            yield self.deadline
        except CheckTimeoutError as error:
            new: list[Worker] = []
            with suppress(ApiError):
                listed = list_workers(self._api, self._endpoint_id, self.deadline.left)
                new = [worker for worker in listed if not worker.is_old(self._version)]
            states = ", ".join(f"{count} {state}" for state, count in count_states(new).items())
            remedy = "If it only needs longer, as a large image or a wait for a GPU can, raise the check's `timeout`."
            if any(worker.state == "restarting" for worker in new):
                advice, remedy = "", "Its container keeps failing. Fix the image or its settings, and apply again."
            message = f"{error.message} (new workers: {states})" if states else error.message
            raise CheckTimeoutError(message, f"{advice} {remedy}".strip()) from None

    def before_request(self) -> None:
        """List the workers before a request, because an old worker may answer it and then leave the list."""
        self._list_if_due()
        self._before = self._latest

    def is_new_answer(self, worker_id: str, result: Result) -> bool:
        """Whether the latest answer came from the new release. `worker_id` is empty if the answer names no worker."""
        self._was_unnamed = not worker_id
        if self._is_first or worker_id in self._new_ids:
            return True
        if worker_id in self._old_ids:
            self._old_may_serve = True
            return self._has_moved(worker_id, result) and result is not Result.PASSED
        if not worker_id and any(self._is_old(worker) and worker.is_working for worker in self._before.values()):
            return False
        self._list()
        if worker_id in self._old_ids:
            return False
        if worker_id in self._latest or worker_id in self._before:
            self._new_ids.add(worker_id)
            return True
        if worker_id and result is not Result.PASSED:
            # It was not among the old workers, so it started after the release. Runpod may remove a worker that fails.
            return True
        return self._no_old_worker_answered(needs_new_worker=not worker_id and result is Result.PASSED)

    def wait_for_old_workers(self, because: str) -> None:
        """Pause, for longer each time, or until no old worker serves. Constant requests would keep old workers warm."""
        min_pause = min(self._interval, _PAUSE_IF_UNNAMED, self.deadline.left / 4) if self._was_unnamed else 0
        until = self._api.clock.now() + max(self._pauses.next_pause(), min_pause)
        self.deadline.wait(because)
        while self._api.clock.now() < until and self._old_may_serve:
            self.deadline.wait(because)
            self._list_if_due()
        # If an answer names no worker, only listings show who gave it, so the next request needs a fresh listing.
        self._must_list = self._was_unnamed

    def affinity(self) -> dict[str, str]:
        """Return headers that ask a load balancer for a new worker.

        They are sent only after an old worker has answered.
        """
        new = [worker for worker in self._before.values() if not self._is_old(worker)] if self._pauses.turns else []
        choices = [worker.id for worker in new if worker.is_working]
        choices += [f"strict-resume {worker.id}" for worker in new if worker.state == "stopped"]
        # A starting worker may be ready by now. If it is not, Runpod picks another.
        choices += [worker.id for worker in new if worker.state in ("starting", "pulling")]
        return {WORKER_HEADER: choices[0]} if choices and choices[0].isprintable() else {}

    def _is_old(self, worker: Worker) -> bool:
        return worker.is_old(self._version)

    def _list_if_due(self) -> None:
        if self._must_list or (self._old_may_serve and self._api.clock.now() >= self._renew_at):
            self._list()

    def _list(self) -> None:
        if self._is_first:
            return
        self._latest = {worker.id: worker for worker in self._read_workers()}
        self._renew_at = self._api.clock.now() + min(self._interval, self.deadline.left / 2)
        old = {worker.id for worker in self._latest.values() if self._is_old(worker)}
        self._must_list, self._old_may_serve = False, any(self._latest[id].may_serve for id in old)
        self._old_ids = (self._old_ids - self._latest.keys()) | old
        # A listing that lags behind the update shows old workers as current, so only the version proves a worker new.
        self._new_ids |= {worker.id for worker in self._latest.values() if worker.version == self._version > 0}
        self._new_ids -= old

    def _read_workers(self) -> list[Worker]:
        while True:
            try:
                return list_workers(self._api, self._endpoint_id, self.deadline.left)
            except ApiError as error:
                if not isinstance(error, UnclearError) and error.status != 429:
                    raise
                self.deadline.wait(f"its workers could not be listed: {error.message}")

    def _has_moved(self, worker_id: str, result: Result) -> bool:
        """Whether a worker has moved to the new release and kept its id.

        Workers are listed only if its result changed.
        """
        earlier, self._old_results[worker_id] = self._old_results.get(worker_id, result), result
        if result is not earlier:
            self._list()
        return worker_id not in self._old_ids

    def _no_old_worker_answered(self, *, needs_new_worker: bool) -> bool:
        """Whether each old worker was out of service from before the request until after the answer."""
        listed = [*self._before.values(), *self._latest.values()]
        old = [worker for worker in listed if self._is_old(worker)]
        if not all(_stayed_out(self._before.get(worker.id), self._latest.get(worker.id)) for worker in old):
            return False
        # A stopped worker may have woken and stopped again, so a pass also needs a new worker that could have answered.
        if needs_new_worker and any(worker.state not in ("throttled", "pulling") for worker in old):
            return any(worker.may_have_answered and not self._is_old(worker) for worker in listed)
        return True


def _stayed_out(before: Worker | None, after: Worker | None) -> bool:
    if not (before and after) or before.started_at != after.started_at:
        return False
    return not before.is_working if before.state == after.state else not (before.has_container or after.has_container)
