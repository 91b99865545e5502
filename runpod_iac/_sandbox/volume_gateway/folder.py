"""A volume's folder, seen as S3 keys."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runpod_iac._sandbox.volume_gateway.answers import S3Error

PARTS = ".s3compat_uploads"
_PIECE_BYTES = 1 << 20
# Adding up a volume for each small file would make copying many of them take quadratic time.
_COUNTED_FROM_BYTES = 1 << 20

ETags = dict[tuple[Path, int, int], str]
"""The ETags that are known, by a file's path, size and time."""


class Folder:
    """The files of one volume. No key and no link leads outside it."""

    def __init__(self, top: Path, capacity: int, etags: ETags) -> None:
        self.top = top.resolve()
        self._capacity = capacity
        self._etags = etags

    def path(self, key: str) -> Path:
        names = key.removesuffix("/").split("/")
        if "\0" in key or {"", ".", ".."}.intersection(names) or not self._is_inside(path := self.top.joinpath(*names)):
            raise S3Error(400, "InvalidArgument")
        return path

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.top)

    def keys(self, prefix: str, *, recursive: bool) -> Iterator[str]:
        """The keys that start with `prefix`. A folder's ends in a slash. A recursive listing has only empty ones."""
        parent = prefix[: prefix.rfind("/") + 1]
        try:
            children = list(os.scandir(self.path(parent) if parent else self.top))
        except OSError:
            return
        if not children and parent and parent == prefix:
            yield parent
        for child in children:
            if not (key := parent + child.name).startswith(prefix):
                continue
            if child.is_dir(follow_symlinks=False):
                yield from self.keys(f"{key}/", recursive=True) if recursive else [f"{key}/"]
            elif child.is_file() and (not child.is_symlink() or self._is_inside(Path(child))):
                yield key

    def has_etag(self, path: Path) -> bool:
        return _version(path) in self._etags

    def etag(self, path: Path) -> str:
        """A file that came through a mount has none until it is first asked for."""
        if (version := _version(path)) not in self._etags:
            self._etags[version] = digest(path, "md5").hex()
        return f'"{self._etags[version]}"'

    def make(self, folder: Path) -> None:
        for each in reversed([folder, *folder.parents][: len(folder.parts) - len(self.top.parts)]):
            each.mkdir(0o750, exist_ok=True)

    def write(self, path: Path, pieces: Iterable[bytes], etag: str) -> None:
        """Replace a file at once. It gets mode 600. Room is not checked first, so a full volume shows only now."""
        self.make(path.parent)
        descriptor, temporary = tempfile.mkstemp(dir=self.top.parent)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(pieces)
            size = os.path.getsize(temporary)
            if size >= _COUNTED_FROM_BYTES and self._used() + size > self._capacity:
                raise S3Error(507, "InsufficientStorage")
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        self._etags[_version(path)] = etag

    def _used(self) -> int:
        used = 0
        for folder, _, names in os.walk(self.top):
            for name in names:
                with suppress(OSError):
                    used += os.lstat(os.path.join(folder, name)).st_size
        return used


def digest(path: Path, algorithm: str) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).digest()


def pieces_of(path: Path, start: int, length: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while piece := file.read(min(length, _PIECE_BYTES)):
            length -= len(piece)
            yield piece


def _version(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path, status.st_size, status.st_ctime_ns
