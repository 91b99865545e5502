"""The workers of a serverless endpoint, and what Runpod's listing really says of each."""

from __future__ import annotations

from msgspec import Struct

from runpod_iac._api.client import Api, Json, item_path

WORKER_HEADER = "X-Runpod-Worker-Id"
"""A load balancer names the worker that answered in this header. In a request it asks for a certain worker."""
STATES = ("running", "idle", "starting", "pulling", "restarting", "throttled", "stopped", "unknown")

_BY_STATUS = {"RUNNING": "running", "THROTTLED": "throttled", "UNHEALTHY": "restarting"}


class Worker(Struct, frozen=True):
    """One entry of the listing, which also has standby workers beyond `workers.max` that run no container."""

    id: str
    status: str
    """Runpod's own word, such as `IDLE`."""
    state: str
    """What its container is doing: one of `STATES`."""
    is_stale: bool
    """Runpod's word that it belongs to an earlier release. Use `is_old` wherever the endpoint's version is known."""
    started_at: str
    """When its container last started. Empty if it never has."""
    version: int | None = None
    """The endpoint's version that it runs, if Runpod says."""

    def is_old(self, version: int) -> bool:
        """Whether it is from before this version of the endpoint. `isStale` can lag behind an update."""
        return self.is_stale or 0 < (self.version or 0) < version

    @property
    def has_container(self) -> bool:
        """Whether the worker has a running container, or may have one."""
        return self.state not in ("stopped", "pulling", "throttled")

    @property
    def may_serve(self) -> bool:
        """Whether the worker takes requests, or soon will, with the settings and secrets that it read at its start.

        Use this to wait for old workers to go. A worker that keeps restarting does not count, because it takes no
        requests and reads its secrets again at each start.
        """
        return self.has_container and self.state != "restarting"

    @property
    def is_working(self) -> bool:
        """Whether the worker can answer a request right now."""
        return self.state in ("running", "idle")

    @property
    def may_have_answered(self) -> bool:
        """Whether the worker is working, or has stopped, perhaps just after it answered a request."""
        return self.is_working or self.state == "stopped"


def list_workers(api: Api, endpoint_id: str, timeout: float | None = None) -> list[Worker]:
    """An entry with no id is left out, and a field of the wrong type counts as unknown."""
    path = item_path("/v2/serverless", endpoint_id) + "/workers"
    # Runpod sends them all on one page, and only a single read can be given a deadline.
    page = api.get(path, timeout=timeout) if timeout else {}
    paging = page.get("pagination") or {}
    is_whole = isinstance(page.get("workers"), list) and isinstance(paging, dict) and not paging.get("nextCursor")
    listed = page["workers"] if is_whole else api.listing(path, "workers")
    return [_worker(raw) for raw in listed if isinstance(raw, dict) and isinstance(raw.get("id"), str) and raw["id"]]


def _worker(raw: Json) -> Worker:
    status = raw["status"] if isinstance(raw.get("status"), str) else ""
    # Runpod goes on calling a worker IDLE after its container has stopped. Only the null uptime shows that.
    is_up = raw.get("uptimeSeconds", 0) is not None
    states = {**_BY_STATUS, "IDLE": "idle" if is_up else "stopped", "INITIALIZING": "starting" if is_up else "pulling"}
    started_at = str(raw.get("startedAt") or "")
    version = raw["version"] if isinstance(raw.get("version"), int) else None
    return Worker(raw["id"], status, states.get(status, "unknown"), bool(raw.get("isStale")), started_at, version)
