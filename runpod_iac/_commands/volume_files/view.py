"""What `ls` and `cp` print."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress

from runpod_iac._api.gateway.entry import Entry
from runpod_iac._api.times import timestamp
from runpod_iac._commands.volume_files.copying import Copy
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, StoppedError
from runpod_iac._events import Event, Listener
from runpod_iac._terminal import terminal
from runpod_iac._terminal.progress import Progress
from runpod_iac._threads import ThreadPool
from runpod_iac._wording import counted, in_units

_TICK_SECONDS = 0.2
_PLAIN_TERMINAL_SECONDS = 2
_LOG_SECONDS = 10
_SPEED_TICKS = 25
_MAX_FAILURES_SHOWN = 20


def show_listing(place: str, entries: Sequence[Entry], *, as_json: bool) -> None:
    if as_json:
        terminal.out_json([_as_json(entry) for entry in entries])
    elif entries:
        terminal.out(*terminal.table(["SIZE", "MODIFIED", "PATH"], map(_as_row, entries)))
    else:
        terminal.err(f"{place} is empty.")


def _size(entry: Entry) -> int | None:
    return None if entry.is_folder or entry.size < 0 else entry.size


def _as_json(entry: Entry) -> dict[str, object]:
    modified = entry.modified and timestamp(entry.modified.timestamp())
    kind = "folder" if entry.is_folder else "file"
    return {"path": entry.path, "type": kind, "size": _size(entry), "modified": modified}


def _as_row(entry: Entry) -> list[str | None]:
    modified = entry.modified.strftime("%Y-%m-%d %H:%M UTC") if entry.modified else None
    return [None if _size(entry) is None else in_units(entry.size), modified, entry.path + "/" * entry.is_folder]


def run_with_progress(work: Callable[[], None], copy: Copy, address: str, progress: Listener) -> None:
    """Run the work in a thread, while this one shows progress and takes the signals that stop it."""
    assert isinstance(progress, Progress)
    # A terminal with colour has one line that is redrawn. Anything else gets a new line each time.
    is_live = terminal.has_colour(sys.stderr)
    pause = 0 if is_live else _PLAIN_TERMINAL_SECONDS if terminal.is_terminal(sys.stderr) else _LOG_SECONDS
    samples: deque[tuple[float, int]] = deque(maxlen=_SPEED_TICKS)
    shown_at = time.monotonic()
    try:
        with progress, stopping_on_signals(copy.stop, lambda text: progress(Event("note", message=text))):
            with ThreadPool(1) as pool:
                outcome = pool.submit(work)
                while not wait([outcome], _TICK_SECONDS).done:
                    samples.append((now := time.monotonic(), copy.moved_bytes))
                    if now - shown_at >= pause:
                        shown_at = now
                        progress(Event("waiting" if is_live else "note", address, "copy", _so_far(copy, samples)))
            with suppress(StoppedError):
                outcome.result()
    except Abandoned:
        raise KeyboardInterrupt from None


def _so_far(copy: Copy, samples: Sequence[tuple[float, int]]) -> str:
    if not copy.files:
        return "listing files"
    if copy.sent + copy.skipped == copy.files:
        return "verifying"
    (began, before), (now, moved) = samples[0], samples[-1]
    speed = f", {in_units(round((moved - before) / (now - began)))}/s" if now > began and moved > before else ""
    files = f"{copy.sent + copy.skipped:,} of {counted(copy.files, 'file')}"
    return f"{files}, {in_units(moved + copy.skipped_bytes)} of {in_units(copy.total_bytes)}{speed}"


def show_outcome(copy: Copy, *, as_json: bool) -> None:
    failures = sorted(copy.failures, key=lambda failure: failure.address)
    if as_json:
        counts = {"copied": copy.copied, "skipped": copy.skipped, "left": copy.left, "bytes": copy.copied_bytes}
        failed = [{"path": each.address, "message": each.message, "remedy": each.remedy} for each in failures]
        places = {"source": copy.source or None, "destination": copy.destination or None}
        terminal.out_json(places | counts | {"failures": failed})
    elif copy.destination:
        skipped = f" Skipped {counted(copy.skipped, 'file')} with the same content." if copy.skipped else ""
        terminal.out(
            f"Copied {counted(copy.copied, 'file')} ({in_units(copy.copied_bytes)}) to {copy.destination}.{skipped}"
        )
        if copy.sent > copy.copied:
            terminal.out(f"Also sent {counted(copy.sent - copy.copied, 'file')}, which the next run will verify.")
    for failure in failures[:_MAX_FAILURES_SHOWN]:
        # A line break in a name must not start a line of its own.
        terminal.error(terminal.printable(f"Couldn't copy {failure.address}: {failure.message}."), failure.remedy)
    if len(failures) > _MAX_FAILURES_SHOWN:
        terminal.err(f"{len(failures) - _MAX_FAILURES_SHOWN:,} more failed. --json lists them all.")
    if copy.stop.is_set():
        terminal.error("Interrupted.", "Run the same command again to continue.")
    elif copy.left and copy.files > 1:
        terminal.err(
            f"{counted(copy.left, 'file')} of {copy.files:,} left to copy. Run the same command again to continue."
        )
