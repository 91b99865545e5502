"""Making sure that a state belongs to this stack file, and not to the original that the file was copied from."""

from __future__ import annotations

import os
from pathlib import Path

from runpod_iac import _advice as advice
from runpod_iac._deploy.guards.moved_state import refuse_if_moved
from runpod_iac._deploy.guards.state_writer import (
    declares_any_of,
    deployed_commits,
    is_from_this_repository,
    written_from,
)
from runpod_iac._deploy.neighbours import OtherState, states_beside
from runpod_iac._deploy.other_stack_files import (
    declares_stage,
    file_of,
    files_named,
    is_inside,
    is_named_outside_sparse_checkout,
    is_same_file,
    may_be_named,
)
from runpod_iac._errors import StateError
from runpod_iac._live.account import Account
from runpod_iac._plan.context import Context
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.origin import checkout_of, origin_of, path_in_checkout
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.places import LOCAL, open_store
from runpod_iac._state.stores.store import Store
from runpod_iac._structs import evolve

_GIVE_OWN_NAME = "Give each stack its own `name` under [stack]: shared state is kept by that name."


def check(stack: Stack, ledger: Ledger, account: Account) -> None:
    """Raise unless this stack file may use the state. What is only unusual is added to the account's notes."""
    state, store = ledger.state, ledger.store
    if state.is_empty:
        if not isinstance(store, LocalStore):
            from runpod_iac._deploy.guards.former_name import check_for_former_name

            account.notes += check_for_former_name(stack, store)
            _refuse_new_stage_of_copy(stack, store)
        refuse_if_moved(store, account)
        return
    if file := refuse_other_file(stack, ledger):
        account.notes.append(f"The state was last written from {file}.")
    if state.stack != stack.name:
        account.notes.append(f'The state was written for a stack named "{state.stack}"; it is now "{stack.name}".')


def with_current_origin(state: State, store: Store, context: Context) -> State:
    """Record that the stack file has moved, for an apply that has nothing else to save.

    A state that does not know where its file is now could not recognise a copy of that file.
    """
    stack = context.stack
    if state.is_empty or context.other_stack:
        return state
    has_moved = written_from(stack, state, store) not in (None, path_in_checkout(stack.path))
    if not has_moved and state.origin and not isinstance(store, LocalStore):
        has_moved = origin_of(stack.path, state.origin).repository not in ("", state.origin.repository)
    return evolve(state, file=stack.path.stem, origin=origin_of(stack.path)) if has_moved else state


def refuse_other_file(stack: Stack, ledger: Ledger) -> str | None:
    """Raise if the state belongs to another stack file. If the stack has only moved, return its former file."""
    state, store = ledger.state, ledger.store
    if state.is_empty or not (path := written_from(stack, state, store)):
        return None
    top = checkout_of(stack.path)
    is_same_path = is_same_file(top / path, stack.path)
    if isinstance(store, LocalStore):
        if not is_same_path:
            _refuse_copied_state(stack, ledger, top / path)
        return None
    _refuse_other_repository(stack, state, store)
    if is_same_path:
        return None
    if is_inside(top / path, top) and (
        may_be_named(top / path, stack.name) or is_named_outside_sparse_checkout(top, path, stack.name)
    ):
        raise _copy_error(stack, store, path)
    former_file = _shown(path) if state.file else f"a stack file in {store.written_elsewhere()}"
    if state.resources and not declares_any_of(stack, state):
        raise _unrelated_error(stack, store, former_file)
    return former_file


def _refuse_other_repository(stack: Stack, state: State, store: Store) -> None:
    if not (state.origin and state.origin.repository) or is_from_this_repository(stack, state):
        return
    if state.resources and not declares_any_of(stack, state):
        raise _unrelated_error(stack, store, "another repository")
    # A folder with no repository, such as a CI artifact, may well hold the original file.
    if deployed_commits(state) and origin_of(stack.path).repository:
        raise StateError(
            f'The state {store.location} is that of a stack named "{stack.name}" in another repository, and this '
            "checkout has none of the commits that it was deployed from. Each stack would overwrite and delete what "
            "the other deploys.",
            f"{_GIVE_OWN_NAME} If the repository or the stack has moved, apply once from a clone that has those "
            "commits: fetch the full history, or run `git fetch` with the old repository's URL. If they are lost, "
            f"change the `name` and run {advice.quoted('state rename', stack.name)}.",
        )


def _refuse_new_stage_of_copy(stack: Stack, store: Store) -> None:
    """A copy must not claim a stage that the original has not applied yet, since that would lock the original out.

    Two files with one name that declare different stages are not copies of each other.
    """
    rivals = [file for file in files_named(stack.name, stack.path) if declares_stage(file, stack.stage)]
    for other in states_beside(store).stages if rivals else ():
        writer = file_of(other.state, stack.path) if other.state and not other.state.is_empty else None
        if writer and writer in rivals and declares_stage(stack.path, other.stage):
            raise _copy_error(stack, other.store, writer.relative_to(checkout_of(stack.path)).as_posix())


def _refuse_copied_state(stack: Stack, ledger: Ledger, original: Path) -> None:
    """A local state is copied with its folder, so after a copy two states hold the same objects."""
    if not (is_inside(original, checkout_of(stack.path)) and os.path.isfile(original)):
        return
    original_store = open_store(LOCAL, original, stack.name, stack.stage, {})
    other = OtherState(original_store, original_store.read() or b"", True, LOCAL)
    is_linked = is_same_file(Path(original_store.location), Path(ledger.store.location))
    if not is_linked and any(other.holding(entry.record.id) for entry in ledger.state.entries()):
        raise StateError(
            f"The state {ledger.store.location} is a copy of that of {os.path.relpath(original)}, which is still in "
            "this checkout, so each stack would overwrite and delete what the other deploys.",
            "Delete the copied state, and give the copy its own `name` under [stack]. If the stack has moved, remove "
            f"{os.path.relpath(original)}.",
        )


def _copy_error(stack: Stack, store: Store, original: str) -> StateError:
    return StateError(
        f"The state {store.location} is that of {_shown(original)}, which is still in this checkout. "
        f'{_shown(path_in_checkout(stack.path))} has the same name, "{stack.name}", so each would overwrite and '
        "delete what the other deploys.",
        f"Give the copy its own `name` under [stack]. If the stack has moved, remove {_shown(original)}.",
    )


def _unrelated_error(stack: Stack, store: Store, writer: str) -> StateError:
    message = f"The state {store.location} is that of {writer}, and holds nothing that {stack.path.name} declares."
    return StateError(message, _GIVE_OWN_NAME)


def _shown(path: str) -> str:
    return path if "/" in path else f"./{path}"
