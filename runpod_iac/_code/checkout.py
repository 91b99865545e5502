"""Asks git which files a checkout has, and for the executable bits and line ends that the disk does not show.

Windows has no executable bit, and git there usually ends lines with CRLF. Both would give the same commit another
digest than on Linux, and a shell script that cannot run. So in such a checkout git's index decides.
"""

from __future__ import annotations

import os
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runpod_iac._code.spec import CodeError
from runpod_iac._files import display_path
from runpod_iac._git import ask_git, git_environment, repository_root, run_git

_SETTINGS = r"^core\.(filemode|autocrlf|eol)$"
_GIT_TIMEOUT = 60
_EXECUTABLE, _SUBMODULE = "100755", "160000"
_IGNORES_CASE = sys.platform in ("darwin", "win32")


class _Tracked(NamedTuple):
    """How git stores one file."""

    mode: str
    has_converted_lines: bool


class Checkout:
    """What git says about the files under one folder. All paths are real and absolute."""

    def __init__(self, folder: Path) -> None:
        self.root = repository_root(folder)
        said = self.root and ask_git(self.root, "config", "--get-regexp", _SETTINGS)
        config = {key: value for key, _, value in (line.partition(" ") for line in (said or "").lower().splitlines())}
        self._has_modes = os.name != "nt" and config.get("core.filemode") != "false"
        self._may_convert_lines = (
            not self._has_modes or config.get("core.autocrlf") == "true" or config.get("core.eol") == "crlf"
        )
        self._tracked: dict[str, _Tracked] = {}
        self._tracked_paths: set[str] = set()
        self._untracked_paths: set[str] = set()

    def read(self, folder: str, name: str = ".") -> bool:
        """List a folder, or one name in it. Return False if it is in no checkout, or git is not installed."""
        if not repository_root(Path(folder)):
            return False
        line_ends = ["--eol"] if self._may_convert_lines else []
        if (tracked := _list_files(folder, name, "--stage", *line_ends)) is None:
            return False
        for row in tracked:
            entry, *ends, path = row.split("\t", 1 + len(line_ends))
            # A file whose attributes ask for CRLF has it in every checkout.
            is_converted = any(each.split()[:2] == ["i/lf", "w/crlf"] and "eol=crlf" not in each for each in ends)
            self._tracked[_add(self._tracked_paths, folder, path)] = _Tracked(entry.partition(" ")[0], is_converted)
        untracked = _list_files(folder, name, "--others", "--exclude-standard")
        for path in untracked or ():
            _add(self._untracked_paths, folder, path)
        return untracked is not None

    def tracks(self, path: str) -> bool:
        """Whether git tracks this file, or any file in this folder."""
        return _key(path) in self._tracked_paths

    def could_add(self, path: str) -> bool:
        """Whether this is a new file that git does not ignore, or a folder with one in it."""
        return _key(path) in self._untracked_paths

    def ignores_folder(self, folder: Path) -> bool:
        if not self.root or folder == self.root:
            return False
        path = f"./{folder.relative_to(self.root).as_posix()}"
        return ask_git(self.root, "check-ignore", "--no-index", "--quiet", path) is not None

    def is_submodule(self, folder: str) -> bool:
        tracked = self._tracked.get(_key(folder))
        return tracked is not None and tracked.mode == _SUBMODULE

    def index_folders(self) -> list[str]:
        """Return the folder that changes when `git add` or `git rm` is run, if there is one."""
        if not self.root:
            return []
        folder = self.root / ".git"
        with suppress(OSError):
            # In a linked work tree or a submodule, `.git` is a file that names the folder.
            folder = self.root / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
        return [str(folder)] if os.path.isdir(folder) else []

    def as_committed(self, path: str, data: bytes, mode: int) -> tuple[bytes, bool]:
        """Return the content and the executable bit that the file has in a checkout on Linux."""
        tracked = self._tracked.get(_key(path))
        if tracked and tracked.has_converted_lines:
            data = data.replace(b"\r\n", b"\n")
        if self._has_modes:
            return data, bool(mode & 0o100)
        return data, tracked.mode == _EXECUTABLE if tracked else data.startswith(b"#!")


def _list_files(folder: str, name: str, *options: str) -> list[str] | None:
    arguments = ("--no-optional-locks", "--literal-pathspecs", "ls-files", "-z", *options, "--", name)
    try:
        result = run_git(arguments, Path(folder), git_environment(), timeout=_GIT_TIMEOUT)
    except OSError:
        return None
    if result.code == 0:
        return [row for row in os.fsdecode(result.out).split("\0") if row]
    if "not a git repository" in result.err:
        return None
    # Going on without git's list would deploy other files than a working checkout of the same commit does.
    message = f"git cannot list the files in {display_path(Path(folder))}: {' '.join(result.err.split()).rstrip('.')}"
    raise CodeError("code", message, "Fix that, so that `git status` works there.")


def _add(paths: set[str], folder: str, path: str) -> str:
    """Add a path that git printed and the folders above it, and return its key."""
    key = above = _key(os.path.normpath(f"{folder}/{path}"))
    while above and above not in paths:
        paths.add(above)
        above = above.rpartition(os.sep)[0]
    return key


def _key(path: str) -> str:
    """On macOS and Windows, git's index and the disk may spell one name with other accents or in another case."""
    composed = unicodedata.normalize("NFC", path)
    return composed.lower() if _IGNORES_CASE else composed
