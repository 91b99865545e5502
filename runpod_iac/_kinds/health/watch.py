"""Judging a queue endpoint's release by its real jobs.

The time of a watch runs while the new release serves alone. It stands still while old workers may take jobs, and while
jobs wait for a first worker. A watch also goes on while a hang or a crash is suspected. `--wait-timeout` limits all
such extra time.
"""

from __future__ import annotations

import math

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.metrics import MINUTE, Metrics, Tally
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.watch import show_share
from runpod_iac._kinds.health.fleet import count_states
from runpod_iac._kinds.health.watch_jobs import HANDFUL, too_many_fail, usual_failed_share
from runpod_iac._kinds.health.watch_readings import METRICS_LAG, Readings, Subject
from runpod_iac._kinds.health.watch_workers import LAG
from runpod_iac._wording import show_duration

_LONGEST_LAG = 300
"""The metrics get this long if the queue shows that some jobs are missing from them."""
_REFUSED_SECONDS, _OUTAGE_SECONDS = 20, 180
"""How long a refusal is asked again, and the longest that an outage may last beyond the end of the watch."""
_LINGERING_SECONDS = 90
"""Old workers get this long to go, before jobs that they may have run are looked at."""
_DOUBT_SECONDS = 180
"""How much longer a watch lasts while failures come in that are too few to judge, or may be the old release's."""


