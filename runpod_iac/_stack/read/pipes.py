"""Reading something that is not a regular file, such as `--env-file <(vault ...)`, without waiting for ever."""

from __future__ import annotations

import os
import selectors
import stat
import time
from pathlib import Path

from runpod_iac._stack import limits

_CHUNK = 1 << 20
_last_read: dict[tuple[str, int], bytes] = {}
"""A command may load its stack twice, and a pipe gives its content only once."""


def read_bytes(path: Path, most: int) -> bytes:
    """Up to `most` bytes. Raises OSError, and TimeoutError if a pipe or a device does not come to an end."""
    status = path.stat()
    if os.name == "nt" or stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        with path.open("rb") as file:
            # A read sets aside all the memory that it asks for, so it first asks for what the file seems to hold.
            data = file.read(min(most, status.st_size + 1))
            return data + file.read(most - len(data)) if len(data) > status.st_size else data
    identity = (str(path.absolute()), status.st_ino)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        data = _drain(descriptor, most, is_pipe=stat.S_ISFIFO(status.st_mode))
    except TimeoutError:
        if identity not in _last_read:
            raise
        data = b""
    finally:
        os.close(descriptor)
    if data and len(data) < most:
        _last_read[identity] = data
    return data or _last_read.get(identity, b"")


def _drain(descriptor: int, most: int, *, is_pipe: bool) -> bytes:
    data, deadline = bytearray(), time.monotonic() + limits.PIPE_SECONDS
    # A named pipe that nobody has opened yet reads as empty too, so its writer is given a moment to come.
    may_lack_writer = is_pipe
    with selectors.SelectSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while len(data) < most:
            if time.monotonic() > deadline:
                raise TimeoutError(f"it is a pipe or a device, and it did not end within {limits.PIPE_SECONDS} seconds")
            try:
                chunk = os.read(descriptor, min(most - len(data), _CHUNK))
            except BlockingIOError:
                may_lack_writer = False
                selector.select(deadline - time.monotonic())
                continue
            if chunk:
                data += chunk
            elif not may_lack_writer:
                break
            elif not selector.select(limits.PIPE_WRITER_SECONDS) and not _has_writer(descriptor, data):
                raise TimeoutError("it is a named pipe, and nothing is writing to it")
            may_lack_writer = False
    del data[most:]
    return bytes(data)


def _has_writer(descriptor: int, data: bytearray) -> bool:
    """Asking is reading, so whatever has just arrived is added to `data`."""
    try:
        data += os.read(descriptor, 1)
    except BlockingIOError:
        return True
    return bool(data)
