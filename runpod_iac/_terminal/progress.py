"""Shows events as they happen. A terminal gets a live list, and a log gets one line each and a heartbeat."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from runpod_iac._events import Event
from runpod_iac._terminal import terminal
from runpod_iac._terminal.layout import comma_separated_lines, width_for
from runpod_iac._terminal.terminal import line, paint, printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live


HEARTBEAT_SECONDS = 15.0
_REDRAW_SECONDS = 0.125
_MAX_SHOWN = 12
_VERBS = {
    "create": ("creating", "created"),
    "update": ("updating", "updated"),
    "delete": ("deleting", "deleted"),
    "upload": ("uploading its code", "code uploaded"),
    "copy": ("copying", "copied"),
    "verify": ("verifying", "ready"),
    "watch": ("watching its jobs", "passed its watch"),
    "canary": ("trying its canary", "canary passed"),
    "delete-canary": ("deleting its canary", "canary deleted"),
    "run": ("running", "ran"),
    "fill": ("fetching weights", "weights fetched"),
    "prune": ("removing old weights", "old weights removed"),
    "delete-pod": ("removing its pod", "pod removed"),
    "undo": ("undoing", "undone"),
}


def _elapsed(since: float) -> str:
    minutes, seconds = divmod(time.monotonic() - since, 60)
    return f"{minutes:.0f}m{seconds:02.0f}s" if minutes else f"{seconds:.1f}s"


def _failure(event: Event) -> str:
    """Describe a failure on one line. The error at the end of the run has the whole message."""
    reason = event.message.partition("\n")[0]
    return paint("not wholly undone" if event.action == "undo" else f"failed: {reason}", "red")


class Progress:
    """Prints each event. Inside a `with` block, it also shows the steps that are still running."""

    def __init__(self, *, as_json: bool = False) -> None:
        self.is_brief = False
        """Print only finished steps, with many addresses on each line. The first failure is still shown at once."""
        self._tally = Tally()
        self._has_failed = False
        self._as_json = as_json
        self._lock = threading.RLock()
        self._active: dict[tuple[str, str], tuple[float, str]] = {}
        self._live: Live | None = None
        self._ended = threading.Event()
        self._last_printed_at = time.monotonic()

    def __enter__(self) -> Self:
        self._ended, self._tally, self._has_failed = threading.Event(), Tally(), False
        if not self._as_json and terminal.has_colour(sys.stderr):
            from rich.console import Console
            from rich.live import Live

            self._live = Live(
                console=Console(stderr=True),
                get_renderable=self._render,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                auto_refresh=False,
            )
            self._live.start()
            threading.Thread(target=self._redraw, args=[self._ended], daemon=True).start()
        else:
            threading.Thread(target=self._heartbeat, args=[self._ended], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._ended.set()
            self._active.clear()
            self._say_tally()
            self.is_brief = False
            live, self._live = self._live, None
        if live:
            live.stop()

    def __call__(self, event: Event) -> None:
        key, doing = (event.address, event.action), _VERBS.get(event.action, ("", ""))[0]
        with self._lock:
            since = self._active.get(key, (time.monotonic(), ""))[0]
            if event.type in ("started", "waiting"):
                self._active[key] = (since, f"{doing} ({event.message})" if event.message else doing)
            else:
                self._active.pop(key, None)
            if self._as_json:
                fields = {"address": event.address, "action": event.action, "id": event.id, "message": event.message}
                self._emit({"event": event.type} | {name: value for name, value in fields.items() if value})
            elif self.is_brief and event.type == "done":
                self._tally.add_done(_VERBS[event.action][1], event.address)
            elif self.is_brief and event.type == "note" and event.address:
                self._tally.add_note(event.message, event.address)
            elif self.is_brief and event.type == "failed" and self._has_failed:
                # One failure stops every other step. Their messages must not push the first failure off the screen.
                self._tally.add_note(_failure(event), event.address)
            elif not (self._live or self.is_brief) or event.type not in ("started", "waiting"):
                self._say_tally()
                self._say(self._describe(event, since))
                self._has_failed |= event.type == "failed"

    def _say_tally(self) -> None:
        for text in self._tally.take_lines(width_for(sys.stderr)) if self.is_brief else ():
            self._say(text)

    def _describe(self, event: Event, since: float) -> str:
        doing, done = _VERBS.get(event.action, ("", ""))
        where = f"{event.address}: " if event.address else ""
        if event.type == "done":
            id = f" {event.id}" if event.id else ""
            return line(where, paint(done, "green"), paint(f"{id} in {_elapsed(since)}", dim=True))
        if event.type == "failed":
            return line(where, _failure(event))
        return where + {"started": doing, "waiting": f"waiting: {event.message}"}.get(event.type, event.message)

    def _emit(self, data: dict[str, Any]) -> None:
        self._last_printed_at = time.monotonic()
        terminal.out_json(data, indent=None)

    def _say(self, text: str) -> None:
        self._last_printed_at = time.monotonic()
        if self._live:
            from rich.text import Text

            self._live.console.print(Text.from_ansi(terminal.masked(printable(text))), soft_wrap=True)
        else:
            terminal.err(text)

    def _rows(self) -> list[str]:
        active = list(self._active.copy().items())
        rows = [f"{address}: {doing} {_elapsed(since)}" for (address, _), (since, doing) in active[:_MAX_SHOWN]]
        return rows + ([f"and {len(active) - _MAX_SHOWN} more"] if len(active) > _MAX_SHOWN else [])

    def _render(self) -> RenderableType:
        from rich.text import Text

        mark = "|/-\\"[int(time.monotonic() * 8) % 4]
        # The rows are masked first, because rich could cut a secret in half at the edge of the terminal.
        rows = [f"{mark} {terminal.masked(printable(row))}" for row in self._rows()]
        rows += [f"So far: {so_far}."] if (so_far := self._tally.so_far) else []
        return Text("\n".join(rows), style="cyan", no_wrap=True)

    def _redraw(self, ended: threading.Event) -> None:
        """Redraw under the lock, because printing a line while the list changes its height leaves stale rows."""
        while not ended.wait(_REDRAW_SECONDS):
            with self._lock:
                if self._live and not ended.is_set():
                    self._live.refresh()

    def _heartbeat(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS / 5):
            with self._lock:
                self._say_tally()
                if ended.is_set() or not self._active or time.monotonic() - self._last_printed_at < HEARTBEAT_SECONDS:
                    continue
                message = "Still going: " + "; ".join(self._rows())
                if self._as_json:
                    self._emit({"event": "heartbeat", "message": message})
                else:
                    self._say(message)


class Tally:
    """Collects events by address, so that many can be printed on one line."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._done: dict[str, list[str]] = defaultdict(list)
        self._notes: dict[str, list[str]] = defaultdict(list)

    def add_done(self, word: str, address: str) -> None:
        self._counts[word] += 1
        self._done[word].append(address)

    def add_note(self, message: str, address: str) -> None:
        self._notes[message].append(address)

    @property
    def so_far(self) -> str:
        """The counts so far. They are copied first, because another thread may be adding to them."""
        return ", ".join(f"{count} {word}" for word, count in dict(self._counts).items())

    def take_lines(self, width: int) -> list[str]:
        """Return the lines for all events since the last call."""
        lines = list(self._lines(width))
        self._done.clear()
        self._notes.clear()
        return lines

    def _lines(self, width: int) -> Iterator[str]:
        for word, addresses in self._done.items():
            yield from comma_separated_lines(addresses, width, line(paint(word, "green"), ": "), "  ")
        for message, addresses in self._notes.items():
            yield from comma_separated_lines([*addresses[:-1], line(addresses[-1], ": ", message)], width, "", "  ")
