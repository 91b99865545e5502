"""Finding out which stack file, in which repository, wrote a state."""

from __future__ import annotations

import re
from pathlib import Path

from runpod_iac._address import Address
from runpod_iac._deploy.other_stack_files import files_named
from runpod_iac._git import ask_git
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.origin import is_at, origin_of, path_in_checkout, repository_around
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.store import Store


def written_from(stack: Stack, state: State, store: Store) -> str | None:
    """The path, from the top of the checkout, of the file that last wrote the state. None if it is not known."""
    if state.origin:
        return path_in_checkout(stack.path) if is_at(state.origin, stack.path) else state.origin.path
    # An older state format records only the file's stem. The git store also records the file's folder.
    if isinstance(store, LocalStore) or not (state.file or state.history):
        return None
    name = stack.path.name if state.file in (None, stack.path.stem) else f"{state.file}.toml"
    if folder := store.written_elsewhere():
        return (Path(folder) / name).as_posix()
    path = Path(path_in_checkout(stack.path)).with_name(name).as_posix()
    return _deployed_instead(stack, state, path) or path


def _deployed_instead(stack: Stack, state: State, path: str) -> str | None:
    """If the last deployed commit had no file at `path`, another file with this stack's name that it did have."""
    top, commits = repository_around(stack.path), deployed_commits(state)
    if not (top and commits) or ask_git(top, "ls-tree", commits[-1], "--", path) != "":
        return None
    candidates = (file.relative_to(top).as_posix() for file in files_named(stack.name, stack.path))
    return next((other for other in candidates if ask_git(top, "ls-tree", commits[-1], "--", other)), None)


def deployed_commits(state: State) -> list[str]:
    """The commits of the state's revisions, oldest first. They go on git's command line, so their form is checked."""
    return [each.commit for each in state.history if each.commit and re.fullmatch(r"[0-9a-f]{40,64}", each.commit)]


def has_deployed_commit(stack: Stack, state: State) -> bool:
    """Whether the stack's repository contains any commit that the state was deployed from."""
    commits = deployed_commits(state)
    return bool(commits and ask_git(stack.path.parent, "rev-list", "--ignore-missing", "--no-walk", *commits, "--"))


def is_from_this_repository(stack: Stack, state: State) -> bool:
    """A repository that was renamed, forked or mirrored has another URL, so a commit in common counts too."""
    if stack.state == "git":
        return True
    has_same_url = state.origin and state.origin.repository == origin_of(stack.path, state.origin).repository
    return bool(has_same_url) or has_deployed_commit(stack, state)


def declared_addresses(stack: Stack) -> set[Address]:
    """The addresses of the stack's resources, and the addresses that they may have had before."""
    return {at for resource in stack.resources.values() for at in [resource.address, *resource.former_addresses]}


def declares_any_of(stack: Stack, state: State) -> bool:
    return not declared_addresses(stack).isdisjoint(state.resources)
