"""The capability of kinds that take time to start, and that an apply waits for."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from runpod_iac._api.client import Api
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Kind, Live


class Health(NamedTuple):
    """How a pod or a cluster is doing."""

    health: str
    """`running`, `starting`, `stopped`, `error` or `unknown`."""
    detail: str | None = None
    """`pulling`, `restarting` or `no-gpu`, where that is known."""


class Turns(Protocol):
    """One wait's share of the rate limit. The wait takes a turn before each request."""

    def take(self) -> None:
        """Sleep until a request may be sent."""

    def take_if_free(self) -> bool:
        """For a request that the wait can do without: take a turn only if nobody has to wait for it."""


class Watch(Protocol):
    """Follows the containers of one object over many readings, because no single reading shows a restart loop."""

    def doing(self, live: Live, *, is_last: bool) -> str | None:
        """What they are still doing, or None once they are ready. Raises RpctlError if they never will be."""


class Starts(Kind):
    """It takes time to start, and an apply waits until it has."""

    def not_ready(self, live: Live, values: Values) -> str | None:
        """What its status says that it is still doing, or None. Raises RpctlError if it will never be ready."""
        raise NotImplementedError

    def watch(self, api: Api, turns: Turns, address: str, restarted: Live | None) -> Watch:
        """What to ask once the status is right. `restarted` is a reading from before a restart by this run."""
        raise NotImplementedError

    def has_stalled(self, live: Live) -> bool:
        """Whether it has stopped, so that a long wait is of no use."""
        raise NotImplementedError

    def is_broken(self, live: Live) -> bool:
        """Whether one reading shows that it has failed."""
        raise NotImplementedError

    def is_down(self, live: Live) -> bool:
        """Whether it has failed or is stopped. One reading cannot tell a failed pull from a stop."""
        return self.is_broken(live) or self.has_stalled(live)

    def health(self, api: Api, live: Live) -> Health:
        """`live` may come from a listing. This reads what else it needs, and does without what it cannot read."""
        raise NotImplementedError

    def remark(self, live: Live, desired: Values) -> str | None:
        """A note for the plan about an object that does not work, and what would make it work."""
        return None


def is_broken(kind: Kind, live: Live) -> bool:
    return isinstance(kind, Starts) and kind.is_broken(live)
