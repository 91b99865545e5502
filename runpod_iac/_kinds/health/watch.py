"""Judging a queue endpoint's release by its real jobs.

The time of a watch runs while the new release serves alone. It stands still while old workers may take jobs, and while
jobs wait for a first worker. A watch also goes on while a hang or a crash is suspected. `--wait-timeout` limits all
such extra time.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.metrics import MINUTE, READ_SECONDS, Metrics, Minute, QueueHealth, Tally, queue_health
from runpod_iac._api.workers import Worker, list_workers
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import show_duration
from runpod_iac._kinds.field_types.watch import show_share
from runpod_iac._kinds.health.fleet import count_states, new_version
from runpod_iac._kinds.health.watch_jobs import HANDFUL, next_minute, own_minutes, too_many_fail, usual_failed_share
from runpod_iac._kinds.health.watch_workers import Crashes, Stall
from runpod_iac._kinds.schema.capabilities import Watched
from runpod_iac._kinds.schema.kind import Live

_LAG, _LONGEST_LAG = 60, 300
"""Jobs have been seen in the metrics within 40 seconds. They get longer if the queue shows that some are missing."""
_HISTORY = 3600
_REFUSED_SECONDS, _OUTAGE_SECONDS = 60, 180
"""How long a refusal is asked again, and how long an outage may last beyond the end of the watch."""
_LINGERING_SECONDS = 600
_SLOWDOWN, _MIN_SLOW_SECONDS = 10, 600
"""Whatever `job_timeout` allows, a job hangs if it takes this many times as long as any did before, and this long."""


class Subject(NamedTuple):
    """The release to watch."""

    address: Address
    kind: Watched
    live: Live
    previous: Live | None
    """The endpoint before this run, or None if the run created it."""
    run_began: float
    """When the run began, by this machine's clock. Jobs that finished earlier were those of the old release."""
    has_new_secret: bool
    """The old workers hold a value that may have been revoked, so their earlier jobs say nothing about them now."""


