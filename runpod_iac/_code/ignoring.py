"""The rules that keep a file out of a bundle: the lines of ignore files, and the names and contents that are no code.

In a checkout git reads .gitignore itself. Its lines are matched here only where git has no answer.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import tomli

from runpod_iac._code.spec import CodeError
from runpod_iac._files import display_path
from runpod_iac._redaction.unmistakable import private_keys
from runpod_iac._text import encoding_of

GIT_IGNORE, OWN_IGNORE = ".gitignore", ".rpctlignore"
LOCK_HEADER = "# Written by rpctl."

_NEVER_SHIPPED = frozenset({".git", ".rpctl", GIT_IGNORE, OWN_IGNORE})
_IGNORED_NAMES_TEXT = """
    .hg .svn .jj .idea .vscode .DS_Store Thumbs.db desktop.ini stack.schema.json
    __pycache__ .cache .coverage .hypothesis .ipynb_checkpoints .mypy_cache .pytest_cache .ruff_cache
    .venv venv .tox .nox .pixi .direnv node_modules
    .envrc .ssh .aws .gnupg .runpod .netrc .pypirc .git-credentials id_rsa id_dsa id_ecdsa id_ed25519
"""
_IGNORED_NAMES = frozenset(_IGNORED_NAMES_TEXT.split())
_IGNORED_PREFIXES = (".env.", ".env-", ".env_", ".#", "._", ".coverage.")
_IGNORED_SUFFIXES = (".env", ".key", ".p12", ".pfx", ".ppk", ".pyc", ".egg-info", ".swp", ".swo", ".swx", ".tmp", "~")
_TOOL_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_STARTS_AS_A_KEY = re.compile(rb"\s*+-----BEGIN [A-Z ]*PRIVATE KEY")
_STACK_TABLE = re.compile(r"^[ \t]*\[[ \t]*stack[ \t]*]", re.MULTILINE)
_NOT_LITERAL = re.compile(r"\[.*]|\\.?|[*?[ ]")


class SecretFiles(NamedTuple):
    """What a stack file says about where its secrets are. The paths are real paths."""

    named: set[str]
    """The files that some stage reads with `${file:...}`."""
    possible: set[str]
    """The files that a stage would read if it had another name, or were given another variable."""
    variables: set[str]
    """The names that any stage reads with `${env.NAME}`."""
    stages: set[str]


class _Rule:
    """One line of an ignore file."""

    def __init__(self, line: str, base: str) -> None:
        """`base` is the folder of that file, as the start of a path."""
        self.includes = line.startswith("!")
        pattern = line.removeprefix("!")
        self.is_for_folders = pattern.rstrip().endswith("/")
        self._pattern = pattern.rstrip()[:-1] if self.is_for_folders else pattern
        self._base = base
        self.last_part = self._pattern.rpartition("/")[2].rstrip()
        self.path = base + self._pattern.removeprefix("/").rstrip()
        # Most lines match nothing. Looking for this text in a name first saves the cost of compiling them.
        self.literal = max(_NOT_LITERAL.sub("*", self._pattern).rpartition("/")[2].split("*"), key=len)

    @cached_property
    def _regex(self) -> re.Pattern[str] | None:
        from pathspec import GitIgnoreSpec

        try:
            # With a `!` in front, a pattern that starts with `#` or `!` is still a pattern.
            patterns = GitIgnoreSpec.from_lines(["!" + self._pattern]).patterns
        except (ValueError, re.error):
            return None  # Git ignores a malformed line too.
        return next((getattr(pattern, "regex", None) for pattern in patterns), None)

    def matches(self, path: str, is_folder: bool) -> bool:
        if (self.is_for_folders and not is_folder) or not self._regex:
            return False
        match = self._regex.search(path[len(self._base) :])
        # pathspec also matches what is inside a matching folder. Git judges each level by itself.
        return match is not None and not match.groupdict().get("ps_d")


class Rules:
    """The lines that apply in one folder, from the ignore files of one name."""

    def __init__(self, file_name: str, lines: tuple[_Rule, ...] = ()) -> None:
        self._file_name = file_name
        self._lines = lines

    def entering(self, folder: str | Path, base: str) -> Rules:
        """Return these rules plus those of the folder's own file. `base` is the folder as the start of a path."""
        return Rules(self._file_name, self._lines + _read(os.path.join(folder, self._file_name), base))

    def ignore(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Return what the last matching line says, or None if no line matches."""
        for rule in reversed(self._lines):
            if rule.literal in name and rule.matches(path, is_folder):
                return not rule.includes
        return None

    def ask_for(self, path: str, name: str, is_folder: bool) -> bool:
        """Whether a line includes it by its exact name. A wildcard must not bring in a key by accident."""
        return name not in _NEVER_SHIPPED and any(
            rule.includes and rule.last_part == name and rule.matches(path, is_folder) for rule in self._lines
        )

    def ask_inside(self, folder: str) -> bool:
        """Whether a line includes something by a path through this folder."""
        return any(rule.includes and rule.path.startswith(f"{folder}/") for rule in self._lines)


def _read(path: str, base: str) -> tuple[_Rule, ...]:
    try:
        data = Path(path).read_bytes() if os.path.isfile(path) else b""
    except OSError as error:
        message = f"couldn't read {display_path(Path(path))}: {error.strerror}"
        raise CodeError("code", message, "Check its permissions.") from None
    lines = unicodedata.normalize("NFC", data.decode(encoding_of(data), "replace")).splitlines()
    return tuple(_Rule(line, base) for line in lines if line.strip("!/ ") and not line.startswith("#"))


def is_ignored_by_default(name: str) -> bool:
    """Whether the name is that of version control data, a cache, an editor's file, an env file or a key."""
    if name in _NEVER_SHIPPED or name in _IGNORED_NAMES:
        return True
    return name.startswith(_IGNORED_PREFIXES) or name.endswith(_IGNORED_SUFFIXES)


def is_hub_code(folder: str) -> bool:
    """Whether this is a `.runpod` folder with code in it, as Runpod's Hub allows. Others hold settings and keys."""
    return os.path.basename(folder) == ".runpod" and any(Path(folder).glob("**/*.py"))


def is_made_by_a_tool(names: Collection[str]) -> bool:
    """Whether a folder with these names in it is a virtual environment or a cache."""
    return any(mark in names for mark in _TOOL_FOLDER_MARKERS)


def is_private_key(name: str, data: bytes) -> bool:
    if name.endswith(".pem"):
        return b"PRIVATE KEY" in data or b"-----BEGIN" not in data
    if name.endswith(".py") or b"PRIVATE KEY" not in data:
        return False
    return bool(_STARTS_AS_A_KEY.match(data)) or any(private_keys(data.decode("latin-1")))


def is_rpctl_file(name: str, data: bytes) -> bool:
    """Whether this is a stack file, a lock or a saved plan. Writing one must not change the bundle of `.`."""
    if name.endswith(".toml"):
        return _is_stack(data.decode(encoding_of(data), "replace"))
    if name.endswith(".lock"):
        return data[:200].decode(encoding_of(data), "replace").startswith(LOCK_HEADER)
    return data.startswith(b"{") and b'\n "format_version": ' in data and b'\n "review": {' in data


def _is_stack(text: str) -> bool:
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        return bool(tomli.loads(text)["stack"]["name"])
    # A stack file with a mistake in it is still one.
    return bool(_STACK_TABLE.search(text))
