"""Opening the store of one stage from the text that names a place, such as `git` or an S3 URL."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from runpod_iac._errors import RpctlError, StateError
from runpod_iac._state.person import current_person
from runpod_iac._state.stores.local import FOLDER, LocalStore, stack_table
from runpod_iac._state.stores.store import Store

LOCAL = "local"
_OWN_REMOTE = re.compile(r"git(?::([^\s:@/][^\s:]*))?")
_SHARED_PLACE = re.compile(r"git|(git|s3):[^$]+")
_BARE_URL = re.compile(r"(?!s3://)([\w+.-]+://|[^/\s]+@[^/\s]+:).*", re.DOTALL)


def open_store(place: str, stack_file: Path, stack: str, stage: str, environ: Mapping[str, str]) -> Store:
    """Open the store of a stack's own state."""
    store = _store_at(place, stack_file, stack, stage, environ)
    store.person = partial(current_person, stack_file.parent, environ)
    return store


def _store_at(place: str, stack_file: Path, stack: str, stage: str, environ: Mapping[str, str]) -> Store:
    if place == LOCAL:
        return LocalStore(stack_file.parent / FOLDER, stack_file.stem, stage)
    from runpod_iac._state.stores.git.address import is_url, without_credentials

    if (git := _OWN_REMOTE.fullmatch(place)) and not is_url(git[1] or ""):
        from runpod_iac._state.stores.git.store import GitStore

        return GitStore(stack_file.parent, git[1] or "origin", stack, stage, environ)
    if not place.startswith("s3://"):
        remedy = "Use `git`, `git:REMOTE` with the name of a remote, s3://bucket/prefix, or `local`."
        raise RpctlError(f'State cannot be kept at "{without_credentials(place)}".', remedy)
    from runpod_iac._state.stores.s3.store import S3Store

    return S3Store(place, stack, stage, environ)


def open_to_read(
    place: str, stack_file: Path, stack: str, stage: str, environ: Mapping[str, str], *, sandbox: bool = False
) -> Store:
    """Open the store of another stack, which may also be named by a repository's URL or by that stack's folder.

    A relative path starts in the folder of `stack_file`. With `sandbox`, a folder stands for its sandbox's state.
    """
    folder = stack_file.parent
    remote = place if _BARE_URL.fullmatch(place) else place.removeprefix("git:") if place.startswith("git:") else ""
    if remote or place == "git":
        from runpod_iac._state.stores.git.address import checked_url, is_url
        from runpod_iac._state.stores.git.store import GitStore

        remote = checked_url(remote, folder) if is_url(remote) else remote or "origin"
        return GitStore(folder, remote, stack, stage, environ, is_other_stack=True)
    if place.startswith(("git:", "s3:")):
        return open_store(place, stack_file, stack, stage, environ)
    if place != LOCAL:
        folder = Path(os.path.abspath(folder / os.path.expanduser(place)))
    if not os.path.isdir(folder):
        raise StateError(
            f"There is no folder {folder}.",
            "Name the folder of that stack's file, or the place of its state: git, git:URL or s3://bucket/prefix.",
        )
    for file in () if sandbox or place == LOCAL else sorted(folder.glob("*.toml")):
        # The stack in that folder may keep its state in git or on S3.
        table = stack_table(file, stage)
        if table.get("name") == stack and _SHARED_PLACE.fullmatch(shared := str(table.get("state"))):
            return open_to_read(shared, file, stack, stage, environ)
    states = folder if folder.name == FOLDER else folder / FOLDER
    return LocalStore(states / "sandbox" if sandbox else states, stack_file.stem, stage).of_stack(stack)
