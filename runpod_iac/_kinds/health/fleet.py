"""The health of an endpoint's workers as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.workers import STATES, Worker, list_workers
from runpod_iac._kinds.health.starting import Health
from runpod_iac._kinds.schema.capabilities import UsesQuota
from runpod_iac._kinds.schema.kind import Live

_STATUSES = ("running", "idle", "initializing", "throttled", "unhealthy")


def count_states(workers: Iterable[Worker]) -> dict[str, int]:
    counts = Counter(worker.state for worker in workers)
    return {state: counts[state] for state in STATES if counts[state]}


def version_of(live: Live) -> int:
    """The number of an endpoint's release, or 0 if Runpod gives none."""
    with suppress(TypeError, ValueError, OverflowError):
        return int(live.raw.get("version") or 0)
    return 0


def new_version(live: Live, previous: Live | None) -> int:
    """The version that tells a release's workers from the older ones, or 0 if there is none.

    A version that has not risen may still be the old release's. Runpod also leaves a legacy endpoint at 1.
    """
    before = version_of(previous) if previous else 0
    return version_of(live) if 0 < before < version_of(live) else 0


class Fleet(Struct, frozen=True):
    """The workers of an endpoint, and its limits on their number."""

    minimum: int
    maximum: int
    workers: list[Worker] | None
    """None if the workers could not be listed."""
    problem: str = ""
    """Why the workers could not be listed."""
    version: int = 0

    @property
    def health(self) -> Health:
        """The endpoint's health. Both `status` and `restart` use this, so that they agree."""
        if not self.maximum or self.workers is None:
            return Health("unknown" if self.maximum else "paused")
        states = {worker.state for worker in self.workers}
        if any(worker.is_working for worker in self.workers):
            return Health("degraded", "restarting") if "restarting" in states else Health("ready")
        if "restarting" in states:
            return Health("unhealthy", "restarting")
        if "stopped" in states:
            # Standby workers of an old release can wait to start for a long time, and no request depends on them.
            states = {"stopped"} | {worker.state for worker in self.workers if not worker.is_old(self.version)}
        if states & {"starting", "pulling"}:
            return Health("starting", None if "starting" in states else "pulling")
        if "throttled" in states and (self.minimum or "stopped" not in states):
            return Health("throttled")
        return Health("idle", "stopped") if "stopped" in states else Health("unknown" if states else "idle")

    @property
    def counts(self) -> dict[str, int]:
        """The limits, and the number of workers with each of Runpod's statuses."""
        bounds = {"min": self.minimum, "max": self.maximum}
        listed = Counter(worker.status.lower() for worker in self.workers or [])
        return bounds if self.workers is None else bounds | {status: listed[status] for status in _STATUSES}

    @property
    def states(self) -> dict[str, int] | None:
        return None if self.workers is None else count_states(self.workers)

    @property
    def rollout(self) -> dict[str, int] | None:
        if self.workers is None:
            return None
        return {
            "on_latest": sum(not worker.is_old(self.version) for worker in self.workers),
            "total": len(self.workers),
        }

    @property
    def busy_share(self) -> float:
        """The running workers as a share of `workers.max`. The highest cost estimate assumes `workers.max` workers."""
        return self.counts.get("running", 0) / (self.maximum or 1)


class HasWorkers(UsesQuota):
    """A kind whose workers Runpod starts and stops as requests come and go."""

    def fleet(self, api: Api, live: Live) -> Fleet:
        minimum, maximum = live.values["workers.min"], live.values["workers.max"]
        try:
            return Fleet(minimum, maximum, list_workers(api, live.id), version=version_of(live))
        except ApiError as error:
            return Fleet(minimum, maximum, None, f"Couldn't list workers: {error.message}")
