"""Noticing that a file of the stack has been saved."""

from __future__ import annotations

import glob
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runpod_iac._errors import RpctlError
from runpod_iac._stack import limits
from runpod_iac._stack.files import parse_toml_file, read_text

Stamp = tuple[int, int, int] | None


def _stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino


class FileWatcher:
    def __init__(self, stack_file: Path, env_files: Iterable[Path]) -> None:
        self._stack_file = stack_file
        self._files = {stack_file, *env_files}
        self._globs: list[str] = []
        self._loaded: dict[Path, Stamp] = {}
        self._latest: dict[Path, Stamp] = {}
        self._marked_at = 0

    def mark(self) -> None:
        """Call it before the files are read, so that a save during the apply still counts."""
        self._marked_at, before = time.time_ns(), _stamp(self._stack_file)
        with suppress(RpctlError, AttributeError):
            document = parse_toml_file(self._stack_file, read_text(self._stack_file, limits.STACK_BYTES))
            include = document.get("stack", {}).get("include", [])
            patterns = include if isinstance(include, list) else [include]
            self._globs = [each.replace("\\", "/") for each in patterns if isinstance(each, str) and "\0" not in each]
        self._loaded = self._latest = self._stamps() | {self._stack_file: before}

    def add(self, files: Iterable[Path]) -> None:
        """Files that loading turned out to read. One that is newer than the mark may have been read too early."""
        for path in set(files) - self._loaded.keys():
            self._files.add(path)
            stamp = _stamp(path)
            self._loaded[path] = stamp if stamp and stamp[0] < self._marked_at else None

    def _stamps(self) -> dict[Path, Stamp]:
        folder = self._stack_file.parent
        names = (name for pattern in self._globs for name in glob.glob(pattern, root_dir=folder, recursive=True))
        included = (path for name in names if (path := folder / name).is_file())
        return {path: _stamp(path) for path in {*self._files, *included}}

    def changed(self) -> list[Path]:
        """Since the mark, once two looks in a row agree: an editor saves in several steps."""
        earlier, self._latest = self._latest, self._stamps()
        if earlier != self._latest:
            return []
        return sorted(path for path in {*earlier, *self._loaded} if earlier.get(path) != self._loaded.get(path))
