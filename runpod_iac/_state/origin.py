"""Which stack file a state was written from. A shared state is found by name alone, which a copy has too."""

from __future__ import annotations

import hashlib
import os
import re
import socket
from pathlib import Path

from attrs import frozen

from runpod_iac._git import ask_git, repository_root


@frozen
class Origin:
    """Where a stack file is. Only hashes say which repository and which machine."""

    path: str
    """From the top of its checkout."""
    repository: str
    """The same in every clone. Empty if there is no repository, or it has no remote."""
    copy: str
    """The same only for this very file on this machine."""


def origin_of(stack_file: Path, earlier: Origin | None = None) -> Origin:
    """`earlier` saves asking git, if it is of the same file."""
    file = _located(stack_file)
    path, copy = path_in_checkout(file), copy_of(file)
    if earlier and (earlier.path, earlier.copy) == (path, copy):
        return earlier
    url = ask_git(file.parent, "config", "remote.origin.url") if repository_around(file) else None
    return Origin(path, _hashed(_owner_and_name(url)) if url else "", copy)


def is_at(origin: Origin, stack_file: Path) -> bool:
    """Whether it is this very file on this machine."""
    return origin.copy == copy_of(stack_file)


def copy_of(stack_file: Path) -> str:
    return _hashed(f"{socket.gethostname()}:{_located(stack_file)}")


def repository_around(stack_file: Path) -> Path | None:
    return repository_root(_located(stack_file).parent)


def checkout_of(stack_file: Path) -> Path:
    """The top of the repository. With none, the current folder stands in for it if the file is below that."""
    file, here = _located(stack_file), Path.cwd()
    return repository_around(file) or (here if file.is_relative_to(here) else file.parent)


def path_in_checkout(stack_file: Path) -> str:
    return _located(stack_file).relative_to(checkout_of(stack_file)).as_posix()


def _located(stack_file: Path) -> Path:
    """A link to a stack file is a stack of its own, since its paths start from the link's folder."""
    return Path(os.path.realpath(stack_file.parent)) / stack_file.name


def _owner_and_name(url: str) -> str:
    """The last two parts of a URL, which are the same over SSH and HTTPS, with any login, and with a host alias."""
    path = re.sub(r"^([\w+.-]+://)?([^/]*@)?", "", url).rstrip("/").removesuffix(".git").lower()
    return "/".join(re.split(r":(?:\d+/)?/*|/+", path)[-2:])


def _hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
