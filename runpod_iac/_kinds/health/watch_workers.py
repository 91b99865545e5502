"""Whether a release's workers crash or hang. Metrics count only finished jobs, so they show both as silence."""

from __future__ import annotations

from collections.abc import Sequence

from runpod_iac._api.metrics import QueueHealth, Tally
from runpod_iac._api.workers import Worker

_CRASH_SECONDS = 120
_UNTAKEN_SECONDS = 180
"""The queue's numbers lag by tens of seconds, and a worker is listed as running before it takes its first job."""
_TIMEOUT_MARGIN = 120
_QUIET_SECONDS = 60
"""A watch does not end while jobs are pending and none has finished for this long."""


class Crashes:
    """Follows the new workers that keep restarting. One may just be on a bad host, which Runpod replaces."""

    def __init__(self) -> None:
        self.since: float | None = None
        """Since when workers have crashed, while too few others have worked."""
        self.ids: set[str] = set()
        self._sound: set[str] = set()
        self._working: set[str] = set()
        self._is_restarting = self._is_replaced = False

    def note(self, new: Sequence[Worker], now: float, *, jobs_wait: bool) -> None:
        restarting = {worker.id for worker in new if worker.state == "restarting"}
        working = {worker.id for worker in new if worker.is_working}
        has_worked = {worker.id for worker in new if worker.state == "stopped" and worker.started_at}
        self.ids |= restarting
        # A worker in a restart loop is also listed as running at times, so one listing does not clear its name.
        self._sound = (self._sound | ((working | has_worked) - self.ids) | (working & self._working)) - restarting
        self._working, self._is_restarting = working, bool(restarting)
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
        self._without_end = 0.0
        self._untaken = 0.0
        self._without_success = 0.0
        self._failed_at_success = 0
        self._had_work = self._was_untaken = False

    def note(self, seconds: float, queue: QueueHealth, *, has_work: bool, ended: Tally, counted: Tally) -> None:
        """`ended` has the jobs that finished in these `seconds`, and `counted` all those of the new release."""
        is_untaken = has_work and not queue.running
        lasted = seconds if has_work and self._had_work else 0
        is_empty = not (queue.waiting or queue.running)
        self._without_end = 0 if ended.total or is_empty else self._without_end + lasted
        self._untaken = 0 if ended.total or is_empty or queue.running else self._untaken + lasted * self._was_untaken
        self._without_success = 0 if ended.done or is_empty else self._without_success + lasted
        if not self._without_success:
            self._failed_at_success = counted.failed
        self._had_work, self._was_untaken = has_work, is_untaken

    @property
    def is_suspect(self) -> bool:
        return self._without_success >= _QUIET_SECONDS

    def hang(self, longest_job: float, counted: Tally, *, jobs_wait: bool) -> tuple[str, float] | None:
        """What has not happened, and for how many seconds, if that is too long. `longest_job` is what one may take."""
        if self._untaken >= _UNTAKEN_SECONDS:
            return "been taken", self._untaken
        if jobs_wait and self._without_end >= longest_job + _TIMEOUT_MARGIN:
            return "finished", self._without_end
        # Runpod ends each job that hangs at its timeout. That gives a few failures, which alone would prove nothing.
        if self._without_success >= longest_job + _TIMEOUT_MARGIN and counted.failed - self._failed_at_success > 1:
            return "succeeded", self._without_success
        return None
