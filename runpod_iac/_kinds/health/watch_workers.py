"""Whether old workers still serve, and whether new ones crash or hang. Metrics show none of this."""

from __future__ import annotations

import math
from collections.abc import Sequence

from runpod_iac._api.metrics import Minute, QueueHealth, Tally
from runpod_iac._api.workers import Worker
from runpod_iac._kinds.health.watch_jobs import HANDFUL

LAG = 60
"""The queue's numbers lag by tens of seconds."""
_CRASH_SECONDS, _SOUND_SECONDS = 120, 15
_MARGIN = 3
"""A job may always take this many times as long as any did before."""
_SLOWDOWN, _MIN_SLOW_SECONDS = 10, 180
"""However long the watch is, a job hangs if it takes this many times as long as any did before, and this long."""
_LONGEST_START = 600
_IDLE_SECONDS = 120


class OldWorkers:
    """Follows the workers of earlier releases. One that is listed as idle may take short jobs, or none for hours."""

    def __init__(self) -> None:
        self.gone_since: float | None = None
        """Since when none of them has been able to take a job."""
        self.idle_for = 0.0
        """For how many seconds some have been up, while nothing suggested that they take jobs."""
        self._new_at_work = 0
        """How many listings in that time have shown a new worker at work."""
        self._starts: dict[str, str] = {}

    def note(self, old: Sequence[Worker], new: Sequence[Worker], now: float, seconds: float, ended: Tally) -> None:
        """`ended` has the jobs that finished in the `seconds` since the last listing."""
        # A standby worker can wake, take a job and stop again between two listings.
        has_woken = any(self._starts.get(worker.id, worker.started_at) != worker.started_at for worker in old)
        self._starts = {worker.id: worker.started_at for worker in old}
        self.gone_since = None if has_woken or any(worker.may_serve for worker in old) else self.gone_since or now
        must_have_served = ended.total and not any(worker.is_working or worker.state == "stopped" for worker in new)
        is_busy = must_have_served or has_woken or any(worker.state == "running" for worker in old)
        if is_busy or self.gone_since:
            self.idle_for = self._new_at_work = 0
        else:
            self.idle_for += seconds
            self._new_at_work += any(worker.state == "running" for worker in new)

    def may_have_failed(self, jobs: Tally) -> bool:
        """Whether the failures may be theirs. If every job fails, then so do those that the new workers take."""
        return self.idle_for < _IDLE_SECONDS or (jobs.done > 0 and self._new_at_work < HANDFUL)


class Crashes:
    """Follows the new workers that keep restarting. One may just be on a bad host, which Runpod replaces."""

    def __init__(self) -> None:
        self.since: float | None = None
        """Since when workers have crashed, while too few others have worked."""
        self.ids: set[str] = set()
        self._sound: set[str] = set()
        self._working_since: dict[str, float] = {}
        self._is_restarting = self._is_replaced = False

    def note(self, new: Sequence[Worker], now: float, *, jobs_wait: bool) -> None:
        restarting = {worker.id for worker in new if worker.state == "restarting"}
        working = {worker.id for worker in new if worker.is_working}
        has_worked = {worker.id for worker in new if worker.state == "stopped" and worker.started_at}
        self.ids |= restarting
        # A worker in a restart loop is also listed as running at times, so it has recovered only once it stays up.
        self._working_since = {id: self._working_since.get(id, now) for id in working}
        lasting = {id for id, since in self._working_since.items() if now - since >= _SOUND_SECONDS}
        self._sound = (self._sound | ((working | has_worked) - self.ids) | lasting) - restarting
        self._is_restarting = bool(restarting)
        self._is_replaced = any(worker.state in ("starting", "pulling") and worker.id not in self.ids for worker in new)
        sound = self._sound & working if jobs_wait else self._sound
        suspects = {worker.id for worker in new} & self.ids - self._sound
        if restarting and len(restarting) > len(sound):
            self.since = self.since or now
        elif sound or not (suspects or jobs_wait):
            self.since = None

    def is_certain(self, now: float) -> bool:
        has_lasted = self.since is not None and now - self.since >= _CRASH_SECONDS
        return has_lasted and self._is_restarting and (len(self.ids) > 1 or not self._is_replaced)


class Stall:
    """Adds up the seconds in which new workers were ready and had work, since a job last finished.

    Time that is spent waiting for a GPU or a cold start is not counted, and does not start the count again either.
    """

    def __init__(self) -> None:
        self.without_success = 0.0
        self._without_end = self._waited = self._untaken = self._ignored = 0.0
        self._failed_at_success = 0
        self._last: QueueHealth | None = None
        """The queue at the last reading, if the new workers had work then."""

    def note(self, seconds: float, queue: QueueHealth, workers: Sequence[Worker], ended: Tally, counted: Tally) -> None:
        """`workers` are the new ones that have work. `ended` finished in these `seconds`, and `counted` in all."""
        last, self._last = self._last, queue if workers else None
        is_empty = not (queue.waiting or queue.running)
        if workers and last:
            self.without_success += seconds
            self._without_end += seconds
            self._waited += seconds if queue.waiting and last.waiting else 0
            self._untaken += 0 if last.running else seconds
            self._ignored += 0 if last.running else seconds
        if ended.total or is_empty:
            self._without_end = self._waited = 0
        if ended.total or is_empty or queue.running:
            self._untaken = 0
        if not (self._untaken and any(worker.state == "idle" for worker in workers)):
            self._ignored = 0
        if ended.done or is_empty:
            self.without_success, self._failed_at_success = 0, counted.failed

    def hang(self, time: float, history: Sequence[Minute], timeout: float, counted: Tally) -> tuple[str, float] | None:
        """What has not happened, and for how many seconds, if that is too long.

        Jobs may wait for the `time` of the watch, or longer if `history` shows that jobs or cold starts take long.
        """
        good = [each for each in history if each.done]
        usual = max((each.longest for each in good), default=0)
        start = min(max((each.longest_wait for each in good), default=0), _LONGEST_START)
        # A caller can allow a job more than `job_timeout` does.
        allowed = max(timeout, usual)
        slow = max(_SLOWDOWN * usual, _MIN_SLOW_SECONDS) if Tally.of(good).done >= HANDFUL else math.inf
        if self._untaken:
            # A worker may be listed as running while it still loads its model.
            is_too_long = self._ignored >= min(time, _MIN_SLOW_SECONDS) + LAG or self._untaken >= max(time, start) + LAG
            return ("been taken", self._untaken) if is_too_long else None
        is_late = self._without_end >= max(slow, time) + LAG
        if is_late or self._waited >= min(max(time, _MARGIN * usual), slow, allowed) + LAG:
            return "finished", self._without_end
        # Runpod ends each job that hangs at its timeout. That gives a few failures, which alone would prove nothing.
        if self.without_success >= allowed + LAG and counted.failed - self._failed_at_success > 1:
            return "succeeded", self.without_success
        return None
