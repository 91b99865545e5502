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


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Read up to `max_bytes`. Raises OSError, or TimeoutError if a pipe or a device does not end."""
    status = path.stat()
    if os.name == "nt" or stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        with path.open("rb") as file:
            # `read(n)` allocates n bytes, so the first read asks only for the size that the file reports.
            data = file.read(min(max_bytes, status.st_size + 1))
            return data + file.read(max_bytes - len(data)) if len(data) > status.st_size else data
    identity = (str(path.absolute()), status.st_ino)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        data = _drain(descriptor, max_bytes, is_pipe=stat.S_ISFIFO(status.st_mode))
    except TimeoutError:
        if identity not in _last_read:
            raise
        data = b""
    finally:
        os.close(descriptor)
    if data and len(data) < max_bytes:
        _last_read[identity] = data
    return data or _last_read.get(identity, b"")


def _drain(descriptor: int, max_bytes: int, *, is_pipe: bool) -> bytes:
    data, deadline = bytearray(), time.monotonic() + limits.PIPE_SECONDS
    # A named pipe also reads as empty before a writer opens it, so the writer is given a moment.
    may_lack_writer = is_pipe
    with selectors.SelectSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while len(data) < max_bytes:
            if time.monotonic() > deadline:
                raise TimeoutError(f"it is a pipe or a device, and it did not end within {limits.PIPE_SECONDS} seconds")
            try:
                chunk = os.read(descriptor, min(max_bytes - len(data), _CHUNK))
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
    del data[max_bytes:]
    return bytes(data)


def _has_writer(descriptor: int, data: bytearray) -> bool:
    """The only test for a writer is a read, so the byte that it returns is added to `data`."""
    try:
        data += os.read(descriptor, 1)
    except BlockingIOError:
        return True
    return bool(data)
