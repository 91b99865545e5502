"""A file on this machine, read in pieces, and whether a volume's file has the same content."""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from runpod_iac._api.bodies import MIB
from runpod_iac._api.gateway.entry import Entry
from runpod_iac._api.gateway.protocol import Body
from runpod_iac._errors import RpctlError, StoppedError

Advance = Callable[[int], None]
"""Is told each number of bytes that has moved."""

PART_BYTES = 16 * MIB
"""A larger file goes up in parts. Runpod's proxy times out on parts that are much larger."""

MD5 = re.compile(r"[0-9a-f]{32}")
_PIECE_BYTES = MIB // 4
_MAX_PARTS = 10_000
_FEW_PARTS = 1000
# The AWS CLI, Runpod's SDK and rclone use these.
_USUAL_PART_BYTES = (8 * MIB, 64 * MIB, 5 * MIB)


def part_size(size: int) -> int:
    """The gateway has failed to join thousands of parts, so a very large file gets larger ones."""
    return PART_BYTES if size <= _FEW_PARTS * PART_BYTES else max(4 * PART_BYTES, -(-size // _MAX_PARTS))


class ChangedError(RpctlError):
    def __init__(self) -> None:
        super().__init__("it changed while it was being copied", "Copy it again when nothing writes to it.")


class LocalFile:
    """A file as it was when this was made. It remembers its checksums, and reading it ends once `stop` is set."""

    def __init__(self, path: Path, stop: threading.Event | None) -> None:
        self.path = path
        self._stop = stop
        self._version = _version(path)
        self.size = self._version[0]
        self._md5s: dict[tuple[int, int], bytes] = {}

    @property
    def is_small(self) -> bool:
        """Whether it goes up in one request."""
        return self.size <= PART_BYTES

    def ensure_unchanged(self) -> None:
        if _version(self.path) != self._version:
            raise ChangedError

    def parts(self, each: int) -> list[tuple[int, int]]:
        """The start and the length of each part."""
        return [(start, min(each, self.size - start)) for start in range(0, self.size, each)]

    def pieces(self, start: int, length: int) -> Iterator[bytes]:
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(start)
                while length:
                    if self._stop and self._stop.is_set():
                        raise StoppedError
                    if not (piece := file.read(min(length, _PIECE_BYTES))):
                        raise ChangedError
                    length -= len(piece)
                    yield piece
        except OSError as error:
            # An OSError in the middle of a request would be taken for the network's.
            raise RpctlError(f"it cannot be read: {error.strerror}", "Check the file and its permissions.") from None

    def body(self, start: int, length: int, advance: Advance) -> Body:
        if length <= _PIECE_BYTES:
            body = Body.of(b"".join(self.pieces(start, length)))
            advance(length)
        else:
            md5, sha256 = hashlib.md5(usedforsecurity=False), hashlib.sha256()
            for piece in self.pieces(start, length):
                md5.update(piece)
                sha256.update(piece)
            body = Body(_Part(self, start, length, advance), length, md5.digest(), sha256.hexdigest())
        self._md5s[start, length] = body.md5
        return body

    def md5(self, start: int, length: int) -> bytes:
        if (start, length) not in self._md5s:
            md5 = hashlib.md5(usedforsecurity=False)
            for piece in self.pieces(start, length):
                md5.update(piece)
            self._md5s[start, length] = md5.digest()
        return self._md5s[start, length]

    def matches(self, entry: Entry | None) -> bool:
        """Whether the entry proves that its file has this content. Sizes and times alone never do."""
        if not entry or entry.is_folder or entry.size != self.size:
            return False
        if not self.size:
            return True
        if MD5.fullmatch(entry.etag):
            return entry.etag == self.md5(0, self.size).hex()
        # The ETag of a file that went up in parts is the MD5 of their MD5s, and their number.
        digest, _, count = entry.etag.partition("-")
        for each in dict.fromkeys([part_size(self.size), *_USUAL_PART_BYTES]):
            if count == str(-(-self.size // each)):
                md5s = b"".join(self.md5(*part) for part in self.parts(each))
                if digest == hashlib.md5(md5s, usedforsecurity=False).hexdigest():
                    return True
        return False


class _Part(httpx.SyncByteStream):
    """Part of a file, which is read again for each attempt to send it. Only new ground counts as progress."""

    def __init__(self, file: LocalFile, start: int, length: int, advance: Advance) -> None:
        self._file = file
        self._range = start, length
        self._advance = advance
        self._furthest = 0

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for piece in self._file.pieces(*self._range):
            yield piece
            sent += len(piece)
            self._advance(max(sent - self._furthest, 0))
            self._furthest = max(sent, self._furthest)


def _version(path: Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
