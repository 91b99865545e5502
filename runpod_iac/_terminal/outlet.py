"""Writes to a file descriptor without ever waiting for its reader."""

from __future__ import annotations

import os
import select
import signal
import stat
import threading
import time
from collections import deque
from contextlib import suppress
from typing import IO

MAX_IN_MEMORY = 4 << 20
MAX_ON_DISK = 1 << 30
_BLOCK = 1 << 16


class Backlog:
    """A queue of unwritten bytes. The first ones are kept in memory, and the rest in an unnamed temporary file."""

    def __init__(self) -> None:
        self.dropped = 0
        """The number of bytes that were dropped because the queue was full."""
        self._blocks: deque[memoryview] = deque()
        self._in_memory = 0
        self._file: IO[bytes] | None = None
        self._read_at = self._write_at = 0

    def __len__(self) -> int:
        return self._in_memory + self._write_at - self._read_at

    def add(self, data: bytes) -> None:
        if self._write_at == 0 and self._in_memory < MAX_IN_MEMORY:
            self._keep(data)
        elif self._write_at + len(data) > MAX_ON_DISK or not self._spill(data):
            self.dropped += len(data)

    def first(self, limit: int) -> bytes:
        """Return up to `limit` bytes from the front, without removing them."""
        if not self._blocks and self._file and self._write_at:
            self._keep(os.pread(self._file.fileno(), min(_BLOCK, self._write_at - self._read_at), self._read_at))
            self._read_at += self._in_memory
            if self._read_at == self._write_at:
                self._read_at = self._write_at = 0
        found = bytearray()
        for block in self._blocks:
            found += block[: limit - len(found)]
            if len(found) == limit:
                break
        return bytes(found)

    def remove(self, count: int) -> None:
        self._in_memory -= count
        while count:
            block = self._blocks.popleft()
            if len(block) > count:
                self._blocks.appendleft(block[count:])
            count -= min(len(block), count)

    def clear(self) -> None:
        self._blocks.clear()
        self._in_memory = self._read_at = self._write_at = 0

    def descriptors(self) -> list[int]:
        return [self._file.fileno()] if self._file else []

    def _keep(self, data: bytes) -> None:
        self._in_memory += len(data)
        # Many short lines are joined, as each block costs far more memory than its bytes.
        if self._blocks and len(self._blocks[-1]) + len(data) <= select.PIPE_BUF:
            data = bytes(self._blocks.pop()) + data
        self._blocks.append(memoryview(data))

    def _spill(self, data: bytes) -> bool:
        import tempfile

        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), data, self._write_at) < len(data):
                return False
        except OSError:
            return False
        self._write_at += len(data)
        return True


class Outlet:
    """A pipe, terminal or file. `send` returns at once, and a thread writes as fast as the reader takes it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.error: OSError | None = None
        """The error that ended writing, if there was one."""
        self.backlog = Backlog()
        self.moved_at = time.monotonic()
        """When the reader last took some bytes, or when the backlog began."""
        self._is_behind = False
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        # A writable pipe accepts PIPE_BUF bytes without blocking.
        self._write_size = _BLOCK if stat.S_ISREG(os.fstat(descriptor).st_mode) else select.PIPE_BUF
        threading.Thread(target=self._keep_writing, name="output", daemon=True).start()

    def send(self, data: bytes) -> None:
        with self._changed:
            if data and not self.error:
                self.moved_at = self.moved_at if self.backlog else time.monotonic()
                self.backlog.add(data)
                self._changed.notify_all()

    def wait(self, seconds: float) -> bool:
        """Wait until everything is written, and return False if that takes longer than `seconds`."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.backlog, seconds)

    def let_catch_up(self, seconds: float) -> None:
        """Wait briefly for the reader, unless the previous wait timed out."""
        self._is_behind = not self.wait(0 if self._is_behind else seconds)

    def hand_over(self) -> None:
        """Leave the backlog to a child process, which ends when the reader has taken it all or has gone."""
        # Only a terminal can block in the middle of a write, and then a few lines may be repeated.
        self._writing.acquire(timeout=0.2)
        with self._changed, suppress(OSError):
            if not self.backlog or os.fork():
                return
            try:
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    signal.signal(number, signal.SIG_DFL)
                # The child must not hold the other stream open, because its reader waits for it to close.
                _close_all_except([self.descriptor, *self.backlog.descriptors()])
                while data := self.backlog.first(self._write_size):
                    select.select([], [self.descriptor], [])
                    self.backlog.remove(self._write(data))
            finally:
                os._exit(0)

    def _keep_writing(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self.backlog)
                    data = self.backlog.first(self._write_size)
                select.select([], [self.descriptor], [])
                with self._writing:
                    written = self._write(data)
                    with self._changed:
                        self.backlog.remove(written)
                        self.moved_at = time.monotonic() if written else self.moved_at
                        self._changed.notify_all()
        except OSError as error:
            with self._changed:
                self.error = error
                self.backlog.clear()
                self._changed.notify_all()

    def _write(self, data: bytes) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:
            time.sleep(0.01)
            return 0


def _close_all_except(kept: list[int]) -> None:
    for descriptor in range(max(*kept, 255) + 1):
        if descriptor not in kept:
            with suppress(OSError):
                os.close(descriptor)
