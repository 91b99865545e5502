"""A signal ends the process wherever it lands."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, threading, weakref
from runpod_iac._cli import app, main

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
    "place", ["in_a_finalizer", "in_a_class_statement", "before_a_lock_is_taken_back", "in_another_thread"]
)
def test_a_signal_ends_a_wait(place):
    assert run(PROGRAM.format(place=place)) == (130, "")


def test_another_error_in_a_finalizer_is_still_reported():
    code, printed = run(PROGRAM.format(place="weakref.finalize(Thing(), divmod, 1, 0); in_a_finalizer"))
    assert (code, "ZeroDivisionError" in printed) == (130, True)
