"""Delivers the signals that Python would lose.

Python handles a signal only when the main thread runs. One that arrives just before that thread starts to wait, or that
goes to another thread, is not handled until the wait ends. And an exception that a handler raises is dropped if the
thread happens to be in a finalizer, as it is at the end of every import.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from types import FrameType

from runpod_iac._deploy import signals
from runpod_iac._errors import Abandoned

_DELAY_SECONDS = 0.1


def redeliver() -> None:
    """From now on, wake the main thread shortly after each stopping signal, and repeat one that was dropped."""
    if not hasattr(signal, "SIGURG"):
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    main_thread, report = threading.get_ident(), sys.unraisablehook
    dropped: list[int] = []

    def remember_if_dropped(unraisable: sys.UnraisableHookArgs) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt | Abandoned) and signals.was_received():
            # Until it is repeated it has not come, or a command could act on it twice.
            dropped.append(number := signals.take_back())
            os.write(writer, bytes([number]))
        else:
            report(unraisable)

    def wake_main_thread() -> None:
        while numbers := os.read(reader, 512):
            if any(number in signals.STOP_SIGNALS for number in numbers):
                time.sleep(_DELAY_SECONDS)
                # Sending the same signal again would count as a second Ctrl-C. Nothing else uses this one.
                signal.pthread_kill(main_thread, signal.SIGURG)

    def repeat_if_dropped(_: int, frame: FrameType | None) -> None:
        if dropped and callable(handler := signal.getsignal(number := dropped.pop())):
            handler(number, frame)

    sys.unraisablehook = remember_if_dropped
    signal.signal(signal.SIGURG, repeat_if_dropped)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=wake_main_thread, daemon=True).start()
