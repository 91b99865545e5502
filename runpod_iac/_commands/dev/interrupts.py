"""Counts the signals that end `dev`."""

from __future__ import annotations

import signal
import socket
from contextlib import ExitStack, suppress
from typing import Self

from runpod_iac._deploy.signals import STOP_SIGNALS, catchable, interrupt


class Interrupts:
    """Counts the signals that arrive inside the `with` block, whichever handler receives them."""

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._numbers: list[int] = []
        self._reader, writer = map(self._undo.enter_context, socket.socketpair())
        self._reader.setblocking(False)
        writer.setblocking(False)
        if numbers := catchable():
            self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in numbers:
            self._undo.callback(signal.signal, number, signal.signal(number, interrupt))
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def _received(self) -> list[int]:
        with suppress(BlockingIOError):
            self._numbers += [number for number in self._reader.recv(4096) if number in STOP_SIGNALS]
        return self._numbers

    @property
    def has_any(self) -> bool:
        return bool(self._received())

    @property
    def is_repeated(self) -> bool:
        """Whether Ctrl-C was pressed twice, which means that `dev` must stop at once."""
        return self._received().count(signal.SIGINT) > 1
