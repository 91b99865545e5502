"""Looking at the other stack files of a checkout. They are only parsed as TOML, and are never loaded as stacks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import tomli

from runpod_iac._errors import RpctlError
from runpod_iac._git import ask_git, git_output
from runpod_iac._stack.loader import read
from runpod_iac._stack.model import DEFAULT_STAGE
from runpod_iac._stack.read.overlay import Table, matching_stage
from runpod_iac._state.document import State
from runpod_iac._state.origin import checkout_of, path_in_checkout, repository_around
from runpod_iac._text import decode

_REFERENCE = re.compile(r"\$\{.*\}")


def _parse(file: Path) -> Table:
    with suppress(RpctlError):
        return read(file)[1] if os.path.isfile(file) else {}
    return {}


def _names_in(document: Table) -> set[str]:
    """Each `name` that the document gives its stack in any stage, as written. Empty if it is not a stack file."""
    with suppress(AttributeError):
        names = (table.get("stack", {}).get("name") for table in [document, *document.get("stage", {}).values()])
        return {name for name in names if isinstance(name, str)}
    return set()


def _may_give(written_names: Iterable[str], name: str) -> bool:
    patterns = (".*".join(map(re.escape, _REFERENCE.split(written))) for written in written_names)
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def may_be_named(file: Path, name: str) -> bool:
    """Whether the file's stack can have this name. A reference in its `name` matches any text."""
    return _may_give(_names_in(_parse(file)), name)


def declares_stage(file: Path, stage: str) -> bool:
    stages = _parse(file).get("stage")
    return stage == DEFAULT_STAGE or (isinstance(stages, dict) and matching_stage(stage, stages) is not None)


def is_outside_sparse_checkout(top: Path, path: str) -> bool:
    """Whether git tracks the file, and a sparse checkout leaves it off the disk."""
    return (ask_git(top, "ls-files", "-t", "--", path) or "").startswith("S")


def is_named_outside_sparse_checkout(top: Path, path: str, name: str) -> bool:
    """Like `may_be_named`, for a file that a sparse checkout leaves off the disk."""
    data = git_output(top, "cat-file", "blob", f":0:{path}") if is_outside_sparse_checkout(top, path) else None
    with suppress(ValueError):
        return _may_give(_names_in(tomli.loads(decode(data or b""))), name)
    return False


def files_named(name: str, own_file: Path, *, or_nearby: bool = False) -> list[Path]:
    """The other stack files in the checkout that have exactly this name.

    `or_nearby` also searches the current folder.
    """
    files = {*toml_files(own_file), *(Path.cwd().glob("*.toml") if or_nearby else ())}
    return [file for file in sorted(files) if not is_same_file(file, own_file) and name in _names_in(_parse(file))]


def file_of(state: State, own_file: Path) -> Path | None:
    """The file that wrote a state, if it is in this checkout and still has the state's name."""
    if state.origin:
        file = checkout_of(own_file) / state.origin.path
    elif state.file:
        file = own_file.with_name(f"{os.path.basename(state.file)}.toml")
    else:
        return None
    return file if is_inside(file, checkout_of(own_file)) and may_be_named(file, state.stack) else None


def is_same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return os.path.samefile(one, other)
    return False


def is_inside(file: Path, folder: Path) -> bool:
    """Whether the file is below the folder. Anyone who can write a state can put any path in it."""
    return "\0" not in str(file) and Path(os.path.realpath(file.parent)).is_relative_to(folder)


def toml_files(own_file: Path) -> list[Path]:
    """The TOML files of the checkout that git does not ignore. Without git, only those near the top."""
    top = checkout_of(own_file)
    arguments = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.toml")
    if repository_around(own_file) and (listed := ask_git(top, *arguments)) is not None:
        return [top / path for path in listed.split("\0") if path]
    beside = (top / path_in_checkout(own_file)).parent
    return [*top.glob("*.toml"), *top.glob("*/*.toml"), *beside.glob("*.toml")]
