"""Ports for servers that are told theirs in advance."""

import random
import socket
from contextlib import suppress

# The system hands out ports from 32768 up, so it cannot give one of these to another test before the server starts.
_PORTS = range(12000, 32000)


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.SystemRandom().choice(_PORTS))) as listener:
            return listener.getsockname()[1]
