"""Whether too many of a release's real jobs fail.

Runpod counts finished jobs by the minute, and names no release. So a minute counts only if it began after the last old
worker had gone. That holds however late the numbers come, and it leaves out the jobs of the release's own checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from runpod_iac._api.metrics import MINUTE, Minute, Tally

HANDFUL = 10
"""Fewer jobs than this prove nothing."""
_PLENTY = 100
"""With this many jobs, the share that failed is taken as it is at the end of a watch."""
_MIN_TTL = 10
_SURE, _LIKELY = 3.1, 1.65
"""Standard deviations. Chance goes beyond the first once in 1,000 times, and beyond the second once in 20."""


def next_minute(moment: float) -> float:
    return math.ceil(moment / MINUTE) * MINUTE


def own_minutes(minutes: Sequence[Minute], alone_since: float, began: float) -> list[Minute]:
    """The minutes whose failures are the new release's. `began` is when the watch did, which is after the release."""
    later = [each for each in minutes if each.start >= next_minute(alone_since)]
    return [each for each in later if not (each.failed and _may_inherit(each, alone_since, began))]


def _may_inherit(minute: Minute, alone_since: float, began: float) -> bool:
    """Whether a job from before the release may have failed in this minute, although no new worker had it.

    An old worker can take a job with it, which then times out. A job of a backlog can expire in the queue.
    """
    if minute.longest >= MINUTE and minute.start - minute.longest < alone_since:
        return True
    return minute.shortest == 0 and minute.longest_wait >= _MIN_TTL and minute.start - minute.longest_wait < began


def too_many_fail(jobs: Tally, running: int, max_failed: float, *, is_final: bool) -> bool:
    """Whether the failures exceed the share by more than chance explains.

    Running jobs count as good, because bad input fails at once and good input can take long. The bar is higher before
    the end, since the question is then asked many times.
    """
    total = jobs.total + running
    excess = jobs.failed - total * max_failed
    if jobs.total < HANDFUL or excess <= 1e-9:
        return False
    deviation = math.sqrt(total * max_failed * (1 - max_failed))
    return (is_final and total >= _PLENTY) or excess - 0.5 > (_LIKELY if is_final else _SURE) * deviation


def usual_failed_share(before: Sequence[Minute]) -> float | None:
    """The share of jobs that the old release failed, at its worst. None if it had too few jobs to tell."""
    overall, latest = Tally.of(before), Tally.of_latest(before, HANDFUL)
    return max(overall.failed_share, latest.failed_share) if overall.total >= HANDFUL else None
