"""Counts the signals that end `dev`."""

from __future__ import annotations

import signal
from contextlib import ExitStack
from typing import Self

from runpod_iac._deploy.signals import catchable, interrupt, received


class Interrupts:
    """Counts the signals that arrive inside the `with` block, whichever handler receives them."""

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._earlier = len(received())
        for number in catchable():
            self._undo.callback(signal.signal, number, signal.signal(number, interrupt))
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    @property
    def has_any(self) -> bool:
        return len(received()) > self._earlier

    @property
    def is_repeated(self) -> bool:
        """Whether Ctrl-C was pressed twice, which means that `dev` must stop at once."""
        return received()[self._earlier :].count(signal.SIGINT) > 1
