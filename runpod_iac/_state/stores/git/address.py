"""Telling a repository's URL from a remote's name, and refusing URLs that git would read as something else."""

from __future__ import annotations

import os
import re
from pathlib import Path

from runpod_iac._errors import StateError

# For any other scheme, and for `NAME::ADDRESS`, git runs a program of that name. A user or a host that starts with a
# dash would be an option for ssh.
_WITH_SCHEME = re.compile(r"(https?|ssh|git)://(?!-|%2[dD])([^/\s]*@)?[\w\[][^/@\s]*(/\S*)?|file:///.+")
_LIKE_SCP = re.compile(r"(\w[\w.+-]*@)?\w[\w.-]*:(?![:-]|//)[^\s@]+")
_PATH = re.compile(r"(/|\.\.?(/|$)|~/|[A-Za-z]:[\\/]).*")


def is_url(remote: str) -> bool:
    """Whether the text is a URL or a path. The name of a remote cannot have these forms."""
    return ":" in remote or bool(_PATH.fullmatch(remote))


def checked_url(text: str, folder: Path) -> str:
    """The URL to give to git. A relative path starts at `folder`."""
    if text.isprintable():
        if _PATH.fullmatch(text):
            return os.path.abspath(folder / os.path.expanduser(text))
        if _WITH_SCHEME.fullmatch(text) or _LIKE_SCP.fullmatch(text):
            return text
    # The error does not quote the text, because any part of a malformed URL may be a password.
    raise StateError(
        "The place of the state is not the URL of a git repository.",
        "Write it as git:https://HOST/PATH, git:ssh://HOST/PATH, git:USER@HOST:PATH or git:../FOLDER. "
        "In a password, write `/` as %2F.",
    )


def without_credentials(text: str) -> str:
    """The text with the user, the password and the query removed from each URL."""
    return re.sub(r"(://\S*?)\?[^\s']*", r"\1", re.sub(r"://\S*@", "://", text))
