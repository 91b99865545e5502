"""The process's standard streams. A slow, closed or broken stream never stops the command."""

from __future__ import annotations

import io
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from runpod_iac._terminal.outlet import Outlet

_SECONDS_FOR_ORDER = 0.1
_SECONDS_UNTIL_STALLED = 2.0
_SECONDS_AFTER_A_SIGNAL = 0.5
_TICK = 0.05
_MAX_BYTES_AHEAD = 1 << 20

_outlets: list[Outlet] = []


class _Bytes(io.RawIOBase):
    """The binary side of a stream."""

    def __init__(self, descriptor: int, outlet: Outlet) -> None:
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"
        self._descriptor = descriptor
        self._outlet = outlet

    def write(self, data: Any) -> int:
        # Two pipes often end on one screen, where the lines should come in the order in which they were printed.
        for other in _outlets:
            if other is not self._outlet:
                other.let_catch_up(_SECONDS_FOR_ORDER)
        self._outlet.send(bytes(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


class Stream(io.TextIOWrapper):
    """Replaces stdout or stderr, so that text printed by a library or a crashing thread is masked too."""

    def __init__(self, descriptor: int, outlet: Outlet, encoding: str, mask: Callable[[str], str]) -> None:
        super().__init__(_Bytes(descriptor, outlet), encoding, "backslashreplace", write_through=True)
        self.outlet = outlet
        self._mask = mask

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError("a text stream takes str")
        self.write_as_is(self._mask(text))
        return len(text)

    def write_as_is(self, text: str) -> None:
        self.buffer.write(text.encode(self.encoding, "backslashreplace"))


def take_over(mask: Callable[[str], str]) -> None:
    """Replace stdout and stderr. Call it before any file or socket is opened."""
    _fill_closed_descriptors()
    if os.name != "posix":
        return
    from runpod_iac._terminal.outlet import Outlet

    _outlets.append(Outlet(1))
    # After `2>&1` one backlog keeps the exact order.
    if not os.path.sameopenfile(1, 2):
        _outlets.append(Outlet(2))
    sys.stdout = Stream(1, _outlets[0], sys.stdout.encoding, mask)
    sys.stderr = Stream(2, _outlets[-1], sys.stderr.encoding, mask)


def _fill_closed_descriptors() -> None:
    """Open /dev/null on any closed standard descriptor.

    Otherwise the state file or a socket would get that descriptor's number, and receive whatever is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", encoding="utf-8", closefd=False))


def error_of(stream: TextIO) -> OSError | None:
    return stream.outlet.error if isinstance(stream, Stream) else None


def dropped() -> int:
    """How many bytes were lost because a reader was too far behind."""
    return sum(outlet.backlog.dropped for outlet in _outlets)


def catch_up() -> None:
    """Wait for pending output. Call this before another program or a prompt uses the terminal."""
    for outlet in _outlets:
        outlet.let_catch_up(_SECONDS_UNTIL_STALLED)


def keep_pace(should_stop: Callable[[], bool]) -> None:
    """Wait while the reader of stdout is far behind. This is for output that has no end, and must not be dropped."""
    for outlet in _outlets[:1]:
        while len(outlet.backlog) > _MAX_BYTES_AHEAD and not should_stop():
            outlet.wait(_TICK)


def drain(*, patient: bool, was_signalled: Callable[[], bool]) -> None:
    """Wait until the output has been read.

    The wait ends when a reader stalls, unless `patient` is set. A signal always cuts the wait short.
    """
    # When a container's first process ends, its children are killed, so no child could finish the output.
    patient = patient or os.getpid() == 1
    deadline = float("inf")
    for outlet in _outlets:
        while not outlet.wait(_TICK):
            now = time.monotonic()
            if was_signalled():
                deadline = min(deadline, now + _SECONDS_AFTER_A_SIGNAL)
            if now >= deadline or (not patient and now - outlet.moved_at >= _SECONDS_UNTIL_STALLED):
                break


def hand_over(*, was_signalled: bool) -> None:
    """Pass the unread output to a child process, so that the command can end now and nothing is lost."""
    for outlet in _outlets:
        # After Ctrl-C, nobody wants a terminal to go on scrolling.
        if not (was_signalled and os.isatty(outlet.descriptor)):
            outlet.hand_over()
