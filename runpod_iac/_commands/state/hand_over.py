"""`state mv --to-stage` and `--to-stack`: giving objects to another state. Runpod is not asked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._commands.state import hand_over_advice
from runpod_iac._commands.state.migrate import locked_together
from runpod_iac._commands.state.move import refuse_unfinished
from runpod_iac._commands.state.records import matching
from runpod_iac._deploy.guards.stack_file import refuse_other_file
from runpod_iac._deploy.history.revisions import Revisions, latest
from runpod_iac._deploy.neighbours import visible_states
from runpod_iac._deploy.other_stack_files import files_named
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._deploy.variables.records import carry_variables
from runpod_iac._errors import RpctlError, StateError, did_you_mean
from runpod_iac._plan.others import Owner
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import DEFAULT_STAGE, Remote, Stack
from runpod_iac._state.document import Record, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.origin import origin_of
from runpod_iac._state.stores.store import Store, copy_bundles
from runpod_iac._state.transfer import transfer
from runpod_iac._structs import evolve


class Recipient(NamedTuple):
    """The stage that objects are handed to."""

    owner: Owner
    store: Store
    stack: Stack | None
    """None if the recipient's stack file is not in this checkout."""
    is_elsewhere: bool = False
    """True for another stack whose state is in another place, which the giver may be unable to read later."""


def hand_over(
    session: Session, patterns: list[str], to_stack: str | None, to_stage: str | None
) -> tuple[Owner, dict[Address, Record]]:
    """Move the matching records to the recipient's state, and return the recipient and the records.

    The recipient's state is saved first, so after a crash both states hold the object. The giver cannot delete it then,
    because it either sees the recipient's state or has already recorded the hand-over.
    """
    stack = session.load(NAMES_ONLY)
    store = session.store(stack)
    if to_stack:
        recipient = _other_stack(session, stack, store, to_stack, to_stage)
    else:
        recipient = _other_stage(session, to_stage or stack.stage)
    if recipient.store.location == store.location:
        raise RpctlError(
            f"The stage {stack.stage} is the one in force.", "Name the stage that holds it now with --stage."
        )
    with locked_together(session, store, recipient.store):
        giver = Ledger(store, stack.name, stack.stage)
        receiver = Ledger(
            recipient.store, recipient.owner.stack or (recipient.stack or stack).name, recipient.owner.stage
        )
        refuse_other_file(stack, giver)
        moved = _move(session, stack, patterns, giver, receiver, recipient)
    for line in hand_over_advice.for_recipient(recipient.owner, recipient.stack, moved):
        session.say(line)
    for line in hand_over_advice.for_giver(stack, moved, has_left_the_stack=bool(recipient.owner.stack)):
        session.say(line)
    return recipient.owner, moved


def _move(
    session: Session, stack: Stack, patterns: list[str], giver: Ledger, receiver: Ledger, recipient: Recipient
) -> dict[Address, Record]:
    source, target = giver.state.copy(), receiver.state.copy()
    refuse_unfinished(source)
    refuse_unfinished(target, recipient.owner.stack)
    # Repeating the command succeeds for the objects that an earlier run has already moved.
    gone = {former.id for former in source.former}
    held = {at: record for at, record in target.resources.items() if record.id in gone} | source.resources
    moved = {address: held[address] for address in matching(source, patterns, held)}
    if not (moving := {address: record for address, record in moved.items() if address in source.resources}):
        return moved
    _refuse_clashes(recipient.owner, target, moving)
    ids = {record.id for record in moving.values()}
    # The recipient may have applied since an interrupted hand-over, so its own record is the newer one.
    taken_earlier = {address: target.resources[address] for address in moving if address in target.resources}
    if target.is_empty and recipient.stack:
        target.file, target.origin = recipient.stack.path.stem, origin_of(recipient.stack.path)
    if recipient.stack:
        carry_variables(session, stack, source, recipient.stack, target, list(moving))
    transfer(source, target, list(moving))
    target.resources |= taken_earlier
    target.handed_over = {id: name for id, name in target.handed_over.items() if id not in ids}
    if recipient.is_elsewhere:
        source.handed_over = source.handed_over | dict.fromkeys(ids, str(recipient.owner.stack))
        giver.save(evolve(giver.state, handed_over=source.handed_over))
    _copy_code(session, giver, receiver, ids)
    receiver.save(target)
    giver.save(source)
    return moved


def _other_stage(session: Session, stage: str) -> Recipient:
    their_stack = load(evolve(session.inputs(NAMES_ONLY), stage=stage))
    return Recipient(Owner(their_stack.stage), session.store(their_stack), their_stack)


