"""Staying inside the rate limit, by what the RateLimit headers say."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Mapping

from msgspec import Struct

from runpod_iac._api.deadline import CHECK_INTERVAL
from runpod_iac._api.errors import ApiError
from runpod_iac._api.times import parse_time
from runpod_iac._clock import Clock
from runpod_iac._errors import StoppedError

# Reset times are whole seconds, so two reports of one window can differ by this much.
_ROUNDING = 1.5
# Runpod's longest window is a day. A report far beyond that is nonsense, and must not hold up a rollback.
_MAX_WINDOW_SECONDS = 2 * 86_400
_MAX_WINDOWS = 16
_MIN_RETRY_SECONDS = 0.25
_PARAMETER = re.compile(r";\s*(\w+)=([0-9]{1,15})(?![0-9])")
_SECONDS = re.compile(r"[0-9]{1,15}(\.[0-9]{1,15})?")


class _Window(Struct, frozen=True):
    """How many requests one limit still allows, and when it resets."""

    left: float
    resets_at: float


class Pacer:
    """Lets requests go at full speed while the quota lasts, then holds them until it resets."""

    def __init__(self, clock: Clock, max_wait: float, say: Callable[[str], None]) -> None:
        self._clock = clock
        self._max_wait = max_wait
        self._say = say
        self._changed = threading.Condition()
        self._windows: dict[str, _Window] = {}
        self._quotas: dict[str, float] = {}
        self._in_flight = 0
        self._announced = 0.0

    def acquire(self, stop: threading.Event | None) -> None:
        """Wait for a turn to send. Each call that returns must be followed by one of `release`."""
        give_up_at = self._clock.now() + self._max_wait
        while True:
            with self._changed:
                now = self._clock.now()
                spent = [window.resets_at for window in self._windows.values() if window.left <= 0]
                until = max(spent, default=now)
                if until <= now:
                    if self._in_flight and self._in_flight >= self._left(now):
                        # This wait is bounded, because each request in flight has a deadline.
                        if stop and stop.is_set():
                            raise StoppedError
                        self._changed.wait(CHECK_INTERVAL)
                        continue
                    self._in_flight += 1
                    return
                announce, self._announced = until > self._announced + _ROUNDING, until
            seconds = math.ceil(until - now)
            if until > give_up_at:
                raise used_up(seconds)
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

    def release(self, headers: Mapping[str, str], took: float = 0) -> None:
        with self._changed:
            self._in_flight -= 1
            self.learn(headers, took)

    def learn(self, headers: Mapping[str, str], took: float = 0) -> None:
        """Record what an answer says about the limit. It may have been true at any time in the last `took` seconds."""
        with self._changed:
            now = self._clock.now()
            for name, policy in _parse(headers.get("ratelimit-policy", "")).items():
                if name in self._quotas or len(self._quotas) < _MAX_WINDOWS:
                    self._quotas[name] = policy.get("q", 1)
            for name, report in _parse(headers.get("ratelimit", "")).items():
                has_room = name in self._windows or len(self._windows) < _MAX_WINDOWS
                if has_room and "r" in report and report.get("t", math.inf) <= _MAX_WINDOW_SECONDS:
                    self._note(name, _Window(report["r"], now + report["t"]), now, took)
            self._changed.notify_all()

    def _note(self, name: str, seen: _Window, now: float, took: float) -> None:
        known = self._windows.get(name)
        if known is None or known.resets_at <= now or seen.resets_at - took > known.resets_at + _ROUNDING:
            self._windows[name] = seen
        elif seen.resets_at > known.resets_at + _ROUNDING:
            # A slow answer can seem to belong to a later window, but its count is from the current one.
            self._windows[name] = _Window(min(seen.left, known.left), known.resets_at)
        elif seen.resets_at > known.resets_at - _ROUNDING:
            # Answers arrive out of order, so within a window the lowest count is the latest.
            self._windows[name] = _Window(min(seen.left, known.left), max(seen.resets_at, known.resets_at))

    def hold(self, seconds: float) -> None:
        """Send nothing for this long. The client calls this after a 429."""
        with self._changed:
            held = self._windows.get("retry-after", _Window(0, 0))
            self._windows["retry-after"] = _Window(0, max(held.resets_at, self._clock.now() + seconds))
            self._quotas["retry-after"] = math.inf


def used_up(seconds: float) -> ApiError:
    return ApiError(
        f"Runpod's rate limit is used up for another {math.ceil(seconds)}s",
        "Try again then, or raise --wait-timeout.",
        429,
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a 429 asks us to wait, or None if it gives no time that makes sense."""
    text = headers.get("retry-after", "").strip()
    if _SECONDS.fullmatch(text):
        seconds = float(text)
    else:
        # A date is measured against the server's own clock, since ours may be wrong.
        then, now = parse_time(text), parse_time(headers.get("date", ""))
        if then is None or now is None or then < now:
            return None
        seconds = then - now
    return max(seconds, _MIN_RETRY_SECONDS) if seconds <= _MAX_WINDOW_SECONDS else None


def _parse(header: str) -> dict[str, dict[str, float]]:
    if not header:
        return {}
    return {
        item.partition(";")[0].strip(): {key: float(value) for key, value in _PARAMETER.findall(item)}
        for item in header.split(",")[:_MAX_WINDOWS]
    }