class ReleaseWatch:
    """Follows one release over many readings. All of its times are on Runpod's clock."""

    def __init__(self, api: Api, metrics: Metrics, subject: Subject, rule: Json) -> None:
        self._api = api
        self._metrics = metrics
        self._subject = subject
        self._time, self._max_failed = rule["time"], rule["max_failed"]
        self._version = new_version(subject.live, subject.previous)
        self._made_at = api.clock.now()
        self._blind_since: float | None = None

        self._began = self._released = self._now = 0.0
        self._alone_since = math.inf
        """Since when no old worker has been able to take a job."""
        self._watched = 0.0
        self._minutes: list[Minute] = []
        self._new: list[Worker] = []
        self._old_starts: dict[str, str] = {}
        self._queue = QueueHealth(0, 0, Tally())
        self._queue_error: ApiError | None = None
        self._health_counts: Tally | None = None
        self._seen_finishing = 0
        """The jobs that the queue has counted since the first minute that counts. The metrics should show them too."""
        self._reported_at = 0.0
        self._crashes, self._stall = Crashes(), Stall()

    @property
    def activity(self) -> str:
        if self._blind_since is not None:
            return "its numbers cannot be read"
        if self._alone_since == math.inf:
            return "old workers still serve"
        if self._is_starved:
            return "jobs wait for a new worker"
        left, jobs = math.ceil((self._time + _LAG - self._watched) / MINUTE), self._counted
        return f"{jobs.done} done, {jobs.failed} failed, " + (f"{left}m left" if left > 0 else "not decided yet")

    def look(self) -> list[str] | None:
        """Take one reading. Returns the notes on a release that has passed, and raises RpctlError if it has failed."""
        try:
            self._read()
        except ApiError as error:
            self._bear(error)
            return None
        is_overdue = self._now - self._began >= self._time + _LAG + 2 * MINUTE + self._api.wait_timeout
        is_final = is_overdue or self._has_settled()
        if is_final and (unread := self._unread()):
            self._bear(unread)
            return None
        self._blind_since = None
        self._judge_jobs(is_final=is_final)
        self._judge_workers(is_overdue=is_overdue)
        return self._notes() if is_final else None

    # Reading

    def _read(self) -> None:
        api, live = self._api, self._subject.live
        minutes = self._metrics.recent(live.id, api.clock.now() - self._subject.run_began + _HISTORY)
        # The workers are listed after the numbers, so that an old worker that added to them is always seen.
        workers = list_workers(api, live.id, READ_SECONDS)
        now = self._metrics.now()
        if not self._began:
            self._began = self._now = now
            self._released = now - (api.clock.now() - self._subject.run_began)
        seconds, self._now = max(now - self._now, 0), now
        was_watching = self._is_watching
        self._note_workers(workers)
        reported = _rise(Tally.of(self._since_began(self._minutes)), Tally.of(self._since_began(minutes)))
        self._minutes, seen = minutes, self._read_queue()
        self._seen_finishing = self._seen_finishing + seen.total if now >= self._counts_from else 0
        self._reported_at = now if reported.total else self._reported_at
        self._watched += seconds if was_watching and self._is_watching else 0
        self._crashes.note(self._new, now, jobs_wait=self._queue.waiting > 0)
        ended = Tally(*map(max, reported, seen))
        self._stall.note(seconds, self._queue, has_work=self._has_work, ended=ended, counted=self._counted)

    def _note_workers(self, workers: list[Worker]) -> None:
        old = [worker for worker in workers if worker.is_old(self._version)]
        self._new = [worker for worker in workers if worker not in old]
        # An old standby worker can wake, take a job and stop again between two listings.
        has_woken = any(self._old_starts.get(worker.id, worker.started_at) != worker.started_at for worker in old)
        self._old_starts = {worker.id: worker.started_at for worker in old}
        if has_woken or any(worker.may_serve for worker in old):
            self._alone_since, self._watched = math.inf, 0
        else:
            self._alone_since = min(self._alone_since, self._now)

    def _read_queue(self) -> Tally:
        """Returns the jobs that the queue has seen finish since its last reading."""
        try:
            self._queue = queue_health(self._api, self._subject.kind.health_url(self._subject.live))
        except ApiError as error:
            self._queue, self._queue_error = QueueHealth(0, 0, Tally()), error
            return Tally()
        before, self._health_counts, self._queue_error = self._health_counts, self._queue.finished, None
        return _rise(before, self._queue.finished) if before else Tally()

    def _unread(self) -> ApiError | None:
        """What is missing for a verdict. The queue is needed only to explain silence."""
        # The queue lags too, so it may have counted jobs of the minutes before.
        missing = self._seen_finishing - self._reported_since(self._counts_from - 2 * MINUTE)
        if missing >= HANDFUL and self._now - self._reported_at >= 2 * _LAG:
            return UnclearError(f"{missing} jobs have finished that Runpod's metrics do not show")
        is_lively = any(each.done and each.start >= self._now - _LAG - 2 * MINUTE for each in self._own)
        return None if is_lively else self._queue_error

    def _bear(self, error: ApiError) -> None:
        """Metrics are kept, so an outage loses nothing unless it lasts beyond the end of the watch."""
        now = self._api.clock.now()
        self._blind_since = self._blind_since or now
        if isinstance(error, UnclearError) or error.status in (None, 429):
            give_up_at = max(self._blind_since, self._made_at + self._time) + _OUTAGE_SECONDS
        else:
            give_up_at = self._blind_since + _REFUSED_SECONDS
        if now >= give_up_at:
            remedy = f"{error.remedy} To release without checks and without the watch, pass --skip-checks."
            message = f"its numbers could not be read, so nothing shows that it works: {error.message}"
            raise RpctlError(message, remedy.strip())

    # What the readings mean

    def _since_began(self, minutes: list[Minute]) -> list[Minute]:
        return [each for each in minutes if each.start > self._began - MINUTE]

    def _reported_since(self, start: float) -> int:
        return Tally.of(each for each in self._minutes if each.start >= start).total

    @property
    def _counts_from(self) -> float:
        return self._alone_since if self._alone_since == math.inf else next_minute(self._alone_since)

    @property
    def _own(self) -> list[Minute]:
        return [] if self._alone_since == math.inf else own_minutes(self._minutes, self._alone_since, self._began)

    @property
    def _counted(self) -> Tally:
        return Tally.of(self._own)

    @property
    def _before(self) -> list[Minute]:
        return [each for each in self._minutes if each.start + MINUTE <= self._released]

    @property
    def _is_starved(self) -> bool:
        """Whether a worker is needed, and the new release has none that is ready."""
        is_needed = self._queue.waiting or self._subject.live.values.get("workers.min")
        return bool(is_needed) and not any(worker.is_working for worker in self._new)

    @property
    def _is_watching(self) -> bool:
        return self._alone_since < math.inf and not self._is_starved

    @property
    def _has_work(self) -> bool:
        """Whether a new worker is ready and has a job to finish. A running job may be an old worker's."""
        if self._queue.waiting:
            return any(worker.is_working for worker in self._new)
        is_busy = any(worker.state == "running" for worker in self._new)
        return is_busy and self._queue.running > 0 and self._alone_since < math.inf

    def _has_settled(self) -> bool:
        is_pending = self._queue.waiting or self._queue.running
        if self._crashes.since or self._is_starved or self._stall.is_suspect or (is_pending and not self._counted.done):
            return False
        if self._alone_since == math.inf:
            # An idle worker can stay for a long time, and with no jobs there is nothing to tell apart.
            is_silent = not any(each.start >= self._began + MINUTE for each in self._minutes)
            return is_silent and self._now - self._began >= max(self._time, 2 * MINUTE) + _LAG
        are_late = self._reported_since(self._counts_from) < min(self._seen_finishing, HANDFUL)
        lag = _LONGEST_LAG if are_late else _LAG
        return self._watched >= self._time + _LAG and self._now >= self._counts_from + min(self._time, MINUTE) + lag

    # The verdict

    def _judge_jobs(self, *, is_final: bool) -> None:
        jobs, running = self._counted, self._queue.running
        if not too_many_fail(jobs, running, self._max_failed, is_final=is_final):
            # Failures in shared minutes are a last resort, since the old release may have just begun to fail too.
            is_due = is_final or self._now - self._began >= max(self._time, _LINGERING_SECONDS)
            jobs, usual = self._shared(), self._usual_failed_share()
            if not is_due or self._counted.total >= HANDFUL or usual is None:
                return
            if not too_many_fail(jobs, running, max(usual, self._max_failed), is_final=False):
                return
        raise RpctlError(
            f"{jobs.failed} of {jobs.total} jobs failed ({show_share(jobs.failed_share)}), "
            f"and `max_failed` allows {show_share(self._max_failed)}",
            "Fix the release and apply again. If callers' own mistakes fail that many jobs, raise `max_failed`.",
        )

    def _shared(self) -> Tally:
        """The jobs since the release, whichever workers ran them."""
        minutes = own_minutes(self._minutes, self._began, self._began) if self._subject.previous else self._minutes
        return Tally.of(minutes)

    def _usual_failed_share(self) -> float | None:
        if not self._subject.previous:
            return 0
        return None if self._subject.has_new_secret else usual_failed_share(self._before)

    def _judge_workers(self, *, is_overdue: bool) -> None:
        if self._crashes.is_certain(self._now) or (is_overdue and self._crashes.since):
            remedy = "Fix the image or its settings, and apply again."
            raise RpctlError(f"its new workers keep restarting ({self._states})", remedy)
        if hang := self._stall.hang(self._longest_job, self._counted, jobs_wait=self._queue.waiting > 0):
            raise RpctlError(
                f"it hangs: no job has {hang[0]} in {_minutes(hang[1])}, with "
                f"{self._queue.waiting} waiting and {self._queue.running} running (new workers: {self._states})",
                "Fix the release and apply again.",
            )
        if is_overdue and self._is_starved and not self._counted.done:
            raise RpctlError(
                f"no new worker was ready after {_minutes(self._now - self._began)} (new workers: {self._states})",
                "If it only needs longer, as a large image or a wait for a GPU can, raise --wait-timeout.",
            )

    @property
    def _states(self) -> str:
        return ", ".join(f"{count} {state}" for state, count in count_states(self._new).items()) or "none"

    @property
    def _longest_job(self) -> float:
        """How long a job may run before it is taken to hang. A caller can allow more than `job_timeout` does."""
        usual = max((each.longest for each in [*self._before, *self._own] if each.done), default=0)
        allowed = max(self._subject.live.values.get("job_timeout") or math.inf, usual)
        is_known = usual and Tally.of(self._before).done >= HANDFUL
        return min(allowed, max(_SLOWDOWN * usual, _MIN_SLOW_SECONDS, self._time)) if is_known else allowed

    def _notes(self) -> list[str]:
        jobs, notes, queue = self._counted, [], self._queue
        shared = Tally.of(self._since_began(self._minutes))
        is_shared = shared.total - jobs.total >= HANDFUL
        if jobs.total >= HANDFUL:
            notes.append(f"{jobs.failed} of {jobs.total} jobs failed during the watch.")
        elif jobs.total:
            notes.append(f"Only {jobs.total} of its jobs finished, and {jobs.failed} failed. That is too few to judge.")
        elif queue.waiting or queue.running:
            notes.append("None of its jobs has finished yet, so the watch proves nothing.")
        elif not (shared.failed or is_shared):
            notes.append(f"It had no traffic in {show_duration(self._time)}, so the watch proves nothing.")
        if jobs.total < HANDFUL and (shared.failed > jobs.failed or is_shared):
            counts = f"{shared.failed - jobs.failed} of {shared.total - jobs.total} jobs failed around the release"
            notes.append(f"{counts}. They prove nothing, because Runpod does not say which release ran them.")
        if self._stall.is_suspect:
            status = advice.quoted("status", self._subject.address)
            notes.append(f"Its jobs take long, which may be a hang. See whether they finish with {status}.")
        if self._crashes.ids:
            notes.append(f"{len(self._crashes.ids)} of its new workers kept restarting, and others worked.")
        return notes


def _rise(before: Tally, now: Tally) -> Tally:
    return Tally(max(now.done - before.done, 0), max(now.failed - before.failed, 0))


def _minutes(seconds: float) -> str:
    return show_duration(max(round(seconds / MINUTE), 1) * MINUTE)
