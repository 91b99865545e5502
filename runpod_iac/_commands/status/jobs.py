"""The recent jobs of a queue endpoint."""

from __future__ import annotations

from typing import NamedTuple

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.metrics import Metrics, QueueHealth, Tally, queue_health
from runpod_iac._kinds.schema.capabilities import Watched
from runpod_iac._kinds.schema.kind import Live

RECENT_MINUTES = 15
_LATEST = 10
"""Health follows about this many of the latest jobs, so that it shows a fault, and its fix, within a minute or two."""
_MIN_FAILED = 3


class RecentJobs(NamedTuple):
    """A part that could not be read is None."""

    finished: Tally | None
    latest: Tally
    queue: QueueHealth | None
    problem: str

    @property
    def mostly_fail(self) -> bool:
        return self.latest.failed >= _MIN_FAILED and self.latest.failed > self.latest.done

    @property
    def counts(self) -> dict[str, int | None]:
        finished, queue = self.finished, self.queue
        return {
            "done": finished.done if finished else None,
            "failed": finished.failed if finished else None,
            "waiting": queue.waiting if queue else None,
            "running": queue.running if queue else None,
        }

    @property
    def note(self) -> str:
        return (
            f"{self.latest.failed} of its last {self.latest.total} jobs failed." if self.mostly_fail else self.problem
        )


def read_jobs(api: Api, metrics: Metrics, kind: Watched, live: Live) -> RecentJobs:
    queue, problem = None, ""
    try:
        queue = queue_health(api, kind.health_url(live))
    except ApiError as error:
        problem = f"Couldn't count its waiting jobs: {error.message}"
    try:
        minutes = metrics.recent(live.id, RECENT_MINUTES * 60)
    except ApiError as error:
        return RecentJobs(None, Tally(), queue, f"Couldn't count its recent jobs: {error.message}")
    return RecentJobs(Tally.of(minutes), Tally.of_latest(minutes, _LATEST), queue, problem)
