"""Refusing to deploy a second copy of a stack whose `name` has changed.

In git and on S3 a state is found by the stack's name, so a new name starts with an empty state.
"""

from __future__ import annotations

import os
import re
from enum import Enum, auto

from runpod_iac import _advice as advice
from runpod_iac._deploy.guards.state_writer import (
    declared_addresses,
    declares_any_of,
    is_from_this_repository,
    written_from,
)
from runpod_iac._deploy.neighbours import OtherState, states_beside
from runpod_iac._deploy.other_stack_files import files_named, is_outside_sparse_checkout, may_be_named
from runpod_iac._errors import StateError
from runpod_iac._git import ask_git
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.origin import file_fingerprint, is_at, path_in_checkout, repository_around
from runpod_iac._state.stores.store import Store


class _Writer(Enum):
    """How sure it is that this stack file wrote the state that has another name."""

    ANOTHER_REPOSITORY = auto()
    ANOTHER_FILE = auto()
    POSSIBLY = auto()
    PROBABLY = auto()
    THIS_FILE = auto()


def check_for_former_name(stack: Stack, store: Store) -> list[str]:
    """Raise if a neighbour's state belongs to this stack file. Return a note for each state that may belong to it."""
    notes = []
    # A state that mentions none of these cannot be this file's, so it is not parsed.
    clues = [*declared_addresses(stack), stack.name, file_fingerprint(stack.path), path_in_checkout(stack.path)]
    for other in states_beside(store).neighbours:
        if not (any(map(other.mentions, clues)) and (state := other.state)) or state.is_empty:
            continue
        writer, has_same_addresses = _writer_of(stack, state, other.store), declares_any_of(stack, state)
        was_renamed = stack.name in state.former_names
        if writer == _Writer.ANOTHER_REPOSITORY or (writer == _Writer.ANOTHER_FILE and not was_renamed):
            continue
        # One file can define several stacks, and another file may have kept the name.
        if may_be_named(stack.path, other.stack) or files_named(other.stack, stack.path):
            continue
        if was_renamed and (has_same_addresses or writer != _Writer.ANOTHER_FILE):
            raise _has_old_name(stack, other)
        if writer == _Writer.THIS_FILE or (writer == _Writer.PROBABLY and has_same_addresses):
            raise _has_new_name(stack, other, is_certain=writer == _Writer.THIS_FILE)
        if writer == _Writer.PROBABLY or has_same_addresses:
            notes.append(
                f'This stack has no state yet, and the stack "{other.stack}" has one that may be from this file. If '
                f"you renamed the stack, run {advice.quoted('state rename', other.stack)} before you apply."
            )
    return notes


def _has_old_name(stack: Stack, other: OtherState) -> StateError:
    return StateError(
        f'The stack "{stack.name}" has been renamed to "{other.stack}", so an apply would create everything a second '
        "time.",
        "Pull the stack file with the new name. If this is another stack, give it another `name`.",
    )


def _has_new_name(stack: Stack, other: OtherState, *, is_certain: bool) -> StateError:
    remedy = (
        f"To move every stage to the new name, run {advice.quoted('state rename', other.stack)}. To start afresh, "
        "first put the old name back and destroy it."
    )
    if not is_certain:
        remedy += " If that is another stack, make the first apply of this one from a clone with the full history."
    return StateError(
        f'This stack was named "{other.stack}", and the state of that name still has resources, at '
        f'{other.store.location}. As "{stack.name}" it would create everything a second time, and the first copy '
        "would go on billing.",
        remedy,
    )


def _writer_of(stack: Stack, state: State, store: Store) -> _Writer:
    """The path alone proves little, because in a bucket that teams share every stack file may be `stack.toml`."""
    top, origin = repository_around(stack.path), state.origin
    if origin and is_at(origin, stack.path):
        return _Writer.THIS_FILE
    if not (top and is_from_this_repository(stack, state)):
        return _Writer.ANOTHER_REPOSITORY if origin else _Writer.POSSIBLY
    path, own_path = written_from(stack, state, store), path_in_checkout(stack.path)
    old_name = f"""name *= *["']{re.sub(r"[^A-Za-z0-9_-]", ".", state.stack)}["']"""
    if ask_git(top, "log", "-1", "--format=%h", "--follow", f"-G{old_name}", "--", own_path):
        return _Writer.THIS_FILE
    is_shallow = ask_git(top, "rev-parse", "--is-shallow-repository") == "true"
    if path == own_path:
        return _Writer.PROBABLY if is_shallow or not origin else _Writer.POSSIBLY
    if not path or os.path.lexists(top / path) or is_outside_sparse_checkout(top, path):
        return _Writer.ANOTHER_FILE
    # The old file is gone. Its move is either not committed yet, or hidden in history that a shallow clone lacks.
    is_moving = ask_git(top, "ls-tree", "HEAD", "--", path)
    may_have_moved = is_shallow and declared_addresses(stack) >= state.resources.keys()
    return _Writer.PROBABLY if is_moving or may_have_moved else _Writer.ANOTHER_FILE
