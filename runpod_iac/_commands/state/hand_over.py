"""`state mv --to-stage` and `--to-stack`: giving objects to another state. Runpod is not asked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._commands.state import hand_over_advice
from runpod_iac._commands.state.migrate import locked_together
from runpod_iac._commands.state.move import refuse_unfinished
from runpod_iac._commands.state.records import matching
from runpod_iac._deploy.guards.other_files import files_named
from runpod_iac._deploy.guards.stack_file import refuse_other_file
from runpod_iac._deploy.history.recorder import latest
from runpod_iac._deploy.history.revisions import Revisions
from runpod_iac._deploy.neighbours import visible_states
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


class Taker(NamedTuple):
    """The stage that objects are handed to."""

    owner: Owner
    store: Store
    stack: Stack | None
    """None if its file is out of reach."""
    is_elsewhere: bool = False
    """It is another stack with its state in another place, so the giver may lose sight of it."""


def hand_over(
    session: Session, patterns: list[str], to_stack: str | None, to_stage: str | None
) -> tuple[Owner, dict[Address, Record]]:
    """The taker is saved before the giver lets go. After a crash in between both hold the object.

    The giver then cannot delete it: either it sees the taker's state, or it has noted the hand-over beforehand.
    """
    here = session.load(NAMES_ONLY)
    store = session.store(here)
    if to_stack:
        taker = _other_stack(session, here, store, to_stack, to_stage)
    else:
        taker = _other_stage(session, to_stage or here.stage)
    if taker.store.location == store.location:
        raise RpctlError(
            f"The stage {here.stage} is the one in force.", "Name the stage that holds it now with --stage."
        )
    with locked_together(session, store, taker.store):
        giving = Ledger(store, here.name, here.stage)
        taking = Ledger(taker.store, taker.owner.stack or (taker.stack or here).name, taker.owner.stage)
        refuse_other_file(here, giving)
        moved = _move(session, here, patterns, giving, taking, taker)
    for line in hand_over_advice.for_the_taker(taker.owner, taker.stack, moved):
        session.say(line)
    for line in hand_over_advice.for_the_giver(here, moved, has_left_the_stack=bool(taker.owner.stack)):
        session.say(line)
    return taker.owner, moved


def _move(
    session: Session, here: Stack, patterns: list[str], giving: Ledger, taking: Ledger, taker: Taker
) -> dict[Address, Record]:
    source, target = giving.state.copy(), taking.state.copy()
    refuse_unfinished(source)
    refuse_unfinished(target, taker.owner.stack)
    # A second run succeeds for whatever a first one has moved.
    gone = {former.id for former in source.former}
    held = {at: record for at, record in target.resources.items() if record.id in gone} | source.resources
    moved = {address: held[address] for address in matching(source, patterns, held)}
    if not (moving := {address: record for address, record in moved.items() if address in source.resources}):
        return moved
    _refuse_to_take(taker.owner, target, moving)
    ids = {record.id for record in moving.values()}
    # The taker may have applied since a run was cut short, and then its own record is the newer one.
    taken_earlier = {address: target.resources[address] for address in moving if address in target.resources}
    if target.is_empty and taker.stack:
        target.file, target.origin = taker.stack.path.stem, origin_of(taker.stack.path)
    if taker.stack:
        carry_variables(session, here, source, taker.stack, target, list(moving))
    transfer(source, target, list(moving))
    target.resources |= taken_earlier
    target.handed_over = {id: stack for id, stack in target.handed_over.items() if id not in ids}
    if taker.is_elsewhere:
        source.handed_over = source.handed_over | dict.fromkeys(ids, str(taker.owner.stack))
        giving.save(evolve(giving.state, handed_over=source.handed_over))
    _copy_code(session, giving, taking, ids)
    taking.save(target)
    giving.save(source)
    return moved


def _other_stage(session: Session, stage: str) -> Taker:
    there = load(evolve(session.inputs(NAMES_ONLY), stage=stage))
    return Taker(Owner(there.stage), session.store(there), there)


def _other_stack(session: Session, here: Stack, own: Store, name: str, stage: str | None) -> Taker:
    """The stack must be known from somewhere, so that a typo does not start a state that no file will ever read."""
    remotes = sorted((each for each in here.remotes if name in (each.key, each.stack)), key=lambda r: r.key != name)
    remote = remotes[0] if remotes else None
    name = remote.stack if remote else name
    named_stage = stage or (remote.stage if remote and remote.stage != DEFAULT_STAGE else None)
    owner = Owner(named_stage or here.stage, name)
    files = files_named(name, here.path, or_nearby=True)
    if name == here.name and not (files or (remote and remote.place)):
        return _other_stage(session, owner.stage)
    there: Stack | None
    if len(files) == 1 and not remote:
        there, store = _opened(session, files[0], owner)
    else:
        store = _of_remote(session, here, remote, owner) if remote else _neighbour(session, here, own, owner)
        there = _stack_of(session, files, owner, store)
    if not (there or named_stage) and (stages := store.stages(destroyed=True)) and owner.stage not in stages:
        remedy = f"Name the stage with --to-stage. It has {', '.join(stages)}."
        raise RpctlError(f'The stack "{name}" has no state for the stage {owner.stage}.', remedy)
    return Taker(owner, store, there, is_elsewhere=not _is_beside(own, store, owner))


def _of_remote(session: Session, here: Stack, remote: Remote, owner: Owner) -> Store:
    return session.remote_store(here, remote).of_stack(remote.stack, owner.stage)


def _neighbour(session: Session, here: Stack, own: Store, owner: Owner) -> Store:
    name, neighbours = str(owner.stack), visible_states(session, here, own, destroyed=True).neighbours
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


def _opened(session: Session, file: Path, owner: Owner) -> tuple[Stack, Store]:
    """Another stack file, which the variables of this command do not apply to."""
    settings = session.settings
    theirs = Settings(
        Path(os.path.relpath(file)), owner.stage, {}, settings.env_files, sandbox=settings.sandbox, state=settings.state
    )
    try:
        other = Session(theirs)
        stack = load(evolve(other.inputs(NAMES_ONLY), recall=None))
        return stack, other.store(stack)
    finally:
        advice.set_options(settings.as_options(session.environ.get("RPCTL_STAGE")))


def _stack_of(session: Session, files: list[Path], owner: Owner, store: Store) -> Stack | None:
    """Of these files, the stack whose store that is. It is needed only for advice."""
    for file in files:
        with suppress(RpctlError):
            stack, its_own = _opened(session, file, owner)
            if its_own.location == store.location:
                return stack
    return None


def _is_beside(own: Store, store: Store, owner: Owner) -> bool:
    with suppress(StateError):
        return own.of_stack(str(owner.stack), owner.stage).location == store.location
    return False


def _copy_code(session: Session, source: Ledger, target: Ledger, ids: set[str]) -> None:
    """With the bundles that these objects run, the taker's plan can say which files it changes."""
    if any(revision.bundles for revision in source.state.history[-1:]):
        contents = latest(Revisions(session, source), source.state)
        items = (item for item in contents.resources.values() if item.id in ids) if contents else ()
        copy_bundles(source.store, target.store, {item.table.code.digest for item in items if item.table.code})


def _refuse_to_take(taker: Owner, target: State, moving: Mapping[Address, Record]) -> None:
    who, held = f"T{str(taker)[1:]}", {entry.record.id: entry.address for entry in target.entries()}
    for address, record in moving.items():
        other = target.resources.get(address)
        if other and other.id != record.id:
            # The options in force do not reach another stack, so there it is this object that steps aside.
            which, stage = ("this one", ()) if taker.stack else ("that", ("--stage", target.stage))
            aside = advice.quoted("state mv", address, f"{address.kind}.KEY", *stage)
            remedy = f"First move {which} aside with {aside}."
            raise RpctlError(f"{who} has its own {address} ({other.id}).", remedy)
        if held.get(record.id, address) != address:
            remedy = f"Forget it here with {advice.quoted('state rm', address)}."
            raise RpctlError(f"{who} holds {record.id} already, as {held[record.id]}.", remedy)