class ReleaseWatch:
    """Follows one release until there is a verdict."""

    def __init__(self, api: Api, metrics: Metrics, subject: Subject, rule: Json) -> None:
        self._api = api
        self._metrics = metrics
        self._subject = subject
        self._time: float = rule["time"]
        self._max_failed: float = rule["max_failed"]
        self._seen = Readings(api, metrics, subject, self._max_failed)
        self._made_at = api.clock.now()
        self._unreadable_since: float | None = None

    @property
    def activity(self) -> str:
        seen = self._seen
        if self._unreadable_since is not None:
            return "its numbers cannot be read"
        if not seen.old.gone_since:
            return "old workers are still up"
        if seen.is_starved:
            return "jobs wait for a new worker"
        left, jobs = math.ceil((self._time - seen.watched) / MINUTE), seen.counted
        state = f"{left}m left" if left > 0 else "waiting for Runpod's latest numbers"
        return f"{jobs.done} done, {jobs.failed} failed, {state}"

    def look(self) -> list[str] | None:
        """Take one reading. Returns the notes on a release that has passed, and raises RpctlError if it has failed."""
        try:
            self._seen.read()
            is_overdue = self._seen.now - self._seen.began >= self._time + LAG + 2 * MINUTE + self._api.wait_timeout
            is_final = is_overdue or self._has_settled()
            if is_final:
                self._require_all_numbers()
        except ApiError as error:
            self._tolerate_read_error(error)
            return None
        self._unreadable_since = None
        self._judge_jobs(is_final=is_final)
        self._judge_workers(is_overdue=is_overdue)
        return self._notes() if is_final else None

    def _require_all_numbers(self) -> None:
        """Raise if something is missing for a verdict. The queue is needed only to explain silence."""
        seen = self._seen
        # The queue lags too, so it may have counted jobs of the minutes before.
        missing = seen.finished_in_queue - seen.reported_since(seen.counts_from - 2 * MINUTE)
        if missing >= HANDFUL and seen.now - seen.reported_at >= 2 * LAG:
            raise UnclearError(f"{missing} jobs have finished that Runpod's metrics do not show")
        if seen.queue_error and seen.now - seen.succeeded_at > 2 * LAG:
            raise seen.queue_error

    def _tolerate_read_error(self, error: ApiError) -> None:
        """Metrics are kept, so an outage loses nothing unless it lasts beyond the end of the watch."""
        now = self._api.clock.now()
        self._unreadable_since = self._unreadable_since or now
        if isinstance(error, UnclearError) or error.status in (None, 429):
            give_up_at = max(self._unreadable_since, self._made_at + self._time) + min(
                self._time + LAG, _OUTAGE_SECONDS
            )
        else:
            give_up_at = self._unreadable_since + _REFUSED_SECONDS
        if now >= give_up_at:
            remedy = f"{error.remedy} To release without checks and without the watch, pass --skip-checks."
            message = f"its numbers could not be read, so nothing shows that it works: {error.message}"
            raise RpctlError(message, remedy.strip())

    # When to stop

    def _has_settled(self) -> bool:
        seen = self._seen
        queue, stalled = seen.queue, seen.stall.without_success
        if seen.crashes.since or stalled >= LAG or (stalled and queue.waiting):
            return False
        if not seen.old.gone_since:
            return self._has_settled_beside_old_workers()
        overtime, jobs = seen.watched - self._time, seen.counted
        if overtime < 0 or seen.is_starved or (overtime < _DOUBT_SECONDS and self._is_in_doubt(jobs)):
            return False
        if jobs.done or (seen.succeeded_at > max(seen.old.gone_since, seen.failed_at) and not queue.waiting):
            return overtime >= METRICS_LAG or self._is_known_to_have_passed(overtime)
        if seen.reported_since(seen.counts_from) < min(seen.finished_in_queue, HANDFUL):
            return overtime >= _LONGEST_LAG
        return not (queue.waiting or queue.running) and overtime >= (LAG if seen.finished_at else METRICS_LAG)

    def _is_in_doubt(self, jobs: Tally) -> bool:
        """Whether failures still come in, while too few of the release's `jobs` have finished to judge it."""
        return jobs.total < HANDFUL and self._seen.now - self._seen.failed_at < LAG

    def _is_known_to_have_passed(self, overtime: float) -> bool:
        """Whether the release has done well, and the metrics already show a job from after the end of the watch."""
        jobs = self._seen.counted
        if jobs.total < HANDFUL or jobs.failed_share > self._max_failed:
            return False
        return bool(self._metrics.after(self._subject.live.id, self._seen.now - overtime))

    def _has_settled_beside_old_workers(self) -> bool:
        """An idle old worker can stay for hours. The watch ends beside it, unless it may be hiding a fault."""
        seen = self._seen
        queue, jobs, around = seen.queue, seen.since_release, seen.since_first_minute
        is_pending = queue.waiting or queue.running
        if seen.finished_at < seen.began + METRICS_LAG and not (is_pending or around.failed or around.total >= HANDFUL):
            return seen.now - seen.began >= self._time + LAG
        if seen.old.idle_for < max(self._time + METRICS_LAG, _LINGERING_SECONDS) or self._is_in_doubt(jobs):
            return False
        # If a new worker is always busy and the finished jobs took little time, then old workers ran them.
        may_hang = seen.held_for - LAG > 4 * seen.busy_seconds
        is_unproven = is_pending and not jobs.done
        return not (may_hang or is_unproven or too_many_fail(jobs, queue.running, self._max_failed, is_final=True))

    # The verdict

    def _judge_jobs(self, *, is_final: bool) -> None:
        seen = self._seen
        jobs = seen.counted
        if not too_many_fail(jobs, seen.queue.running, self._max_failed, is_final=is_final):
            # Jobs that old workers may have run are a last resort.
            is_due = is_final or (not seen.old.gone_since and seen.now - seen.began >= _LINGERING_SECONDS)
            if not is_due or jobs.total >= HANDFUL or self._old_release_explains(jobs := seen.since_release):
                return
        raise RpctlError(
            f"{jobs.failed} of {jobs.total} jobs failed ({show_share(jobs.failed_share)}), "
            f"and `max_failed` allows {show_share(self._max_failed)}",
            "Fix the release and apply again. If callers' own mistakes fail that many jobs, raise `max_failed`.",
        )

    def _old_release_explains(self, jobs: Tally) -> bool:
        usual = 0.0
        if self._subject.previous and self._seen.old.may_have_failed(jobs):
            usual = 1.0 if self._subject.has_new_secret else usual_failed_share(self._seen.before)
        return not too_many_fail(jobs, self._seen.queue.running, max(usual, self._max_failed), is_final=False)

    def _judge_workers(self, *, is_overdue: bool) -> None:
        seen = self._seen
        if seen.crashes.is_certain(seen.now) or (is_overdue and seen.crashes.since):
            remedy = "Fix the image or its settings, and apply again."
            raise RpctlError(f"its new workers keep restarting ({self._states})", remedy)
        timeout = self._subject.live.values.get("job_timeout") or math.inf
        if hang := seen.stall.hang(self._time, [*seen.before, *seen.new_release_minutes], timeout, seen.counted):
            # If a hang was found before the watch ended, a longer watch would not help.
            way_out = "apply it once without `watch`" if hang[1] < self._time else "make `watch` longer"
            raise RpctlError(
                f"it hangs: no job has {hang[0]} in {_minutes(hang[1])}, with "
                f"{seen.queue.waiting} waiting and {seen.queue.running} running (new workers: {self._states})",
                f"Fix the release and apply again. If a job or a worker's start takes that long, {way_out}.",
            )
        if is_overdue and seen.is_starved and not seen.counted.done:
            raise RpctlError(
                f"no new worker was ready after {_minutes(seen.now - seen.began)} (new workers: {self._states})",
                "If it only needs longer, as a large image or a wait for a GPU can, raise --wait-timeout.",
            )

    @property
    def _states(self) -> str:
        return ", ".join(f"{count} {state}" for state, count in count_states(self._seen.new).items()) or "none"

    def _notes(self) -> list[str]:
        seen = self._seen
        jobs, notes, queue = seen.counted, [], seen.queue
        around = seen.since_first_minute.beyond(jobs)
        is_shared = around.failed or around.total >= HANDFUL
        if jobs.total >= HANDFUL:
            notes.append(f"{jobs.failed} of {jobs.total} jobs failed during the watch.")
        elif jobs.total:
            notes.append(f"Only {jobs.total} of its jobs finished, and {jobs.failed} failed. That is too few to judge.")
        elif not is_shared and (queue.waiting or queue.running):
            notes.append("None of its jobs has finished yet, so the watch proves nothing.")
        elif not is_shared:
            notes.append(f"It had no traffic in {show_duration(self._time)}, so the watch proves nothing.")
        if jobs.total < HANDFUL and is_shared:
            counts = f"{around.failed} of {around.total} jobs failed around the release"
            notes.append(f"{counts}. The old release may have run them, so they prove nothing.")
        if seen.stall.without_success >= LAG:
            status = advice.quoted("status", self._subject.address)
            notes.append(f"Its jobs take long, which may be a hang. See whether they finish with {status}.")
        if seen.crashes.ids:
            notes.append(f"{len(seen.crashes.ids)} of its new workers kept restarting, and others worked.")
        return notes


def _minutes(seconds: float) -> str:
    return show_duration(max(round(seconds / MINUTE), 1) * MINUTE)
