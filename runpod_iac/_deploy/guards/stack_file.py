"""Making sure that a state belongs to this stack file, and that the file has not left one behind under another name."""

from __future__ import annotations

import os
import re
from pathlib import Path

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._deploy.guards.moved_state import refuse_if_moved
from runpod_iac._deploy.guards.other_files import files_named, is_inside, is_same_file, may_be_named
from runpod_iac._deploy.neighbours import OtherState, VisibleStates
from runpod_iac._errors import StateError
from runpod_iac._live.account import Account
from runpod_iac._plan.context import Context
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.origin import (
    ask_git,
    checkout_of,
    copy_of,
    is_at,
    origin_of,
    path_in_checkout,
    repository_around,
)
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.places import LOCAL, open_store
from runpod_iac._state.stores.store import Store


def check(stack: Stack, ledger: Ledger, account: Account) -> None:
    state = ledger.state
    if state.is_empty:
        account.notes += _look_for_former_name(stack, ledger.store)
        refuse_if_moved(ledger.store, account)
        return
    if file := refuse_other_file(stack, ledger):
        account.notes.append(f"The state was last written from {file}.")
    if state.stack != stack.name:
        account.notes.append(f'The state was written for a stack named "{state.stack}"; it is now "{stack.name}".')


def with_new_place(state: State, store: Store, context: Context) -> State:
    """For an apply with nothing else to save. A state that does not know where its file is cannot tell a copy."""
    stack = context.stack
    if (
        state.is_empty
        or context.other_stack
        or _written_from(stack, state, store) in (None, path_in_checkout(stack.path))
    ):
        return state
    return evolve(state, file=stack.path.stem, origin=origin_of(stack.path))


# A copy of the stack file


def refuse_other_file(stack: Stack, ledger: Ledger) -> str | None:
    """Returns the file that the state was last written from, if that is another one and this may take its place."""
    state, store = ledger.state, ledger.store
    if state.is_empty or not (path := _written_from(stack, state, store)):
        return None
    original = checkout_of(stack.path) / path
    if is_same_file(original, stack.path):
        shown = "another repository" if _is_of_another_repository(stack, state, store) else None
    elif isinstance(store, LocalStore):
        _refuse_copied_state(stack, ledger, original)
        return None
    elif is_inside(original, checkout_of(stack.path)) and may_be_named(original, stack.name):
        raise StateError(
            f"The state {store.location} is that of {_shown(path)}, which is still in this checkout. "
            f'{_shown(path_in_checkout(stack.path))} has the same name, "{stack.name}", so each would overwrite and '
            "delete what the other deploys.",
            f"Give the copy its own `name` under [stack]. If the stack has moved, remove {_shown(path)}.",
        )
    else:
        shown = _shown(path) if state.file else f"a stack file in {store.written_elsewhere()}"
    if shown and state.resources and not declares_any_of(stack, state):
        raise StateError(
            f"The state {store.location} is that of {shown}, and holds nothing that {stack.path.name} declares.",
            "Give each stack its own `name` under [stack]: shared state is kept by that name.",
        )
    return shown


def _written_from(stack: Stack, state: State, store: Store) -> str | None:
    """The path in the checkout of the file that last wrote a state, as far as that can be told."""
    if state.origin:
        return path_in_checkout(stack.path) if is_at(state.origin, stack.path) else state.origin.path
    # An earlier release recorded only the file's stem and, in git, its folder.
    if isinstance(store, LocalStore) or not (state.file or state.history):
        return None
    name = stack.path.name if state.file in (None, stack.path.stem) else f"{state.file}.toml"
    if folder := store.written_elsewhere():
        return (Path(folder) / name).as_posix()
    path = Path(path_in_checkout(stack.path)).with_name(name).as_posix()
    return _deployed_instead(stack, state, path) or path


def _deployed_instead(stack: Stack, state: State, path: str) -> str | None:
    """A file of the same name that was in the last deployed commit, if that commit had nothing at this path."""
    top, commit = repository_around(stack.path), _last_commit(state)
    if not (top and commit) or ask_git(top, "ls-tree", commit, "--", path) != "":
        return None
    namesakes = (file.relative_to(top).as_posix() for file in files_named(stack.name, stack.path))
    return next((other for other in namesakes if ask_git(top, "ls-tree", commit, "--", other)), None)


def _last_commit(state: State) -> str | None:
    commit = state.history[-1].commit if state.history else None
    return commit if commit and re.fullmatch(r"[0-9a-f]{40,64}", commit) else None


