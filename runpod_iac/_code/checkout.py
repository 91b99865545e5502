"""Asks git for the executable bits and line ends that the files on disk do not show.

Windows has no executable bit, and git there usually ends lines with CRLF. Both would give the same commit another
digest than on Linux, and a shell script that cannot run. So in such a checkout git's index decides.
"""

from __future__ import annotations

import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runpod_iac._git import ask_git, repository_root

_NO_MODES = re.compile(rb"(?im)^\s*filemode\s*=\s*false")
_CONVERTS_LINES = re.compile(rb"(?im)^\s*(autocrlf\s*=\s*true|eol\s*=\s*crlf)")
_GIT_TIMEOUT = 60


class Tracked(NamedTuple):
    """How git stores one file."""

    is_executable: bool
    has_converted_lines: bool


class Checkout:
    """Gives each file under a folder the executable bit and the line ends that it has in a checkout on Linux."""

    def __init__(self, folder: Path) -> None:
        root = repository_root(folder)
        config = _config(root) if root else b""
        self._has_modes = os.name != "nt" and not _NO_MODES.search(config)
        differs = not self._has_modes or _CONVERTS_LINES.search(config)
        self._tracked = _tracked(folder) if root and differs else {}

    def as_committed(self, path: str, data: bytes, mode: int) -> tuple[bytes, bool]:
        tracked = self._tracked.get(path)
        if tracked and tracked.has_converted_lines:
            data = data.replace(b"\r\n", b"\n")
        if self._has_modes:
            return data, bool(mode & 0o100)
        return data, tracked.is_executable if tracked else data.startswith(b"#!")


def _config(root: Path) -> bytes:
    """Return git's settings as unparsed text, which is enough to tell whether git must be run."""
    found = b""
    for path in (root / ".git" / "config", Path(os.path.expanduser("~/.gitconfig"))):
        with suppress(OSError):
            found += path.read_bytes() + b"\n"
    return found


def _tracked(folder: Path) -> dict[str, Tracked]:
    listing = ask_git(folder, "ls-files", "--stage", "--eol", "-z", timeout=_GIT_TIMEOUT) or ""
    found = {}
    for row in filter(None, listing.split("\0")):
        entry, line_ends, path = row.split("\t", 2)
        # A file whose attributes ask for CRLF has it in every checkout.
        is_converted = line_ends.split()[:2] == ["i/lf", "w/crlf"] and "eol=crlf" not in line_ends
        found[unicodedata.normalize("NFC", path)] = Tracked(entry.startswith("100755"), is_converted)
    return found
