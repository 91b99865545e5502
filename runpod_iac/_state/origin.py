"""Identifying the stack file that writes a state. The stack's name is not enough, since a copy has it too."""

from __future__ import annotations

import hashlib
import os
import re
import socket
from pathlib import Path

from runpod_iac._git import ask_git, repository_root
from runpod_iac._structs import Stored


class Origin(Stored, frozen=True):
    """Where a stack file is. The repository and the machine are stored only as hashes."""

    path: str
    """The file's path from the top of its checkout."""
    repository: str
    """A hash that is the same in every clone. Empty if there is no repository, or if it has no remote."""
    copy: str
    """A hash of the machine's name and the file's absolute path."""


def origin_of(stack_file: Path, earlier: Origin | None = None) -> Origin:
    """If `earlier` describes the same file, it is returned without running git."""
    file = _located(stack_file)
    path, copy = path_in_checkout(file), file_fingerprint(file)
    if earlier and (earlier.path, earlier.copy) == (path, copy):
        return earlier
    url = ask_git(file.parent, "config", "remote.origin.url") if repository_around(file) else None
    return Origin(path, _hashed(_owner_and_name(url)) if url else "", copy)


def is_at(origin: Origin, stack_file: Path) -> bool:
    """Whether the origin is this exact file on this machine."""
    return origin.copy == file_fingerprint(stack_file)


def file_fingerprint(stack_file: Path) -> str:
    return _hashed(f"{socket.gethostname()}:{_located(stack_file)}")


def repository_around(stack_file: Path) -> Path | None:
    return repository_root(_located(stack_file).parent)


def checkout_of(stack_file: Path) -> Path:
    """The top of the repository. Outside git, it is the current folder if the file is below that, or else its own."""
    file, here = _located(stack_file), Path.cwd()
    return repository_around(file) or (here if file.is_relative_to(here) else file.parent)


def path_in_checkout(stack_file: Path) -> str:
    return _located(stack_file).relative_to(checkout_of(stack_file)).as_posix()


def _located(stack_file: Path) -> Path:
    """Resolve only the folder.

    A link to a stack file is a separate stack, since its paths start in the link's folder.
    """
    return Path(os.path.realpath(stack_file.parent)) / stack_file.name


def _owner_and_name(url: str) -> str:
    """The last two parts of a URL, which are the same over SSH and HTTPS, with any login, and with a host alias."""
    path = re.sub(r"^([\w+.-]+://)?([^/]*@)?", "", url).rstrip("/").removesuffix(".git").lower()
    return "/".join(re.split(r":(?:\d+/)?/*|/+", path)[-2:])


def _hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