def _is_of_another_repository(stack: Stack, state: State, store: Store) -> bool:
    """Asked only where it would refuse the plan, since a fork or a mirror is another repository too."""
    if isinstance(store, LocalStore) or not (state.origin and state.origin.repository) or declares_any_of(stack, state):
        return False
    is_elsewhere = origin_of(stack.path, state.origin).repository != state.origin.repository
    return is_elsewhere and not _has_commit_of(stack, state)


def _has_commit_of(stack: Stack, state: State) -> bool:
    commit = _last_commit(state)
    return bool(commit) and ask_git(stack.path.parent, "cat-file", "-e", str(commit)) is not None


def _refuse_copied_state(stack: Stack, ledger: Ledger, original: Path) -> None:
    """A local state travels with its folder, so after a copy two states hold the same objects."""
    if not (is_inside(original, checkout_of(stack.path)) and os.path.isfile(original)):
        return
    theirs = open_store(LOCAL, original, stack.name, stack.stage, {})
    other = OtherState(theirs, theirs.read() or b"", True, LOCAL)
    is_linked = is_same_file(Path(theirs.location), Path(ledger.store.location))
    if not is_linked and any(other.holding(entry.record.id) for entry in ledger.state.entries()):
        raise StateError(
            f"The state {ledger.store.location} is a copy of that of {os.path.relpath(original)}, which is still in "
            "this checkout, so each stack would overwrite and delete what the other deploys.",
            "Delete the copied state, and give the copy its own `name` under [stack]. If the stack has moved, remove "
            f"{os.path.relpath(original)}.",
        )


def _shown(path: str) -> str:
    return path if "/" in path else f"./{path}"


def declares_any_of(stack: Stack, state: State) -> bool:
    return not _addresses(stack).isdisjoint(state.resources)


def _addresses(stack: Stack) -> set[str]:
    return {at for resource in stack.resources.values() for at in [resource.address, *resource.former_addresses]}


# A new name


def _look_for_former_name(stack: Stack, store: Store) -> list[str]:
    """Where a stack's name finds its state, a new name starts from nothing and would create everything again.

    It refuses if another name's state is this file's, and returns notes about those that may be.
    """
    if isinstance(store, LocalStore):
        return []
    notes, signs = [], [*_addresses(stack), copy_of(stack.path)]
    for other in VisibleStates(lambda: [(None, store)]).neighbours:
        if not (any(map(other.mentions, signs)) and (state := other.state)) or state.is_empty:
            continue
        verdict = _was_written_by(stack, state, other.store)
        # One file can be several stacks, and another file may have kept the name.
        if verdict is False or may_be_named(stack.path, other.stack) or files_named(other.stack, stack.path):
            continue
        rename = advice.quoted("state rename", other.stack)
        if verdict and stack.name in state.former_names:
            raise StateError(
                f'The stack "{stack.name}" has been renamed to "{other.stack}", so an apply would create everything a '
                "second time.",
                f"Pull the stack file with the new name. To go back to the old name for everyone, run {rename}.",
            )
        if verdict and declares_any_of(stack, state):
            raise StateError(
                f'This stack was named "{other.stack}", and the state of that name still has resources, at '
                f'{other.store.location}. As "{stack.name}" it would create everything a second time, and the first '
                "copy would go on billing.",
                f"To move every stage to the new name, run {rename}. To start afresh, first put the old name back and "
                "destroy it.",
            )
        if verdict or declares_any_of(stack, state):
            notes.append(
                f'This stack has no state yet, and the stack "{other.stack}" has one that may be from this file. If '
                f"you renamed the stack, run {rename} before you apply."
            )
    return notes


def _was_written_by(stack: Stack, state: State, store: Store) -> bool | None:
    """Whether this file wrote the state of another name. None if that cannot be told.

    The path alone says little: in a bucket that teams share, every stack file may be `stack.toml`.
    """
    top, origin = repository_around(stack.path), state.origin
    if origin and is_at(origin, stack.path):
        return True
    if not top or (origin and origin.repository != origin_of(stack.path).repository):
        return False if origin else None
    path = _written_from(stack, state, store)
    is_same_path = path == path_in_checkout(stack.path)
    if not origin and not (stack.state == "git" or _has_commit_of(stack, state)):
        return None
    if is_same_path and (not origin or ask_git(top, "rev-parse", "--is-shallow-repository") == "true"):
        return True
    if path and not is_same_path and not os.path.lexists(top / path) and ask_git(top, "ls-tree", "HEAD", "--", path):
        # The file is being moved as well, and that is not committed yet.
        return True
    old_name = f"""name *= *["']{re.sub(r"[^A-Za-z0-9_-]", ".", state.stack)}["']"""
    had_the_name = ask_git(
        top, "log", "-1", "--format=%h", "--follow", f"-G{old_name}", "--", path_in_checkout(stack.path)
    )
    return True if had_the_name else None if is_same_path else False
