"""Giving a stack what earlier applies set its variables to: in this stage, or in that of --vars-from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.variables.effects import Variants
from runpod_iac._errors import RpctlError, StackError, StateError
from runpod_iac._plan import given
from runpod_iac._plan.variables import problems
from runpod_iac._stack.expand.var_values import is_same
from runpod_iac._stack.loader import NAMES_ONLY, Needs, load
from runpod_iac._stack.model import Effects, Origin, Recalled, Stack
from runpod_iac._stack.read.overlay import is_required
from runpod_iac._state.document import Revision, State
from runpod_iac._state.given import Given
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.places import LOCAL


def recall(session: Session, stack: Stack, needs: Needs) -> dict[str, Recalled] | None:
    """The values for the remembered variables that were not given. None if the state is not read."""
    promoted: dict[str, Recalled] = {}
    untouched: set[str] = set()
    if session.settings.vars_from is not None:
        there, ledger, revision = source(session)
        promoted = dict(_promoted(session, stack, there, ledger.state, revision))
        untouched = {name for name in promoted if not given.was_given(ledger.state, revision, name, there)}
        if promoted and revision.is_partial and not needs.is_offline:
            session.say(
                f"The last apply of {there.stage} covered only part of the stack, "
                "so the rest may never have run with the values that --vars-from takes."
            )
    if all(name in stack.snapshot.vars or (name in promoted and name not in untouched) for name in stack.remember):
        return promoted
    if needs.is_offline and not (session.settings.sandbox or session.state_place(stack) == LOCAL):
        return promoted or None
    try:
        state = Ledger(session.store(stack), stack.name, stack.stage).state
    except StateError:
        # A command that looks after the state says what is wrong with it in its own way, or mends it.
        if needs.resources and not needs.is_offline:
            raise
        return promoted or None
    for name, own in given.in_force(state, stack).items():
        # The very default that this stage was given a value in place of is no release.
        is_typed = not (own.is_promoted or own.instead_of)
        if name in untouched and is_typed and promoted[name].is_default and is_same(promoted[name].value, own.default):
            del promoted[name]
    return _own(session, stack, state) | promoted


def source(session: Session) -> tuple[Stack, Ledger, Revision]:
    """The stage that --vars-from names, its state, wherever that stage keeps it, and its last successful apply."""
    stage = session.settings.vars_from or ""
    if not stage:
        raise RpctlError("--vars-from names no stage.", "Write it like --vars-from staging.")
    try:
        there = load(evolve(session.inputs(NAMES_ONLY), stage=stage, recall=None))
    except StackError as error:
        found = (each._replace(message=f"{each.message} (--vars-from)") for each in error.problems)
        raise StackError(found) from None
    place = (there.state or LOCAL) if session.settings.state_is_own else None
    ledger = Ledger(session.store(there, place), there.name, stage)
    if not (revision := ledger.state.last_apply):
        raise RpctlError(
            f"--vars-from {stage}: {ledger.store.location} records no successful apply of that stage.",
            f"Apply it first. {advice.quoted('state stages')} lists the stages that have something deployed.",
        )
    return there, ledger, revision


def _promoted(
    session: Session, stack: Stack, there: Stack, state: State, revision: Revision
) -> Iterator[tuple[str, Recalled]]:
    theirs = given.recorded(state, there)
    for name in (name for name in stack.remember if name not in stack.snapshot.vars):
        var, entry, other = stack.variables[name], theirs.get(name), there.variables.get(name)
        if entry and not entry.instead_of:
            yield name, Recalled(entry.value, there.stage, revision.number)
        elif entry or given.is_value(revision, name):
            # A default can also differ by stage through what it refers to, such as `${stack.stage}`.
            is_derived = other and is_same(other.written, var.written) and not is_same(other.default, var.default)
            is_own = var.is_set_by_stage or is_derived or session.settings.follows_file
            if is_required(var.written) or not is_own:
                value = entry.value if entry else revision.vars[name]
                yield name, Recalled(value, there.stage, revision.number, not is_required(var.written))


def _own(session: Session, stack: Stack, state: State) -> dict[str, Recalled]:
    last, found = state.last_apply or next(reversed(state.history), None), {}
    in_force = given.in_force(state, stack)
    for name in (name for name in stack.remember if name not in stack.snapshot.vars):
        has_default = not is_required(stack.variables[name].written)
        if name in in_force and not (has_default and session.settings.follows_file):
            found[name] = Recalled(in_force[name].value, stack.stage, last.number if last else 0)
        elif last and not has_default and given.is_value(last, name):
            # Its default has been taken out of the file, so there is nothing to follow.
            found[name] = Recalled(last.vars[name], stack.stage, last.number)
    return found


def renewed(session: Session, stack: Stack, state: State) -> Stack:
    """The stack, loaded again if another apply has changed what it remembers, and with what is `at_stake`.

    A stack is loaded before its lock is taken. A run that waited for the lock must not undo the one that held it.
    """
    before = stack.snapshot.recalled or {}
    promoted = {name: each for name, each in before.items() if stack.variables[name].origin == Origin.PROMOTED}
    now = _own(session, stack, state) | promoted
    if before.keys() == now.keys() and all(each.value == before[name].value for name, each in now.items()):
        return _with_stakes(session, evolve(stack, snapshot=evolve(stack.snapshot, recalled=now)), state)
    again = load(evolve(session.inputs(Needs()), stage=stack.stage, recalled=now))
    if (again.snapshot.document, again.snapshot.vars) != (stack.snapshot.document, stack.snapshot.vars):
        message = "Since the stack was loaded, another apply has changed what it remembers, and it has been edited."
        raise RpctlError(message, "Nothing was changed. Start again.")
    return _with_stakes(session, again, state)


def _with_stakes(session: Session, stack: Stack, state: State) -> Stack:
    """Find what each variable would change whose value nobody asked for. Only then is the stack loaded again."""
    earlier = {} if session.settings.follows_file else given.in_force(state, stack)
    now = {name: var.value for name, var in stack.variables.items() if var.origin != Origin.FILE}
    # With nothing deployed, a default replaces no value.
    has_nothing = state.is_empty and not stack.tasks
    lapsed = {name: each for name, each in earlier.items() if name not in now and not has_nothing}
    variants = Variants(session, stack, now | {name: each.value for name, each in lapsed.items()})
    at_stake: dict[str, Effects] = {}
    for name, each in earlier.items():
        var = stack.variables[name]
        if var.origin == Origin.REMEMBERED and given.conflicts(each, var):
            at_stake[name] = variants.effects({}, {name: None})
        elif name in lapsed or (var.origin == Origin.REMEMBERED and each.rest is not None):
            at_stake[name] = _united(variants.effects({name: value}, {name: now.get(name)}) for value in _values(each))
    if len(lapsed) > 1:
        known = {address for name in lapsed for address in at_stake[name]}
        only_together = {at: of for at, of in variants.effects({}, dict.fromkeys(lapsed)).items() if at not in known}
        at_stake |= {name: at_stake[name] | only_together for name in lapsed}
    at_stake |= _emptied(session, stack, state, now)
    if state.is_empty:
        at_stake |= {name: {at: of for at, of in at_stake[name].items() if at in stack.tasks} for name in lapsed}
    return evolve(stack, at_stake=at_stake)


def _emptied(session: Session, stack: Stack, state: State, now: dict[str, Any]) -> dict[str, Effects]:
    """What each list that was given as blank text would remove. That is most often a shell variable that is not set."""
    applied = state.last_apply.vars if state.last_apply else {}
    found: dict[str, Effects] = {}
    for name in (name for name, var in stack.variables.items() if var.is_blank_list and name in applied):
        declared = Variants(session, stack, now).declared({name: applied[name]})
        found[name] = {address: set() for address in declared if address not in stack.resources}
    return found


def _values(entry: Given) -> list[Any]:
    return [entry.value] if entry.rest is None else [entry.value, entry.rest]


def _united(several: Iterator[Effects]) -> Effects:
    found: Effects = {}
    for effects in several:
        for address, paths in effects.items():
            # No paths stands for the whole resource, which includes any path.
            found[address] = paths | found.get(address, set()) if paths and found.get(address, paths) else set()
    return found


def check_task(session: Session, stack: Stack, state: State, task: Address) -> None:
    """Refuse to run a task with a value that an apply would refuse."""
    if found := list(problems(_with_stakes(session, stack, state), state, {task: None}, [task])):
        raise StackError(found)


def as_last_applied(session: Session, stack: Stack, state: State) -> Stack:
    """For a command that deploys nothing: the stack with the values that the stage runs with, unless given now."""
    in_force = given.in_force(state, stack).items()
    lapsed = {
        name: Recalled(each.value, stack.stage, 0) for name, each in in_force if name not in stack.snapshot.outside
    }
    if lapsed:
        with suppress(RpctlError):
            recalled = (stack.snapshot.recalled or {}) | lapsed
            again = load(evolve(session.inputs(NAMES_ONLY), stage=stack.stage, recalled=recalled))
            if (again.name, again.state) == (stack.name, stack.state) and len(again.problems) <= len(stack.problems):
                return again
    return stack
