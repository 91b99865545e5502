"""Who is running rpctl. The lock, the history and the list of stages all take the name from here."""

from __future__ import annotations

import getpass
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LOGINS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_AUTHORS = (
    "BUILDKITE_BUILD_CREATOR",
    "CIRCLE_USERNAME",
    "BUILD_REQUESTEDFOR",  # Azure Pipelines
    "BUILD_USER_ID",  # Jenkins
)
_GIT_SECONDS = 5


class Person(NamedTuple):
    """Someone who runs a command."""

    who: str
    """Scripts compare it with a login, so its sources stay those of the first release."""
    author: str | None = None
    """A better name for the person than the login, which is often `root` or shared."""

    @property
    def name(self) -> str:
        """What people are shown."""
        return self.author or self.who


def current_person(folder: Path, environ: Mapping[str, str]) -> Person:
    """Whoever started the CI job, or else git's user in that folder, or else the login."""
    if login := _first(environ, _LOGINS):
        return Person(login)
    return Person(user_name(), _first(environ, _AUTHORS) or _git_user(folder))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return "unknown"


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(environ.get, names)), None)


def _git_user(folder: Path) -> str | None:
    command = ["git", "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
        entries = (entry.partition("\n") for entry in done.stdout.decode(errors="replace").split("\0"))
        return _first({key: value.strip() for key, _, value in entries}, ("user.name", "user.email"))
    return None
