"""Whether too many of a release's real jobs fail.

Runpod counts finished jobs by the minute, and names no release. So a job counts only if it surely finished after the
last old worker had gone. That holds however late the numbers come, and it leaves out the release's own checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from runpod_iac._api.metrics import MINUTE, Minute, Tally

HANDFUL = 10
"""Fewer jobs than this prove nothing."""
_PLENTY = 100
"""With this many jobs, the share that failed is taken as it is at the end of a watch."""
_UNSEEN = 5
"""This many failures can be due, and chance still spares a run of jobs once in 150 times."""
_MIN_TTL = 10
_SURE, _LIKELY = 3.1, 1.65
"""Standard deviations. Chance goes beyond the first once in 1,000 times, and beyond the second once in 20."""


def next_minute(moment: float) -> float:
    return math.ceil(moment / MINUTE) * MINUTE


def own_minutes(minutes: Sequence[Minute], alone_since: float, began: float, cut: Minute | None = None) -> list[Minute]:
    """The minutes whose failures are the new release's.

    `began` is when the watch did, which is after the release. `cut` is the rest of the minute of `alone_since`.
    """
    later = ([cut] if cut else []) + [each for each in minutes if each.start >= alone_since]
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


def usual_failed_share(before: Sequence[Minute]) -> float:
    """The largest share of failures that the old release's jobs leave likely. After only a few jobs, that is all."""
    latest = Tally.of_latest(before, HANDFUL)
    return max(_highest_share(Tally.of(before)), _highest_share(latest) if latest.failed else 0)


def _highest_share(jobs: Tally) -> float:
    return min((jobs.failed + _SURE * math.sqrt(jobs.failed) + _UNSEEN) / (jobs.total or 1), 1)
