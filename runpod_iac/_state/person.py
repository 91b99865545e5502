"""Who is running rpctl. The lock, the history and the list of stages all take the name from here."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from runpod_iac._git import ask_git

_LOGINS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_AUTHORS = (
    "BUILDKITE_BUILD_CREATOR",
    "CIRCLE_USERNAME",
    "BUILD_REQUESTEDFOR",  # Azure Pipelines
    "BUILD_USER_ID",  # Jenkins
)


class Person(NamedTuple):
    """Someone who runs a command."""

    who: str
    """The login. Scripts compare it with a user name, so it never holds a full name."""
    author: str | None = None
    """A better name for the person than the login, which is often `root` or shared."""

    @property
    def name(self) -> str:
        """The name to display."""
        return self.author or self.who


def current_person(folder: Path, environ: Mapping[str, str]) -> Person:
    """The person who started the CI job, or else git's user in the folder, or else the login."""
    if login := first_set(environ, _LOGINS):
        return Person(login)
    return Person(user_name(), first_set(environ, _AUTHORS) or _git_user(folder))


def user_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return "unknown"


def first_set(environ: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(environ.get, names)), None)


def _git_user(folder: Path) -> str | None:
    listed = ask_git(folder, "config", "--null", "--get-regexp", r"^user\.(name|email)$") or ""
    # A name that is not valid UTF-8 could be neither stored nor printed.
    entries = (entry.partition("\n") for entry in os.fsencode(listed).decode(errors="replace").split("\0"))
    return first_set({key: value.strip() for key, _, value in entries}, ("user.name", "user.email"))
