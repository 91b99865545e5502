"""`state rename`: moving every stage, with its history, from a stack's old name to its new one. Runpod is not asked."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._commands.state.migrate import copy_history, delete_history, locked_together
from runpod_iac._deploy.guards.stack_file import refuse_other_file
from runpod_iac._deploy.guards.state_writer import declares_any_of
from runpod_iac._deploy.neighbours import is_renamed_copy
from runpod_iac._deploy.other_stack_files import files_named
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.undeclared import load_undeclared
from runpod_iac._errors import RpctlError, StackError, StateError, did_you_mean
from runpod_iac._files import display_path
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.origin import is_at, origin_of
from runpod_iac._state.state_file import encode_state
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.store import Store
from runpod_iac._structs import evolve


class _Move(NamedTuple):
    """One stage's stores under the old and the new name. For a local state they are the same store."""

    stack: Stack
    old: Store
    new: Store


def rename_stack(session: Session, old_name: str) -> list[tuple[str, str]]:
    """Returns each stage that has moved, with the name that it has now."""
    stack = session.load(evolve(NAMES_ONLY, stage=False))
    if old_name == stack.name:
        remedy = "First change `name` under [stack], and then give this command the old name."
        raise RpctlError(f'The stack is named "{old_name}" now.', remedy)
    places = [session.state_place(stack), *([] if session.settings.sandbox else stack.state_places)]
    stores = list({(store := session.store(stack, place)).location: store for place in places}.values())
    moves = [move for store in stores for move in _moves(session, store, old_name)]
    if not moves:
        return _moved_earlier(stack, stores, old_name)
    # Every stage is checked before the first one moves, so that a refusal changes nothing.
    moves = [move for move in moves if _may_move(move, old_name, *_read(move, old_name))]
    for move in moves:
        _carry_out(session, move, old_name)
    return [(move.stack.stage, move.stack.name) for move in moves]


def _moves(session: Session, own: Store, old_name: str) -> list[_Move]:
    if isinstance(own, LocalStore):
        stages = own.stages(destroyed=True).items()
        found = {stage: store for stage, store in stages if Ledger(store, "", stage).state.stack == old_name}
    else:
        found = own.of_stack(old_name).stages(destroyed=True)
    stacks = [(_load(session, stage), store) for stage, store in found.items()]
    return [
        _Move(stack, old, old if isinstance(old, LocalStore) else own.of_stack(stack.name, stack.stage))
        for stack, old in stacks
        if stack.name != old_name
    ]


def _load(session: Session, stage: str) -> Stack:
    inputs = evolve(session.inputs(NAMES_ONLY), stage=stage, recall=None)
    try:
        return load(inputs)
    except StackError:
        if not (stack := load_undeclared(inputs)):
            raise
        return stack


def _moved_earlier(stack: Stack, stores: list[Store], old_name: str) -> list[tuple[str, str]]:
    """The stages that an earlier run has already renamed. Raises if the old name is not known at all."""
    stages = (item for store in stores for item in store.stages(destroyed=True).items())
    if done := [stage for stage, store in stages if old_name in Ledger(store, "", stage).state.former_names]:
        return [(stage, stack.name) for stage in done]
    names: set[str] = set()
    with suppress(StateError):
        names = {store.stack for _, store in stores[0].neighbours() if not isinstance(store, LocalStore)}
    remedy = did_you_mean(old_name, names, "Give the `name` that the stack had, and check that `state` is as it was.")
    raise RpctlError(f'There is no state of a stack named "{old_name}" to move to "{stack.name}".', remedy)


def _read(move: _Move, old_name: str) -> tuple[Ledger, Ledger]:
    return Ledger(move.old, old_name, move.stack.stage), Ledger(move.new, move.stack.name, move.stack.stage)


def _may_move(move: _Move, old_name: str, old: Ledger, new: Ledger) -> bool:
    """Raise if the move is unsafe. Return False to skip a destroyed stage that has a state under the new name."""
    stack, state = move.stack, old.state
    if move.old is move.new:
        refuse_other_file(stack, old)
        return True
    if not old.digest:
        return False
    if is_renamed_copy(new.state, state):
        # An earlier run was cut short after it had written the state under the new name.
        known = {*(entry.record.id for entry in new.state.mentioned()), *(each.id for each in new.state.former)}
        if all(entry.record.id in known for entry in state.mentioned()):
            return True
    elif state.is_empty:
        return not new.digest
    if not new.state.is_empty:
        raise StateError(
            f"The stage {stack.stage} has resources under both names, at {move.old.location} and at "
            f"{move.new.location}, and nothing is overwritten.",
            "Destroy the copy that you do not need, with its name in the stack file, and run this again.",
        )
    for file in files_named(old_name, stack.path):
        remedy = f"To take over some of its resources, run {advice.quoted('plan')}, which gives the commands."
        raise StateError(f'{display_path(file)} is still named "{old_name}", so that state is its own.', remedy)
    is_own = state.origin is not None and is_at(state.origin, stack.path)
    if state.resources and stack.resources and not (is_own or stack.problems or declares_any_of(stack, state)):
        raise StateError(
            f"The state {move.old.location} holds nothing that {stack.path.name} declares, so the next apply would "
            "delete all of it.",
            "Check the old name. If it is right, change the name alone first, and the resources afterwards.",
        )
    return True


def _carry_out(session: Session, move: _Move, old_name: str) -> None:
    """The state is written under the new name first.

    Until the old one is retired, it sees that copy and deletes nothing.
    """
    stack = move.stack
    with locked_together(session, move.old, move.new):
        old, new = _read(move, old_name)
        if not _may_move(move, old_name, old, new):
            return
        renamed = evolve(
            old.state,
            stack=stack.name,
            former_names=[*old.state.former_names, old.state.stack],
            file=stack.path.stem,
            origin=origin_of(stack.path),
        )
        if move.old is move.new:
            old.save(renamed)
            return
        if not is_renamed_copy(new.state, old.state):
            copy_history(old, move.new)
            move.new.write(encode_state(evolve(renamed, serial=renamed.serial + 1)))
        # The history is deleted first, because a second run finds the stage only while its state exists.
        delete_history(old)
        move.old.retire()
