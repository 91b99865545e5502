"""One connection to a log. A thread reads it, because Runpod may send nothing for hours and never closes it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import httpx

from runpod_iac._api.client import Api, Limits
from runpod_iac._api.errors import SilenceError, UnclearError
from runpod_iac._api.log_events import EventReader, LogLine
from runpod_iac._errors import StoppedError

MAX_BUFFERED_BYTES = 4 << 20
"""About how many bytes of lines a connection holds. It then stops reading until they are taken."""

_BYTES_PER_LINE = 300
_TICK = 0.05
_MIN_REAL_WAIT = 0.03


class Arrivals(threading.Event):
    """An event that is set when a connection has new lines or has ended."""

    def wait_for(self, api: Api, seconds: float, *, may_skip: bool = True) -> None:
        """Wait until the event is set, for at most this long. An interrupt raises StoppedError.

        The sandbox's clock skips waits, but a thread needs real time to deliver. So the wait starts with a moment
        of real time, and without `may_skip` all of it is real.
        """
        signal = _ArrivalOrStop(self, api.stop, min(seconds, _MIN_REAL_WAIT) if may_skip else seconds)
        with suppress(StoppedError):
            api.clock.sleep(seconds, signal)
        if api.stop and api.stop.is_set():
            raise StoppedError


class _ArrivalOrStop(threading.Event):
    """Lets a clock's sleep, which watches one event, end on either of two."""

    def __init__(self, arrivals: threading.Event, stop: threading.Event | None, min_wait: float) -> None:
        super().__init__()
        self._arrivals = arrivals
        self._stop = stop or threading.Event()
        self._min_wait = min_wait

    def is_set(self) -> bool:
        return self._arrivals.is_set() or self._stop.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + max(timeout or 0, self._min_wait)
        while not self.is_set() and (left := deadline - time.monotonic()) > 0:
            self._arrivals.wait(min(left, _TICK))
        return self.is_set()


class Connection:
    """Reads a log until `silence` seconds pass without a byte. Its times come from `time.monotonic`."""

    def __init__(
        self, api: Api, path: str, params: Mapping[str, str], arrivals: Arrivals, silence: float, after: str = ""
    ) -> None:
        self.made_at = self.heard_at = time.monotonic()
        self.opened_at: float | None = None
        """When the headers came. Runpod holds them back until it has a line to send."""
        self.count = 0
        self.has_ended = False
        self.error: Exception | None = None
        """Silence is not an error, because that is how Runpod answers for an empty log."""
        self._arrivals = arrivals
        self._dropped = threading.Event()
        self._has_room = threading.Condition()
        self._lines: list[LogLine] = []
        self._size = 0
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": after} if after else {})
        arguments = (api.stopped_by(self._dropped), path, params, headers, silence)
        threading.Thread(target=self._run, args=arguments, daemon=True).start()

    def take(self) -> list[LogLine]:
        with self._has_room:
            lines, self._lines, self._size = self._lines, [], 0
            self._has_room.notify()
        return lines

    def drop(self) -> None:
        self._dropped.set()
        self.take()

    def _run(self, api: Api, path: str, params: Mapping[str, str], headers: Mapping[str, str], silence: float) -> None:
        endless = Limits(seconds=math.inf, idle=silence, size=math.inf)
        try:
            with api.stream("GET", path, params=params, headers=headers, limits=endless) as response:
                self._read(response)
        except (SilenceError, StoppedError):
            pass
        except Exception as error:
            self.error = error
        self.has_ended = True
        self._arrivals.set()

    def _read(self, response: httpx.Response) -> None:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            raise UnclearError("the answer is not a log stream", "Check the proxy settings, then try again.")
        self.opened_at = self.heard_at = time.monotonic()
        reader = EventReader()
        for chunk in response.iter_bytes():
            if lines := reader.feed(chunk):
                self._keep(lines)
            if self._dropped.is_set():
                return

    def _keep(self, lines: list[LogLine]) -> None:
        with self._has_room:
            self._has_room.wait_for(lambda: self._size < MAX_BUFFERED_BYTES or self._dropped.is_set())
            self._lines += lines
            self._size += sum(len(line.text) + _BYTES_PER_LINE for line in lines)
            self.count, self.heard_at = self.count + len(lines), time.monotonic()
        self._arrivals.set()
