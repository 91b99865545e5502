"""Who ran a command, and from which checkout."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runpod_iac._deploy.code import attach
from runpod_iac._git import ask_git
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Lineage
from runpod_iac._state.hashes import plain_hash
from runpod_iac._state.origin import repository_around
from runpod_iac._state.person import current_person, first_set

_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA")
# The local state may be committed, and then every apply would leave an edit behind.
_NOT_THE_STATE = ":(top,exclude,glob)**/.rpctl/**"

_MAX_ANCESTORS = 100
ANCESTOR_DIGITS = 10


class Provenance(NamedTuple):
    """What the history says about the origin of a run."""

    who: str
    """This and `author` are those of a `Person`."""
    author: str | None
    commit: str | None
    dirty: bool | None
    """Whether the checkout had uncommitted edits. None if git could not tell."""
    lineage: Lineage | None


def provenance(stack: Stack, environ: Mapping[str, str]) -> Provenance:
    folder = stack.path.parent
    commit = ask_git(folder, "rev-parse", "HEAD") if repository_around(stack.path) else None
    dirty = _is_dirty(stack) if commit else None
    lineage = _lineage(folder) if commit else None
    return Provenance(*current_person(folder, environ), commit or first_set(environ, _COMMITS), dirty, lineage)


def _is_dirty(stack: Stack) -> bool | None:
    """A file that git does not track counts only if it is deployed, so that a saved plan or a log does not."""
    folder, status = stack.path.parent, ("status", "--porcelain")
    edited = ask_git(folder, *status, "--untracked-files=no", "--", ":/", _NOT_THE_STATE)
    if edited != "" or not (top := ask_git(folder, "rev-parse", "--show-toplevel")):
        return True if edited else None
    inside = [f":(literal){path}" for path in _deployed(stack) if path.is_relative_to(Path(top).resolve())]
    added = ask_git(folder, *status, "--untracked-files=all", "--", *inside, _NOT_THE_STATE) if inside else ""
    return None if added is None else bool(added)


def _deployed(stack: Stack) -> Iterator[Path]:
    # The stack's other files hold secrets, which are not meant to be committed.
    yield from (path.resolve() for path in stack.files if path == stack.path or path.suffix == ".toml")
    if not (stack.is_revision or stack.problems):
        yield from {(spec.folder / spec.code).resolve() for spec in attach.specs_of(stack).values()}


def _lineage(folder: Path) -> Lineage | None:
    listed = ask_git(folder, "rev-list", "--timestamp", f"--max-count={_MAX_ANCESTORS}", "HEAD", "--")
    if not listed:
        return None
    (time, _), *ancestors = (line.split() for line in listed.splitlines())
    return Lineage(int(time), checkout_id(folder), " ".join(commit[:ANCESTOR_DIGITS] for _, commit in ancestors))


def checkout_id(folder: Path) -> str:
    """A hash that tells this clone from others."""
    return plain_hash([socket.gethostname(), str(folder.resolve())])
