"""Turns signals into a request to stop, while a command must not be cut off."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from runpod_iac._errors import Abandoned

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
INTERRUPTED = 130
"""The exit code after a stopping signal. Typer uses the same one."""


_received: list[int] = []


def was_received() -> bool:
    """Whether this process has been asked to stop."""
    return bool(_received)


def received() -> Sequence[int]:
    """The numbers of the stopping signals that have come, oldest first."""
    return _received


def take_back() -> int:
    """Forget the last signal and return its number. This is for one that had no effect, and will be handled again."""
    return _received.pop()


def _record(number: int, frame: object = None) -> None:
    _received.append(number)


def interrupt(number: int, frame: object) -> None:
    """A handler that treats any signal like Ctrl-C."""
    _record(number)
    raise KeyboardInterrupt


def catchable() -> list[signal.Signals]:
    """Return the signals to handle. Only the main thread can handle any, and nohup's SIGHUP stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [number for number in STOP_SIGNALS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]


def only_record() -> None:
    """From now on a signal does nothing but make `was_received` true."""
    for number in _not_ignored():
        signal.signal(number, _record)


@contextmanager
def interrupting() -> Iterator[None]:
    """Every stopping signal raises KeyboardInterrupt, so that a lock is released and a job is cancelled either way."""
    earlier = {number: signal.signal(number, interrupt) for number in _not_ignored()}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _not_ignored() -> list[signal.Signals]:
    """A shell starts a background job with Ctrl-C ignored."""
    return [number for number in catchable() if number != signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def stopping_on_signals(
    stop: threading.Event,
    say: Callable[[str], None] = lambda message: None,
    on_hang_up: Callable[[], None] | None = None,
) -> Iterator[None]:
    """Only a second Ctrl-C raises Abandoned: CI sends SIGINT and then SIGTERM, and the rollback must survive both.

    With `on_hang_up`, SIGHUP calls that and stops nothing. It runs in a signal handler, so it must take no lock.
    """
    # Each Ctrl-C is known by its place among the signals, so that one that is handled again counts once.
    interrupts: set[int] = set()
    threads: list[threading.Thread] = []

    def ask_to_stop(is_ctrl_c: bool) -> None:
        stop.set()
        say("Stopping safely." + (" Press Ctrl-C again to stop at once." if is_ctrl_c else ""))

    def handle(number: int, frame: object) -> None:
        _record(number)
        if on_hang_up and signal.Signals(number).name == "SIGHUP":
            on_hang_up()
            return
        if number == signal.SIGINT:
            interrupts.add(len(_received))
            if len(interrupts) == 2:
                raise Abandoned
        # The event's lock may be held by the thread that this handler interrupts.
        thread = threading.Thread(target=ask_to_stop, args=[number == signal.SIGINT], daemon=True)
        thread.start()
        threads.append(thread)

    earlier = {number: signal.signal(number, handle) for number in catchable()}
    try:
        yield
    finally:
        # Wait for the messages, so that none is printed after the outcome.
        for thread in threads:
            thread.join()
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
