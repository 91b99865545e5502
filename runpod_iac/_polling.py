"""Pacing retries and polls."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import Protocol

from runpod_iac._clock import Clock

_GROWTH = 1.5


class Waiter(Protocol):
    """Provides a poller's clock and sleep. An `Api` does, and its sleep ends early when the run is interrupted."""

    clock: Clock

    def sleep(self, seconds: float) -> None: ...


class Poller:
    """Paces a loop that polls until it gets an answer, or until `seconds` have passed.

    Each pause is 1.5 times the one before, from `first` up to `longest`, and no pause goes past the deadline.
    Iterating yields once at the start, and for the last time at the deadline. A loop that counts attempts leaves
    `seconds` out. `jitter` shortens each pause at random, so that threads do not all retry at the same moment.
    """

    def __init__(
        self,
        waiter: Waiter,
        seconds: float = math.inf,
        *,
        first: float = 0.5,
        longest: float = 4.0,
        jitter: bool = False,
    ) -> None:
        self._waiter = waiter
        self._first = self._pause = first
        self._longest = longest
        self._jitter = jitter
        self.started = waiter.clock.now()
        self.deadline = self.started + seconds
        self.turns = 0
        """The number of pauses so far."""

    @property
    def left(self) -> float:
        return self.deadline - self._waiter.clock.now()

    @property
    def is_over(self) -> bool:
        return self.left <= 0

    def next_pause(self) -> float:
        """Return the length of the next pause, for a caller that does its own waiting."""
        pause = self._pause * (random.uniform(0.5, 1.0) if self._jitter else 1)
        self._pause = min(self._pause * _GROWTH, self._longest)
        self.turns += 1
        return max(min(pause, self.left), 0)

    def wait(self) -> bool:
        """Sleep until the next poll. Returns False without sleeping if the time is up."""
        if self.is_over:
            return False
        self._waiter.sleep(self.next_pause())
        return True

    def hurry(self) -> None:
        """Go back to short pauses, because something has just happened and more may follow."""
        self._pause = self._first

    def __iter__(self) -> Iterator[bool]:
        """Yields whether this poll is the last one."""
        while True:
            is_last = self.is_over
            yield is_last
            if is_last:
                return
            self.wait()
