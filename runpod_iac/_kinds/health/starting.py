"""The capability of kinds that take time to start, and that an apply waits for."""

from __future__ import annotations

from typing import Protocol

from msgspec import Struct

from runpod_iac._api.client import Api
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Kind, Live


class Health(Struct, frozen=True):
    """The health of a pod, a cluster or an endpoint."""

    health: str
    """For a pod or a cluster: `running`, `starting`, `stopped`, `error` or `unknown`. `Fleet` has an endpoint's."""
    detail: str | None = None
    """`pulling`, `restarting` or `no-gpu`, where that is known."""


class Turns(Protocol):
    """The share of the rate limit that one wait may use. The wait takes a turn before each request."""

    def take(self) -> None:
        """Sleep until a request may be sent."""

    def take_if_free(self) -> bool:
        """Take a turn only if no other wait needs it. This is for optional requests."""


class Watch(Protocol):
    """Follows the containers of one object over many readings, because no single reading shows a restart loop."""

    def activity(self, live: Live, *, is_last: bool) -> str | None:
        """Return what the containers are still doing, or None once they are ready. Raises RpctlError if they fail."""


class Starts(Kind):
    """A kind whose objects take time to start. An apply waits for them."""

    def not_ready(self, live: Live, values: Values) -> str | None:
        """Return what the status says the object is still doing, or None if it is ready.

        Raises RpctlError if it failed.
        """
        raise NotImplementedError

    def watch(self, api: Api, turns: Turns, address: str, restarted: Live | None) -> Watch:
        """Return the watch to use once the status is ready. `restarted` is a reading from before this run's restart."""
        raise NotImplementedError

    def has_stalled(self, live: Live) -> bool:
        """Whether the object has stopped, so that waiting longer would not help."""
        raise NotImplementedError

    def is_broken(self, live: Live) -> bool:
        """Whether a single reading shows that the object has failed."""
        raise NotImplementedError

    def is_down(self, live: Live) -> bool:
        """Whether the object has failed or is stopped. A single reading cannot tell a failed pull from a stop."""
        return self.is_broken(live) or self.has_stalled(live)

    def health(self, api: Api, live: Live) -> Health:
        """Judge the object's health. `live` may come from a listing, and any further read is optional."""
        raise NotImplementedError

    def remark(self, live: Live, desired: Values) -> str | None:
        """Return a note for the plan if the object does not work, with advice on how to fix it."""
        return None


def is_broken(kind: Kind, live: Live) -> bool:
    return isinstance(kind, Starts) and kind.is_broken(live)
