"""Turning signals into a request to stop, for as long as stopping needs care."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runpod_iac._errors import Abandoned

STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def catchable() -> list[signal.Signals]:
    """Only the main thread can catch any. A hang-up that is being ignored, as under nohup, stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [number for number in STOPPING if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def stopping_on_signals(stop: threading.Event, say: Callable[[str], None] = lambda message: None) -> Iterator[None]:
    """Only a second Ctrl-C raises Abandoned: CI sends SIGINT and then SIGTERM, and the rollback must survive both."""
    interrupts = 0
    askings: list[threading.Thread] = []

    def ask_to_stop(is_ctrl_c: bool) -> None:
        stop.set()
        say("Stopping safely." + (" Press Ctrl-C again to stop at once." if is_ctrl_c else ""))

    def handle(number: int, frame: object) -> None:
        nonlocal interrupts
        interrupts += number == signal.SIGINT
        if number == signal.SIGINT and interrupts == 2:
            raise Abandoned
        # The event's lock may be held by the very thread that this handler interrupts.
        asking = threading.Thread(target=ask_to_stop, args=[number == signal.SIGINT], daemon=True)
        asking.start()
        askings.append(asking)

    earlier = {number: signal.signal(number, handle) for number in catchable()}
    try:
        yield
    finally:
        # So that nothing is said after the outcome.
        for asking in askings:
            asking.join()
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
