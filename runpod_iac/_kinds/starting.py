"""The capability of kinds that take time to start, and that an apply waits for."""

from __future__ import annotations

from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.values import Values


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


def is_broken(kind: Kind, live: Live) -> bool:
    return isinstance(kind, Starts) and kind.is_broken(live)