def _other_stack(session: Session, stack: Stack, own: Store, name: str, stage: str | None) -> Recipient:
    """Find the recipient. An unknown name is refused, so that a typo cannot start a state that no file will read."""
    remotes = sorted((each for each in stack.remotes if name in (each.key, each.stack)), key=lambda r: r.key != name)
    remote = remotes[0] if remotes else None
    name = remote.stack if remote else name
    named_stage = stage or (remote.stage if remote and remote.stage != DEFAULT_STAGE else None)
    owner = Owner(named_stage or stack.stage, name)
    files = files_named(name, stack.path, or_nearby=True)
    if name == stack.name and not (files or (remote and remote.place)):
        return _other_stage(session, owner.stage)
    their_stack: Stack | None
    if len(files) == 1 and not remote:
        their_stack, store = _open_stack(session, files[0], owner)
    else:
        store = _remote_store(session, stack, remote, owner) if remote else _neighbour_store(session, stack, own, owner)
        their_stack = _stack_of(session, files, owner, store)
    if not (their_stack or named_stage) and (stages := store.stages(destroyed=True)) and owner.stage not in stages:
        remedy = f"Name the stage with --to-stage. It has {', '.join(stages)}."
        raise RpctlError(f'The stack "{name}" has no state for the stage {owner.stage}.', remedy)
    return Recipient(owner, store, their_stack, is_elsewhere=not _is_in_same_place(own, store, owner))


def _remote_store(session: Session, stack: Stack, remote: Remote, owner: Owner) -> Store:
    return session.remote_store(stack, remote).of_stack(remote.stack, owner.stage)


def _neighbour_store(session: Session, stack: Stack, own: Store, owner: Owner) -> Store:
    name, neighbours = str(owner.stack), visible_states(session, stack, own, destroyed=True).neighbours
    if named := sorted((each for each in neighbours if each.stack == name), key=lambda each: each.stage != owner.stage):
        return named[0].store.of_stack(name, owner.stage)
    otherwise = (
        f"If it has no state yet, or keeps it in another place, name it in this file with [remote.NAME], "
        f'stack = "{name}" and, for another place, its `state`.'
    )
    raise RpctlError(
        f'No stack named "{name}" has a state beside this one, or one stack file in this checkout.',
        did_you_mean(name, {each.stack for each in neighbours}, otherwise),
    )


def _open_stack(session: Session, file: Path, owner: Owner) -> tuple[Stack, Store]:
    """Load another stack file. The variables of this command do not apply to it."""
    settings = session.settings
    their_settings = Settings(
        Path(os.path.relpath(file)), owner.stage, {}, settings.env_files, sandbox=settings.sandbox, state=settings.state
    )
    try:
        other = Session(their_settings)
        stack = load(evolve(other.inputs(NAMES_ONLY), recall=None))
        return stack, other.store(stack)
    finally:
        advice.set_options(settings.as_options(session.environ.get("RPCTL_STAGE")))


def _stack_of(session: Session, files: list[Path], owner: Owner, store: Store) -> Stack | None:
    """The stack, among these files, that uses this store. It is needed only for the advice."""
    for file in files:
        with suppress(RpctlError):
            stack, their_store = _open_stack(session, file, owner)
            if their_store.location == store.location:
                return stack
    return None


def _is_in_same_place(own: Store, store: Store, owner: Owner) -> bool:
    with suppress(StateError):
        return own.of_stack(str(owner.stack), owner.stage).location == store.location
    return False


def _copy_code(session: Session, source: Ledger, target: Ledger, ids: set[str]) -> None:
    """Copy the bundles that these objects run, so that the recipient's plan can say which files change."""
    if any(revision.bundles for revision in source.state.history[-1:]):
        contents = latest(Revisions(session, source), source.state)
        items = (item for item in contents.resources.values() if item.id in ids) if contents else ()
        copy_bundles(source.store, target.store, {item.table.code.digest for item in items if item.table.code})


def _refuse_clashes(recipient: Owner, target: State, moving: Mapping[Address, Record]) -> None:
    who, held = f"T{str(recipient)[1:]}", {entry.record.id: entry.address for entry in target.entries()}
    for address, record in moving.items():
        other = target.resources.get(address)
        if other and other.id != record.id:
            # The advised command cannot reach another stack, so in that case this stack's object is the one to move.
            which, stage = ("this one", ()) if recipient.stack else ("that", ("--stage", target.stage))
            aside = advice.quoted("state mv", address, f"{address.kind}.KEY", *stage)
            remedy = f"First move {which} aside with {aside}."
            raise RpctlError(f"{who} has its own {address} ({other.id}).", remedy)
        if held.get(record.id, address) != address:
            remedy = f"Forget it here with {advice.quoted('state rm', address)}."
            raise RpctlError(f"{who} holds {record.id} already, as {held[record.id]}.", remedy)
