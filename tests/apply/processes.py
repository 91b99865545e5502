"""Real rpctl processes, and holding their requests so that a test acts at an exact moment."""

import threading
from contextlib import ExitStack

from tests.support.process import served, start
from tests.support.world import Result

PATIENCE = 120
"""Seconds after which a test gives up. Nothing is expected to take nearly as long."""


class Hold:
    """A handler that keeps a request's answer back, after its effect, until it is released."""

    def __init__(self):
        self._reached, self._released = threading.Event(), threading.Event()
        self.release = self._released.set

    def __call__(self, request, forward):
        response = forward()
        self._reached.set()
        self._released.wait(PATIENCE)
        return response

    def reached(self):
        assert self._reached.wait(PATIENCE)


class Processes(ExitStack):
    """Serves the rig's account on loopback. Whatever was started or held ends with the test."""

    def __init__(self, rig):
        super().__init__()
        self._rig = rig
        self.variables = self.enter_context(served(rig))
        rig.settings.pod_start = 0

    def hold(self, method, path):
        hold = Hold()
        self.callback(hold.release)
        self._rig.on(method, path, hold)
        return hold

    def start(self, *arguments, folder=None, **variables):
        process = self.enter_context(start(folder or self._rig.folder, self.variables | variables, *arguments))
        self.callback(process.kill)
        return process


def finish(process):
    out, err = process.communicate(timeout=PATIENCE)
    assert "Traceback" not in err and "a bug in rpctl" not in err, err
    return Result(process.returncode, out, err)


def read_until(stream, text):
    assert any(text in line for line in iter(stream.readline, "")), f"the process ended without saying {text!r}"
