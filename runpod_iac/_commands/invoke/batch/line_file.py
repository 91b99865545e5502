"""A JSON Lines file that only grows, and that a kill may leave with half a last line."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from runpod_iac._api.client import Json
from runpod_iac._errors import RpctlError

_SYNC_SECONDS = 1.0


class Line(NamedTuple):
    number: int
    offset: int
    value: Any
    """None if the line is not JSON."""


class LineFile:
    """Safe to append to from several threads. A line survives a kill at once, and a power cut after about a second."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._synced_at = 0.0
        self._error: RpctlError | None = None
        self._torn_at: int | None = None
        self._lacks_line_end = False

    @property
    def is_empty(self) -> bool:
        with self.explaining():
            return not (self.path.exists() and self.path.stat().st_size)

    def lines(self, start: bytes) -> Iterator[Line]:
        """Yield all but blank lines and a torn last one. Every line that rpctl writes here begins with `start`."""
        offset = 0
        with self.explaining(), self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                value, is_whole = _parsed(line), line.endswith(b"\n")
                # A power cut can leave zeros where the last bytes should be.
                if value is None and not is_whole and start.startswith(line[: len(start)].rstrip(b"\0")):
                    self._torn_at = offset
                    return
                self._lacks_line_end = not is_whole
                if line.strip():
                    yield Line(number, offset, value)
                offset += len(line)

    def at(self, offsets: Iterable[int]) -> Iterator[Any]:
        with self.explaining(), self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield _parsed(file.readline())

    def open(self, *, anew: bool) -> None:
        """Get ready to append. Unless `anew`, read the lines first, so that a torn one is cut off."""
        with self.explaining():
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
            self._descriptor = os.open(self.path, flags, 0o666)
            if anew or self._torn_at is not None:
                os.ftruncate(self._descriptor, 0 if anew else self._torn_at or 0)
            elif self._lacks_line_end:
                os.write(self._descriptor, b"\n")

    def append(self, values: Iterable[Json]) -> None:
        data = memoryview(b"".join(map(as_line, values)))
        with self._lock:
            # Nothing may follow a line that a full disk has torn.
            if self._error or self._descriptor is None:
                raise self._error or RpctlError(f"{self.path} has been closed.")
            try:
                with self.explaining():
                    while data:
                        data = data[os.write(self._descriptor, data) :]
                    if time.monotonic() > self._synced_at + _SYNC_SECONDS:
                        os.fsync(self._descriptor)
                        self._synced_at = time.monotonic()
            except RpctlError as error:
                self._error = error
                raise

    def close(self) -> None:
        with self._lock, self.explaining():
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Check that its folder exists, is writable and has free space."
            raise RpctlError(f"Couldn't use {self.path}: {error.strerror or error}.", remedy) from None


def as_line(value: Json) -> bytes:
    """Letters are kept as they are, unless the text has something that other readers take for a line end."""
    text = json.dumps(value, ensure_ascii=False)
    return (text if text.isprintable() else json.dumps(value)).encode() + b"\n"


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
