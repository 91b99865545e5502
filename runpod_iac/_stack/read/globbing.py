"""Finding the files of an `include`. Unlike `glob.glob`, this enters a folder once, so a loop of links ends."""

from __future__ import annotations

import glob
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from runpod_iac._stack import limits


class TooManyFoldersError(Exception):
    """A glob reaches further than any stack would need."""


def matching_files(folder: Path, pattern: str) -> list[Path]:
    parts = PurePath(pattern.replace("\\", "/")).parts
    found, searched = [folder], 0
    for index, part in enumerate([*parts, "*"] if parts[-1:] == ("**",) else parts):
        folders = list(_distinct_folders(found, descend=part == "**"))
        if (searched := searched + len(folders)) > limits.FOLDERS:
            raise TooManyFoldersError
        if part == "**":
            found = folders
        elif index == 0 and PurePath(part).anchor:
            found = [Path(part)]
        else:
            found = [each / name for each in folders for name in sorted(glob.glob(part, root_dir=each))]
    return sorted(filter(os.path.isfile, found), key=str)


def _distinct_folders(paths: Iterable[Path], *, descend: bool) -> Iterator[Path]:
    waiting, seen = deque(paths), set[str]()
    while waiting and len(seen) <= limits.FOLDERS:
        if os.path.isdir(path := waiting.popleft()) and (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            yield path
            waiting += _subfolders(path) if descend else ()


def _subfolders(path: Path) -> list[Path]:
    """As in a shell, `**` leaves out hidden folders and those that cannot be read."""
    with suppress(OSError), os.scandir(path) as entries:
        return sorted(path / entry.name for entry in entries if entry.name[0] != "." and os.path.isdir(entry))
    return []
