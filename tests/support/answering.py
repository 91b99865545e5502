"""Answering rpctl's question on a terminal, after something else has happened."""

import sys
from contextlib import contextmanager

import pytest

from runpod_iac._terminal import terminal


class _Keyboard:
    def __init__(self, answer, meanwhile):
        self._answer, self._meanwhile = answer, meanwhile

    def readline(self):
        self._meanwhile()
        return self._answer + "\n"


@contextmanager
def answering(answer, meanwhile=lambda: None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", _Keyboard(answer, meanwhile))
        patch.setattr(terminal, "is_terminal", lambda stream: stream is sys.stdin)
        yield
