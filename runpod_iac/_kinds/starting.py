"""The capability of kinds that take time to start, and that an apply waits for."""

from __future__ import annotations

from typing import NamedTuple

from runpod_iac._api.client import Api
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.values import Values


class Health(NamedTuple):
    """How a pod or a cluster is doing."""

    health: str
    """`running`, `starting`, `stopped`, `error` or `unknown`."""
    detail: str | None = None
    """`pulling`, `restarting` or `no-gpu`, where that is known."""


class Starts(Kind):
    """It takes time to start, and an apply waits until it has."""

    def not_ready(self, live: Live, values: Values) -> str | None:
        """What it is still doing, or None once it is ready. Raises RpctlError if it never will be."""
        raise NotImplementedError

    def has_stalled(self, live: Live) -> bool:
        """Whether it is doing nothing, so that a long wait is of no use."""
        return False

    def is_broken(self, live: Live) -> bool:
        """Whether one reading shows that it has failed."""
        raise NotImplementedError

    def health(self, api: Api, live: Live) -> Health:
        """`live` may come from a listing. This reads what else it needs, and does without what it cannot read."""
        if self.is_down(live):
            return Health("error" if self.is_broken(live) else "stopped")
        return Health("starting" if self.not_ready(live, live.values) else "running")

    def is_down(self, live: Live) -> bool:
        """Whether it has failed or is stopped. One reading cannot tell a failed pull from a stop."""
        return self.is_broken(live) or self.has_stalled(live)

    def remark(self, live: Live, desired: Values) -> str | None:
        """A note for the plan about an object that does not run, and that an apply would not start."""
        return None


def is_broken(kind: Kind, live: Live) -> bool:
    return isinstance(kind, Starts) and kind.is_broken(live)
