"""Detects when a file of the stack, or of its code, is saved."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runpod_iac._stack.read.globbing import TooManyFoldersError, matching_files

Stamp = tuple[int, int, int] | None


def _stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino


class _Code:
    """The files that go into bundles. They are listed again only when a folder or a file has changed."""

    def __init__(self, list_paths: Callable[[], list[Path]]) -> None:
        self._list_paths = list_paths
        self._all: dict[Path, Stamp] = {}
        self._files: dict[Path, Stamp] | None = None

    def stamps(self) -> dict[Path, Stamp]:
        # A folder also changes when an editor or Python adds a file that no bundle includes. That does not count as a
        # save.
        if self._files is None or (now := {path: _stamp(path) for path in self._all}) != self._all:
            before = now if self._files is not None else {}
            self._all = {path: before[path] if path in before else _stamp(path) for path in self._list_paths()}
            self._files = {path: stamp for path, stamp in self._all.items() if stamp and not path.is_dir()}
        return self._files


class FileWatcher:
    """Compares the files on disk with their versions when the stack was last read."""

    def __init__(self, stack_file: Path, env_files: Iterable[Path]) -> None:
        self._stack_file = stack_file
        self._files = {stack_file, *env_files}
        self._globs: set[str] = set()
        self._loaded: dict[Path, Stamp] = {}
        self._latest: dict[Path, Stamp] = {}
        self._marked_at = 0
        self._code = _Code(list)

    def mark(self) -> None:
        """Record the files' versions. Call this before reading them, so that a save during the apply is noticed."""
        self._marked_at = time.time_ns()
        self._loaded = self._latest = self._stamps()

    def add(self, files: Iterable[Path], includes: Iterable[str] = ()) -> None:
        """Watch the files that the loader read or looked for.

        A file that is newer than the mark counts as changed, because the loader may have read its older version.
        """
        self._globs.update(includes)
        self._files.update(files)
        for path in {*self._files, *self._included()} - self._loaded.keys():
            stamp = _stamp(path)
            self._loaded[path] = stamp if stamp and stamp[0] < self._marked_at else None

    def follow_code(self, list_paths: Callable[[], list[Path]]) -> None:
        """Watch the files and folders that `list_paths` returns. Call this before the code is read."""
        old, self._code = self._code.stamps(), _Code(list_paths)
        kept = {path: stamp for path, stamp in self._loaded.items() if path not in old or path in self._files}
        self._loaded = self._latest = self._code.stamps() | kept

    @property
    def is_unchanged(self) -> bool:
        """Whether the last call of `changed` saw no difference at all."""
        return not self._differences()

    def _included(self) -> Iterator[Path]:
        for pattern in self._globs:
            with suppress(TooManyFoldersError):
                yield from matching_files(self._stack_file.parent, pattern)

    def _stamps(self) -> dict[Path, Stamp]:
        return self._code.stamps() | {path: _stamp(path) for path in {*self._files, *self._included()}}

    def changed(self) -> list[Path]:
        """Return the files that changed since the mark.

        Editors save in several steps, so a change is reported only when two polls in a row agree.
        """
        earlier, self._latest = self._latest, self._stamps()
        return self._differences() if earlier == self._latest else []

    def _differences(self) -> list[Path]:
        now, loaded = self._latest, self._loaded
        return [] if now == loaded else sorted(path for path in {*now, *loaded} if now.get(path) != loaded.get(path))
