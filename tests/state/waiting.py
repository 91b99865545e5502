"""Waiting for what another thread or process does to a lock."""

import time


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def raises(error, action):
    try:
        action()
    except error:
        return True
    return False
