"""What Runpod's metrics, the queue and the list of workers have shown of a release so far."""

from __future__ import annotations

import math
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.metrics import MINUTE, READ_SECONDS, Metrics, Minute, QueueHealth, Tally, queue_health
from runpod_iac._api.workers import Worker, list_workers
from runpod_iac._kinds.health.fleet import new_version
from runpod_iac._kinds.health.watch_jobs import HANDFUL, next_minute, own_minutes
from runpod_iac._kinds.health.watch_workers import LAG, Crashes, OldWorkers, Stall
from runpod_iac._kinds.schema.capabilities import Watched
from runpod_iac._kinds.schema.kind import Live

METRICS_LAG = 45
"""Jobs have been seen in the metrics within 40 seconds."""
_HISTORY, _REREAD = 3600, 600
"""How far the first reading looks back, and each later one beyond the last."""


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


class Readings:
    """Sorts the jobs into those of the old release and of the new. All of its times are on Runpod's clock."""

    def __init__(self, api: Api, metrics: Metrics, subject: Subject, max_failed: float) -> None:
        self._api = api
        self._metrics = metrics
        self._subject = subject
        self._max_failed = max_failed
        self._version = new_version(subject.live, subject.previous)

        self.began = self._released = self.now = 0.0
        self.watched = 0.0
        self._minutes: list[Minute] = []
        self._first_minutes: list[Minute] = []
        """The minutes as they were at the first reading."""
        self._cut: Minute | None = None
        """The jobs that finished after the last old worker had gone, but in that same minute."""
        self.new: list[Worker] = []
        self.queue = QueueHealth(0, 0, Tally())
        self.queue_error: ApiError | None = None
        self._health_counts: Tally | None = None
        self.finished_in_queue = 0
        """The jobs that the queue has counted since the first whole minute that counts. Metrics should show them."""
        self.reported_at = self.finished_at = self.succeeded_at = self.failed_at = 0.0
        self.held_for = 0.0
        """For how many seconds a new worker has been busy at every reading."""
        self.old, self.crashes, self.stall = OldWorkers(), Crashes(), Stall()

    def read(self) -> None:
        api, live, run_began = self._api, self._subject.live, self._subject.run_began
        since = self.now - _REREAD if self.began else self._metrics.now() - (api.clock.now() - run_began) - _HISTORY
        latest = self._metrics.recent(live.id, self._metrics.now() - since)
        minutes = list({each.start: each for each in [*self._minutes, *latest]}.values())
        cut = self._read_cut(minutes)
        # The workers are listed after the numbers, so that an old worker that added to them is always seen.
        workers = list_workers(api, live.id, READ_SECONDS)
        now = self._metrics.now()
        if not self.began:
            self.began = self.now = now
            self._released = now - (api.clock.now() - run_began)
            self._minutes = self._first_minutes = minutes
        was_watching, seconds, self.now = self._is_watching, max(now - self.now, 0), now
        reported = Tally.of(self._since_began(minutes)).beyond(self.since_first_minute)
        self._minutes, self._cut, seen = minutes, cut, self._read_queue()
        ended = Tally(*map(max, reported, seen))
        self._note_workers(workers, seconds, ended)
        self._note_jobs(reported, seen)
        self.watched += seconds if was_watching and self._is_watching else 0
        self.stall.note(seconds, self.queue, self._with_work, ended, self.counted)

    def _read_cut(self, minutes: list[Minute]) -> Minute | None:
        """This costs a request or two, so it is read only if that minute has changed and can still matter."""
        if not (moment := self.old.gone_since):
            return None
        whole = next((each for each in minutes if each.start < moment < each.start + MINUTE), None)
        if not whole or (whole in self._minutes and (self._cut or self.watched > MINUTE + LAG)):
            return self._cut
        if whole.failed and not self._subject.previous:
            return whole
        if not whole.failed and Tally.of(each for each in minutes if each.start >= moment).total >= HANDFUL:
            return self._cut
        return next((each for each in self._metrics.after(self._subject.live.id, moment) if each.start < moment), None)

    def _read_queue(self) -> Tally:
        """Returns the jobs that the queue has seen finish since its last reading."""
        try:
            self.queue = queue_health(self._api, self._subject.kind.health_url(self._subject.live))
        except ApiError as error:
            self.queue, self.queue_error = QueueHealth(0, 0, Tally()), error
            return Tally()
        before, self._health_counts, self.queue_error = self._health_counts, self.queue.finished, None
        return self.queue.finished.beyond(before) if before else Tally()

    def _note_workers(self, workers: list[Worker], seconds: float, ended: Tally) -> None:
        old = [worker for worker in workers if worker.is_old(self._version)]
        self.new = [worker for worker in workers if worker not in old]
        self.old.note(old, self.new, self.now, seconds, ended)
        self.crashes.note(self.new, self.now, jobs_wait=self.queue.waiting > 0)
        is_held = self.queue.running and any(worker.state == "running" for worker in self.new)
        self.held_for = self.held_for + seconds if is_held else 0
        if not self.old.gone_since:
            self.watched, self._cut = 0, None

    def _note_jobs(self, reported: Tally, seen: Tally) -> None:
        """Note the jobs that the metrics and the queue have added since the last reading."""
        now, gone_since = self.now, self.old.gone_since or math.inf
        # The queue lags too, so at first it counts the old release's jobs and the checks.
        is_due = now >= max(self.counts_from, gone_since + LAG)
        self.finished_in_queue = self.finished_in_queue + seen.total if is_due else 0
        self.reported_at = now if reported.total else self.reported_at
        self.finished_at = now if reported.total or seen.total else self.finished_at
        self.failed_at = now if reported.failed or seen.failed else self.failed_at
        is_own = self.counted.done or now >= gone_since + METRICS_LAG
        self.succeeded_at = now if reported.done and is_own else self.succeeded_at

    # What the readings mean

    def _since_began(self, minutes: list[Minute]) -> list[Minute]:
        return [each for each in minutes if each.start > self.began - MINUTE]

    def reported_since(self, start: float) -> int:
        return Tally.of(each for each in self._minutes if each.start >= start).total

    @property
    def counts_from(self) -> float:
        return next_minute(self.old.gone_since) if self.old.gone_since else math.inf

    @property
    def new_release_minutes(self) -> list[Minute]:
        """The jobs that are surely the new release's."""
        if not (moment := self.old.gone_since):
            return []
        cut = self._cut
        if cut and cut.failed and moment == self.began:
            # The first listings can miss the old workers, which matters if the old release was failing.
            earlier = Tally.of(each for each in self._minutes if moment - 2 * MINUTE < each.start < moment)
            cut = None if earlier.beyond(Tally.of([cut])).failed_share > self._max_failed else cut
        return own_minutes(self._minutes, moment, self.began, cut)

    @property
    def counted(self) -> Tally:
        return Tally.of(self.new_release_minutes)

    @property
    def since_release(self) -> Tally:
        """The jobs that surely finished after the release, whichever workers ran them."""
        minutes = own_minutes(self._minutes, self.began, self.began) if self._subject.previous else self._minutes
        return Tally.of(minutes)

    @property
    def since_first_minute(self) -> Tally:
        """The jobs since the start of the minute in which the watch began, so also some of the old release."""
        return Tally.of(self._since_began(self._minutes))

    @property
    def busy_seconds(self) -> float:
        """The seconds that the jobs of `since_first_minute` ran together."""
        return sum(each.worked for each in self._since_began(self._minutes))

    @property
    def before(self) -> list[Minute]:
        """The jobs of the old release."""
        whole = [each for each in self._minutes if each.start + MINUTE <= self._released]
        return whole + [each for each in self._first_minutes if each.start + MINUTE > self._released]

    @property
    def is_starved(self) -> bool:
        """Whether a worker is needed, and nothing shows that the new release has one that is ready."""
        is_needed = self.queue.waiting or self._subject.live.values.get("workers.min")
        has_one = any(worker.is_working for worker in self.new) or self.now - self.succeeded_at < METRICS_LAG
        return bool(is_needed) and not has_one

    @property
    def _is_watching(self) -> bool:
        return bool(self.old.gone_since) and not self.is_starved

    @property
    def _with_work(self) -> list[Worker]:
        """The new workers that are ready and have a job to finish."""
        if self.queue.waiting:
            return [worker for worker in self.new if worker.is_working]
        return [worker for worker in self.new if worker.state == "running" and self.queue.running]
