"""Shows how far a batch is: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from runpod_iac._terminal import terminal
from runpod_iac._terminal.layout import width_for
from runpod_iac._terminal.progress import HEARTBEAT_SECONDS

_REDRAW_SECONDS = 0.125
_BAR_WIDTH = 24
# Results of packs come in bursts, which the rate must even out.
_RATE_SECONDS, _LONGEST_GAP = 120, 30
_ERASE_LINE = "\r\x1b[K"


class BatchProgress:
    def __init__(self, total: int | None, now: Callable[[], float]) -> None:
        """`now` is the clock that the endpoint runs by. The display itself is paced in real time."""
        self._total, self._now = total, now
        self._has_bar = terminal.has_colour(sys.stderr)
        self._shares_terminal = self._has_bar and terminal.is_terminal(sys.stdout)
        self._lock = threading.Lock()
        self._is_drawn = False
        self._shown_at = time.monotonic()
        self._samples: deque[tuple[float, int]] = deque()
        self._rate = self._moved_at = 0.0
        self._done = 0

    def say(self, message: str) -> None:
        with self._lock:
            self._erase()
            terminal.err(message)

    def make_way(self) -> None:
        """Call this before a result is printed."""
        if self._shares_terminal:
            self.close()

    def close(self) -> None:
        with self._lock:
            self._erase()

    def update(self, done: int, failed: int) -> None:
        self._measure(done)
        if time.monotonic() - self._shown_at < (_REDRAW_SECONDS if self._has_bar else HEARTBEAT_SECONDS):
            return
        self._shown_at, text = time.monotonic(), self._describe(done, failed)
        if not self._has_bar:
            self.say(f"Still going: {text}")
            return
        if self._total:
            filled = _BAR_WIDTH * done // self._total
            text = f"[{'#' * filled}{'-' * (_BAR_WIDTH - filled)}] {text}"
        with self._lock:
            terminal.prompt(terminal.Styled(_ERASE_LINE + terminal.paint(text[: width_for(sys.stderr) - 1], "cyan")))
            self._is_drawn = True

    def _measure(self, done: int) -> None:
        samples, now = self._samples, self._now()
        if done != self._done:
            self._done, self._moved_at = done, now
        if samples:
            # The rate holds between two bursts, and falls once the batch has stalled.
            until = max(self._moved_at, now - _LONGEST_GAP)
            self._rate = (done - samples[0][1]) / max(until - samples[0][0], 1e-3)
        if not samples or (done != samples[-1][1] and now > samples[-1][0] + 1):
            samples.append((now, done))
        while len(samples) > 2 and samples[1][0] < now - _RATE_SECONDS:
            samples.popleft()

    def _describe(self, done: int, failed: int) -> str:
        parts = [f"{done:,}" + (f" of {self._total:,}" if self._total else "") + " done", f"{failed:,} failed"]
        if self._rate:
            parts.append(f"{self._rate:,.1f}/s" if self._rate >= 1 else f"{self._rate * 60:.1f}/min")
        if self._rate and self._total:
            minutes, seconds = divmod(round((self._total - done) / self._rate), 60)
            parts.append(f"{minutes}m{seconds:02}s left" if minutes else f"{seconds}s left")
        return ", ".join(parts)

    def _erase(self) -> None:
        if self._is_drawn:
            terminal.prompt(terminal.Styled(_ERASE_LINE))
            self._is_drawn = False
