"""The workers of a serverless endpoint, and what Runpod's listing really says of each."""

from __future__ import annotations

from typing import NamedTuple

from runpod_iac._api.client import Api, Json, item_path

_STATES = {"RUNNING": "running", "THROTTLED": "throttled", "UNHEALTHY": "restarting"}


class Worker(NamedTuple):
    """One entry of the listing. That also holds standby workers beyond `workers.max`, which run no container."""

    id: str
    status: str
    """Runpod's own word, such as `IDLE`."""
    state: str
    """One of running, idle, stopped, pulling, starting, restarting, throttled and unknown."""
    is_stale: bool
    """It belongs to an earlier release."""
    started_at: str

    @property
    def is_working(self) -> bool:
        return self.state in ("running", "idle")

    @property
    def has_container(self) -> bool:
        """Whether a container of it runs, or may."""
        return self.state not in ("stopped", "pulling", "throttled")


def list_workers(api: Api, endpoint_id: str) -> list[Worker]:
    """An entry with no id is left out, and a field of the wrong type counts as unknown."""
    listed = api.listing(item_path("/v2/serverless", endpoint_id) + "/workers", "workers")
    return [_worker(raw) for raw in listed if isinstance(raw, dict) and isinstance(raw.get("id"), str) and raw["id"]]


def _worker(raw: Json) -> Worker:
    status = raw["status"] if isinstance(raw.get("status"), str) else ""
    # Runpod goes on calling a worker IDLE after its container has stopped. Only the null uptime shows that.
    is_up = raw.get("uptimeSeconds", 0) is not None
    states = {**_STATES, "IDLE": "idle" if is_up else "stopped", "INITIALIZING": "starting" if is_up else "pulling"}
    return Worker(raw["id"], status, states.get(status, "unknown"), bool(raw.get("isStale")), str(raw.get("startedAt")))
