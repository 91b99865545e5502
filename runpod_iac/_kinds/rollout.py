"""Telling an answer of an endpoint's new release from one of the old, with few listings of its workers.

Runpod replaces workers one by one, and standby workers can stay on the old release for a long time. So a check cannot
wait until all are new. It asks at once, and counts an answer only if a worker of the new release gave it.

Jobs and requests to a load balancer do not count against the API's quota, but listings do.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.workers import WORKER_HEADER, Worker, list_workers
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.checks import CheckTimeoutError, Patience
from runpod_iac._kinds.fleet import count_states
from runpod_iac._polling import Poller

_LONGEST_REST = 120.0
_MOST_WATCHED_CLOSELY = 8
"""A check that watches a rollout closely lists workers about ten times a minute."""
_WAKING_SECONDS = 3.0
"""How long a queued job gets to make Runpod start a worker, before the first listing looks for it."""
_REST_IF_UNNAMED = 20.0

_Listing = dict[str, Worker]
_sparing: ContextVar[_Listing | None] = ContextVar("sparing", default=None)
"""While listings are spared: the latest one, which the next check of the same endpoint starts from."""


@contextmanager
def sharing_quota(endpoints: int) -> Iterator[None]:
    """Run the checks of one endpoint in here, if a run checks this many."""
    token = _sparing.set({} if endpoints > _MOST_WATCHED_CLOSELY else None)
    try:
        yield
    finally:
        _sparing.reset(token)


def release_of(api: Api, live: Live, check: Json, previous: Live | None) -> Release:
    """`previous` is the endpoint as it was before this run, or None if the run created it."""
    latest = _sparing.get()
    if previous is None or latest is None:
        return Release(api, live, check, previous)
    return _SparingRelease(api, live, check, previous, latest)


def _new_version(live: Live, previous: Live | None) -> int | None:
    """One that has not risen may still be the old release's. Runpod also leaves a legacy endpoint at version 1."""
    now, then = live.raw.get("version"), previous.raw.get("version") if previous else None
    return now if isinstance(now, int) and isinstance(then, int) and now > max(then, 1) else None


