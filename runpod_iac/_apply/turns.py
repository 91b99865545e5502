"""Taking turns among the temporary objects of one run, for `max_hourly_cost` and for the API's quota."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runpod_iac._api.client import Api

MAX_PODS = 4
"""Following one pod takes up to 13 requests a minute, and the whole account has 180."""
_SECONDS_BETWEEN_CHECKS = 0.1


class PodTurns:
    """Lets a pod or a canary start once there is room for it. The plan has checked that each one fits alone."""

    def __init__(self, api: Api, *, has_cap: bool) -> None:
        self._api = api
        self._has_cap = has_cap
        self._changed = threading.Condition()
        self._pods: list[float] = []
        self._canaries: list[float] = []

    @contextmanager
    def for_pod(self, hourly_cost: float, budget: float | None) -> Iterator[None]:
        def has_room() -> bool:
            fits = budget is None or not self._pods or round(sum(self._pods) + hourly_cost, 4) <= budget
            return fits and len(self._pods) < MAX_PODS and not (self._has_cap and self._canaries)

        with self._holding(self._pods, hourly_cost, has_room):
            yield

    @contextmanager
    def for_canary(self) -> Iterator[None]:
        """The plan has shared the cap out among the canaries, so no pod may run beside them."""
        with self._holding(self._canaries, 0, lambda: not (self._has_cap and self._pods)):
            yield

    @contextmanager
    def _holding(self, holders: list[float], cost: float, has_room: Callable[[], bool]) -> Iterator[None]:
        with self._changed:
            while not self._changed.wait_for(has_room, _SECONDS_BETWEEN_CHECKS):
                # This raises once the run is stopped.
                self._api.sleep(0)
            holders.append(cost)
        # After a failure the object is still billed and the run stops, so its turn is not passed on.
        yield
        with self._changed:
            holders.remove(cost)
            self._changed.notify_all()
