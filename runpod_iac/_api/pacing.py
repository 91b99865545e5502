"""Staying inside the rate limit, by what the RateLimit headers say."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from runpod_iac._api.errors import ApiError
from runpod_iac._clock import Clock

# Reset times are whole seconds, so two reports of one window can differ by this much.
_ROUNDING = 1.5


class _Window(NamedTuple):
    left: float
    resets_at: float


class Pacer:
    """Lets requests go at full speed while the quota lasts, then holds them until it resets."""

    def __init__(self, clock: Clock, longest_wait: float, say: Callable[[str], None]) -> None:
        self._clock = clock
        self._longest_wait = longest_wait
        self._say = say
        self._changed = threading.Condition()
        self._windows: dict[str, _Window] = {}
        self._quotas: dict[str, float] = {}
        self._in_flight = 0
        self._announced = 0.0

    def acquire(self, stop: threading.Event | None) -> None:
        while True:
            with self._changed:
                now = self._clock.now()
                spent = [window.resets_at for window in self._windows.values() if window.left <= 0]
                until = max(spent, default=now)
                if until <= now:
                    if self._in_flight and self._in_flight >= self._left(now):
                        self._changed.wait()
                        continue
                    self._in_flight += 1
                    return
                announce, self._announced = until > self._announced + _ROUNDING, until
            seconds = math.ceil(until - now)
            if seconds > self._longest_wait:
                raise ApiError(
                    f"Runpod's rate limit is used up for another {seconds}s",
                    "Try again then, or raise --wait-timeout.",
                    429,
                )
            if announce:
                self._say(f"Waiting {seconds}s for Runpod's rate limit.")
            self._clock.sleep(until - now, stop)

    def _left(self, now: float) -> float:
        return min(
            (
                window.left if window.resets_at > now else self._quotas.get(name, 1)
                for name, window in self._windows.items()
            ),
            default=math.inf,
        )

    def release(self, headers: Mapping[str, str]) -> None:
        with self._changed:
            self._in_flight -= 1
            now = self._clock.now()
            for name, policy in _parse(headers.get("ratelimit-policy", "")).items():
                self._quotas[name] = policy.get("q", 1)
            for name, report in _parse(headers.get("ratelimit", "")).items():
                if "r" in report and "t" in report:
                    self._note(name, _Window(report["r"], now + report["t"]), now)
            self._changed.notify_all()

    def _note(self, name: str, seen: _Window, now: float) -> None:
        known = self._windows.get(name)
        if known is None or known.resets_at <= now or seen.resets_at > known.resets_at + _ROUNDING:
            self._windows[name] = seen
        elif seen.resets_at > known.resets_at - _ROUNDING:
            # Answers arrive out of order, so within a window the lowest count is the latest.
            self._windows[name] = _Window(min(seen.left, known.left), max(seen.resets_at, known.resets_at))

    def hold(self, seconds: float) -> None:
        """After a 429: nothing goes out for this long."""
        with self._changed:
            held = self._windows.get("retry-after", _Window(0, 0))
            self._windows["retry-after"] = _Window(0, max(held.resets_at, self._clock.now() + seconds))
            self._quotas["retry-after"] = math.inf


def _parse(header: str) -> dict[str, dict[str, float]]:
    return {
        item.partition(";")[0].strip(): {key: float(value) for key, value in re.findall(r";\s*(\w+)=(\d+)", item)}
        for item in header.split(",")
    }