class Release:
    """What one check knows of the workers. An endpoint's first release has no old ones."""

    def __init__(self, api: Api, live: Live, check: Json, previous: Live | None) -> None:
        self.patience = Patience(api, check)
        self._api = api
        self._endpoint_id = live.id
        self._is_first = previous is None
        self._version = _new_version(live, previous)
        self._before: _Listing = {}
        self._old_ids: set[str] = set()
        self._rests = Poller(api, longest=_LONGEST_REST)

    def _workers(self) -> _Listing:
        while not self._is_first:
            try:
                return {each.id: each for each in list_workers(self._api, self._endpoint_id, self.patience.left)}
            except ApiError as error:
                if not isinstance(error, UnclearError) and error.status != 429:
                    raise
                self.patience.wait(f"its workers could not be listed: {error.message}")
        return {}

    def note_workers(self) -> None:
        """Call this before each request, because an old worker may answer it and then leave the list."""
        self._start_from(self._workers())

    def note_unfinished(self, worker_id: str) -> None:
        """Call this whenever a job is seen not to have ended."""

    def _start_from(self, listing: _Listing) -> None:
        self._before = listing
        self._old_ids -= listing.keys()
        self._old_ids |= {worker.id for worker in listing.values() if worker.is_stale}

    def _was_new(self, worker_id: str) -> bool:
        """A listing that lags behind the update calls old workers current, so it takes the version to be sure."""
        worker = self._before.get(worker_id)
        return bool(worker and self._version and worker.version == self._version and not worker.is_stale)

    def gave_answer(self, worker_id: str, *, is_good: bool) -> bool:
        """Whether the latest answer came from the new release. `worker_id` is empty if the answer names no worker."""
        if worker_id in self._old_ids:
            return False
        return self._was_new(worker_id) or self._shows_new(worker_id, self._workers())

    def _shows_new(self, worker_id: str, after: _Listing) -> bool:
        if worker := after.get(worker_id) or self._before.get(worker_id):
            return not worker.is_stale
        listed = [*self._before.values(), *after.values()]
        if not (old := [worker for worker in listed if worker.is_stale]):
            return True
        # Nobody is named, so each old worker must have been out of service throughout, and a new one in service.
        stayed_out = all(not each.is_working and self._before.get(each.id) == after.get(each.id) for each in old)
        # A worker with no container cannot have answered. A stopped one may have woken, unless another is named.
        if worker_id or all(each.state in ("throttled", "pulling") for each in old):
            return stayed_out
        return stayed_out and any(each.status in ("RUNNING", "IDLE") and not each.is_stale for each in listed)

    def let_old_workers_go(self, because: str) -> None:
        """Wait longer each time, or until none of them works: requests that keep coming would keep them warm."""
        until = self._api.clock.now() + self._rests.next_pause()
        self.patience.wait(because)
        while self._api.clock.now() < until and _has_old_at_work(self._workers()):
            self.patience.wait(because)

    def affinity(self) -> dict[str, str]:
        """Headers that ask a load balancer for a new worker, once an old one has been in the way."""
        new = [worker for worker in self._before.values() if not worker.is_stale] if self._rests.turns else []
        choices = [worker.id for worker in new if worker.is_working]
        choices += [f"strict-resume {worker.id}" for worker in new if worker.state == "stopped"]
        # It may be ready by now. If it is not, Runpod picks another.
        choices += [worker.id for worker in new if worker.state in ("starting", "pulling")]
        return {WORKER_HEADER: choices[0]} if choices and choices[0].isprintable() else {}

    @contextmanager
    def explaining_timeouts(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except CheckTimeoutError as error:
            new: list[Worker] = []
            with suppress(ApiError):
                new = [w for w in list_workers(self._api, self._endpoint_id, self.patience.left) if not w.is_stale]
            states = ", ".join(f"{count} {state}" for state, count in count_states(new).items())
            remedy = "If it only needs longer, as a large image or a wait for a GPU can, raise the check's `timeout`."
            if any(worker.state == "restarting" for worker in new):
                advice, remedy = "", "Its container keeps failing. Fix the image or its settings, and apply again."
            message = f"{error.message} (new workers: {states})" if states else error.message
            raise CheckTimeoutError(message, f"{advice} {remedy}".strip()) from None


class _SparingRelease(Release):
    """For a run with many checks. It counts no answer that `Release` would not, and asks again in place of listing.

    One listing names the old workers, and their answers need no other. A second one shows that another worker is new.
    """

    def __init__(self, api: Api, live: Live, check: Json, previous: Live, latest: _Listing) -> None:
        super().__init__(api, live, check, previous)
        self._check = check
        self._latest = latest
        self._has_listed = bool(latest)
        # With no worker kept warm, the one that will answer is listed only once a request has started it.
        self._lists_late = self._version is not None and not live.values.get("workers.min")
        self._started = api.clock.now()
        self._renew_at = self._started + self.patience.left / 2
        self._is_recent = False
        """The latest request was sent straight after a listing."""
        self._listed_first = False
        """There was a listing before the latest request was sent."""
        self._asks_at_once = self._was_unnamed = False
        self._old_was_good: bool | None = None

    def _workers(self) -> _Listing:
        listing = super()._workers()
        self._latest.clear()
        self._latest.update(listing)
        self._has_listed = True
        # A worker can move to the new release and keep its id, which only another listing shows.
        self._renew_at = self._api.clock.now() + self.patience.left / 2
        return listing

    def note_workers(self) -> None:
        is_due = self._api.clock.now() >= self._renew_at if self._has_listed else not self._lists_late
        self._start_from(self._workers() if is_due else dict(self._latest))
        self._listed_first = self._has_listed
        self._is_recent, self._asks_at_once = is_due or self._asks_at_once, False

    def note_unfinished(self, worker_id: str) -> None:
        if self._has_listed:
            # The job has outlasted the listing, so a worker that was new by then is the new release's.
            self._start_from(dict(self._latest))
        elif worker_id or self._api.clock.now() >= self._started + _WAKING_SECONDS:
            self._workers()

    def gave_answer(self, worker_id: str, *, is_good: bool) -> bool:
        self._was_unnamed = not worker_id
        if worker_id in self._old_ids:
            if self._old_was_good not in (None, is_good):
                self._renew_at = 0
            self._old_was_good = is_good
            return False
        if self._was_new(worker_id):
            return True
        if self._listed_first or (worker_id and self._has_listed and worker_id not in self._latest):
            return self._list_and_judge(worker_id)
        listing = self._latest if self._has_listed else self._workers()
        self._asks_at_once = not (listing[worker_id].is_stale if worker_id in listing else _has_old_at_work(listing))
        if self._asks_at_once:
            # This request only started a worker, so its time is not held against the release.
            self.patience = Patience(self._api, self._check)
        return False

    def _list_and_judge(self, worker_id: str) -> bool:
        if not worker_id and _has_old_at_work(self._before):
            return False
        after = self._workers()
        if self._is_recent or worker_id in after:
            return self._shows_new(worker_id, after)
        # An old worker could have come and gone since the listing before.
        self._asks_at_once = not _has_old_at_work(after)
        return False

    def let_old_workers_go(self, because: str) -> None:
        if self._asks_at_once:
            return
        rest = max(self._rests.next_pause(), _REST_IF_UNNAMED if self._was_unnamed else 0)
        # The old workers may go at any time during the rest, and a new one then needs time to start.
        until = self._api.clock.now() + min(rest, self.patience.left / 4)
        self.patience.wait(because)
        self._api.sleep(max(until - self._api.clock.now(), 0))
        if self._was_unnamed:
            self._renew_at = 0


def _has_old_at_work(listing: _Listing) -> bool:
    return any(worker.is_stale and worker.is_working for worker in listing.values())
