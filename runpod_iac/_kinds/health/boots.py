"""When an object's containers last started, which is when they read their secrets. Times are by Runpod's clock."""

from __future__ import annotations

from collections.abc import Sequence

from runpod_iac._api.client import Api, item_path
from runpod_iac._api.times import parse_time
from runpod_iac._api.workers import Worker
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.health.fleet import HasWorkers
from runpod_iac._kinds.schema.capabilities import HasLogs, UsesQuota, quota_taken
from runpod_iac._kinds.schema.kind import Kind, Live, dig


def is_on(kind: Kind, values: Values) -> bool:
    """Whether the object runs containers and is neither stopped nor paused."""
    if not (isinstance(kind, HasLogs) and values):
        return False
    return quota_taken(kind, values) > 0 if isinstance(kind, UsesQuota) else bool(values.get("running", True))


def boot_mark(kind: Kind, live: Live) -> str:
    """Return text that changes whenever the object's containers are replaced. Empty if Runpod gives none."""
    return str(live.raw.get("version" if isinstance(kind, HasWorkers) else "startedAt") or "")


def created_at(live: Live) -> float | None:
    return parse_time(live.raw.get("createdAt"))


def started_at(live: Live) -> float | None:
    return parse_time(live.raw.get("startedAt"))


def booted_at(api: Api, kind: Kind, live: Live) -> float | None:
    """Return the time of the latest start or release. For an endpoint this costs a request."""
    if not isinstance(kind, HasWorkers):
        return started_at(live) or created_at(live)
    releases = api.get(item_path(kind.collection, live.id) + "/releases").get("releases")
    times = [parse_time(dig(release, "createdAt")) for release in releases] if isinstance(releases, list) else []
    return max(filter(None, times), default=created_at(live))


def all_started_after(workers: Sequence[Worker], time: float) -> bool:
    return all((parse_time(worker.started_at) or 0) > time for worker in workers)
