"""Whether a lease can still be trusted. The git lease and the S3 lease each have one of these."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from runpod_iac._errors import LockLostError
from runpod_iac._state.stores.holder import lost_error


class Moment(NamedTuple):
    """One instant on both of this machine's clocks."""

    monotonic: float
    wall: float


class LeaseStatus:
    """Tracks when the lease was last renewed, and why it was lost."""

    def __init__(self, location: str, trusted_seconds: float, now: Callable[[], Moment]) -> None:
        """`location` is that of the state. After `trusted_seconds` without a renewal, the lease is overdue."""
        self.now = now
        self.renewed_at = Moment(0.0, 0.0)
        """When the last successful renewal was sent, which is earlier than any other machine can have seen it."""
        self._location = location
        self._trusted_seconds = trusted_seconds
        self._error: Callable[[], LockLostError] | None = None

    @property
    def is_lost(self) -> bool:
        return self._error is not None

    def age(self) -> float:
        """The seconds since the last renewal."""
        # The monotonic clock stops during a suspend and the wall clock can be set back, so the larger age counts.
        return max(now - then for now, then in zip(self.now(), self.renewed_at, strict=True))

    def is_overdue(self) -> bool:
        """Whether the lease is not known to be lost, but is too old to be trusted."""
        return not self.is_lost and self.age() > self._trusted_seconds

    def lose(self, reason: str, *, is_state_gone: bool = False) -> None:
        """Make `raise_if_lost` raise from now on. The first reason is the one that is reported."""
        self._error = self._error or (lambda: lost_error(self._location, reason, is_state_gone=is_state_gone))

    def lose_if_overdue(self, store_name: str) -> None:
        if self.is_overdue():
            self.lose(f"no renewal for {self.age():.0f} s (the {store_name} was out of reach, or this run paused)")

    def reset(self) -> None:
        """Forget a loss. An attempt to take a lock can lose to another run, and is then made again."""
        self._error = None

    def raise_if_lost(self) -> None:
        if self._error:
            raise self._error()
