"""Who ran a command, and from which checkout."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runpod_iac._engine import code
from runpod_iac._stack.model import Stack
from runpod_iac._state.holder import user_name

_ACTORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_OTHER_ACTORS = (
    "BUILDKITE_BUILD_CREATOR",
    "CIRCLE_USERNAME",
    "BUILD_REQUESTEDFOR",  # Azure Pipelines
    "BUILD_USER_ID",  # Jenkins
)
_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA")
_GIT_TIMEOUT = 5
# The local state may be committed, and then every apply would leave an edit behind.
_NOT_THE_STATE = ":(top,exclude,glob)**/.rpctl/**"


class Provenance(NamedTuple):
    """What the history says about the origin of a run."""

    who: str
    """Scripts compare it with a login, so its sources stay those of the first release."""
    author: str | None
    """A better name for the person than the login, which is often `root` or shared."""
    commit: str | None
    dirty: bool | None
    """Whether the checkout had uncommitted edits. None if git could not tell."""


def provenance(stack: Stack, environ: Mapping[str, str]) -> Provenance:
    folder = stack.path.parent
    actor = _first(environ, _ACTORS)
    author = None if actor else _first(environ, _OTHER_ACTORS) or _git_user(folder)
    commit = _git(folder, "rev-parse", "HEAD")
    dirty = _is_dirty(stack) if commit else None
    return Provenance(actor or user_name(), author, commit or _first(environ, _COMMITS), dirty)


def _git_user(folder: Path) -> str | None:
    return _git(folder, "config", "user.name") or _git(folder, "config", "user.email") or None


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(environ.get, names)), None)


def _is_dirty(stack: Stack) -> bool | None:
    """A file that git does not track counts only if it is deployed, so that a saved plan or a log does not."""
    folder, status = stack.path.parent, ("status", "--porcelain")
    edited = _git(folder, *status, "--untracked-files=no", "--", ":/", _NOT_THE_STATE)
    if edited != "" or not (top := _git(folder, "rev-parse", "--show-toplevel")):
        return True if edited else None
    inside = [f":(literal){path}" for path in _deployed(stack) if path.is_relative_to(Path(top).resolve())]
    added = _git(folder, *status, "--untracked-files=all", "--", *inside, _NOT_THE_STATE) if inside else ""
    return None if added is None else bool(added)


def _deployed(stack: Stack) -> Iterator[Path]:
    # The stack's other files hold secrets, which are not meant to be committed.
    yield from (path.resolve() for path in stack.files if path == stack.path or path.suffix == ".toml")
    if not (stack.is_revision or stack.problems):
        yield from {(spec.folder / spec.code).resolve() for spec in code.specs_of(stack).values()}


def _git(folder: Path, *arguments: str) -> str | None:
    """What it printed, or None if it failed. Without optional locks, `status` leaves the index as it is."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_TIMEOUT)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None
