"""A signal ends the process wherever it lands."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, threading, weakref
from runpod_iac._cli import app, main
from runpod_iac._commands.dev.interrupts import Interrupts
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned

class Thing:
    def __set_name__(self, *_):
        signal.raise_signal(signal.SIGTERM)

def in_a_finalizer():
    weakref.finalize(Thing(), signal.raise_signal, signal.SIGTERM)

def in_a_class_statement():
    class Owner:
        thing = Thing()

def before_a_lock_is_taken_back():
    with (lock := threading.Lock()):
        lock.release()
        signal.raise_signal(signal.SIGTERM)

def in_another_thread():
    threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()

def in_another_thread_during_dev():
    with Interrupts():
        in_another_thread()
        threading.Event().wait()

def ctrl_c_in_a_finalizer():
    weakref.finalize(Thing(), signal.raise_signal, signal.SIGINT)

def dropped_during_dev():
    with Interrupts() as interrupts:
        try:
            ctrl_c_in_a_finalizer()
            while not interrupts.has_any:
                pass
        except KeyboardInterrupt:
            pass
        # A repeat that came now would cut the clean-up short.
        threading.Event().wait(0.3)
        raise SystemExit(20 + interrupts.is_repeated)

def dropped_second_ctrl_c():
    try:
        with stopping_on_signals(threading.Event()):
            signal.raise_signal(signal.SIGINT)
            ctrl_c_in_a_finalizer()
            threading.Event().wait()
    except Abandoned:
        raise SystemExit(20)

def wait_for_ever(only):
    {place}()
    threading.Event().wait()

app.build = wait_for_ever
main()
"""


def run(program):
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=False)
    return ended.returncode, ended.stderr


@pytest.mark.parametrize(
    "place",
    [
        "in_a_finalizer",
        "in_a_class_statement",
        "before_a_lock_is_taken_back",
        "in_another_thread",
        "in_another_thread_during_dev",
    ],
)
def test_a_signal_ends_a_wait(place):
    assert run(PROGRAM.format(place=place)) == (130, "")


@pytest.mark.parametrize("place", ["dropped_during_dev", "dropped_second_ctrl_c"])
def test_a_ctrl_c_that_is_dropped_counts_once(place):
    assert run(PROGRAM.format(place=place)) == (20, "")


def test_another_error_in_a_finalizer_is_still_reported():
    code, printed = run(PROGRAM.format(place="weakref.finalize(Thing(), divmod, 1, 0); in_a_finalizer"))
    assert (code, "ZeroDivisionError" in printed) == (130, True)
