"""Finding what earlier applies set the remembered variables to: in this stage, or in that of --vars-from."""

from __future__ import annotations

import json
from collections.abc import Mapping

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._engine.session import Session
from runpod_iac._errors import RpctlError, StackError, StateError
from runpod_iac._stack.loader import NAMES_ONLY, Needs, load
from runpod_iac._stack.model import Recalled, Stack
from runpod_iac._stack.overlay import is_required
from runpod_iac._state.document import Revision, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.places import LOCAL


def recall(session: Session, stack: Stack, needs: Needs) -> dict[str, Recalled] | None:
    """The values for the remembered variables that were not given. None if the state is not read."""
    found = {}
    if session.settings.vars_from is not None:
        ledger, revision = source(session)
        found = _values(stack, revision, ledger.state.stage)
        if found and revision.is_partial and not needs.is_offline:
            session.say(
                f"The last apply of {ledger.state.stage} covered only part of the stack, "
                "so the rest may never have run with the values that --vars-from takes."
            )
    if all(name in found or name in stack.snapshot.vars for name in stack.remember):
        return found
    if needs.is_offline and not (session.settings.sandbox or session.state_place(stack) == LOCAL):
        return found or None
    try:
        return _own(stack, Ledger(session.store(stack), stack.name, stack.stage).state) | found
    except StateError:
        # A command that looks after the state says what is wrong with it in its own way, or mends it.
        if needs.resources and not needs.is_offline:
            raise
        return found or None


def source(session: Session) -> tuple[Ledger, Revision]:
    """The state of the stage that --vars-from names, wherever that stage keeps it, and its last successful apply."""
    stage = session.settings.vars_from or ""
    if not stage:
        raise RpctlError("--vars-from names no stage.", "Write it like --vars-from staging.")
    try:
        there = load(evolve(session.inputs(NAMES_ONLY), stage=stage, recall=None))
    except StackError as error:
        problems = (each._replace(message=f"{each.message} (--vars-from)") for each in error.problems)
        raise StackError(problems) from None
    place = (there.state or LOCAL) if session.settings.state_is_own else None
    ledger = Ledger(session.store(there, place), there.name, stage)
    if not (revision := ledger.state.last_apply):
        raise RpctlError(
            f"--vars-from {stage}: {ledger.store.location} records no successful apply of that stage.",
            f"Apply it first. {advice.quoted('state stages')} lists the stages that have something deployed.",
        )
    return ledger, revision


def renewed(session: Session, stack: Stack, state: State) -> Stack:
    """The stack, loaded again if another apply has changed what it remembers.

    A stack is loaded before its lock is taken. A run that waited for the lock must not undo the one that held it.
    """
    before = stack.snapshot.recalled or {}
    now = _own(stack, state) | {name: each for name, each in before.items() if each.stage != stack.stage}
    if before.keys() <= now.keys() and all(each.value == stack.vars[name] for name, each in now.items()):
        return evolve(stack, snapshot=evolve(stack.snapshot, recalled=now))
    again = load(evolve(session.inputs(Needs()), stage=stack.stage, recall=lambda stack, needs: now))
    if (again.snapshot.document, again.snapshot.vars) != (stack.snapshot.document, stack.snapshot.vars):
        message = "Since the stack was loaded, another apply has changed what it remembers, and it has been edited."
        raise RpctlError(message, "Nothing was changed. Start again.")
    return again


def _own(stack: Stack, state: State) -> dict[str, Recalled]:
    revision = state.last_apply
    if not revision and state.history and state.history[0].number > 1:
        # Many imports have pushed the last apply out of the history. Each of them carried its variables on.
        revision = state.history[-1]
    return _values(stack, revision, stack.stage) if revision else {}


def _values(stack: Stack, revision: Revision, stage: str) -> dict[str, Recalled]:
    return {
        name: Recalled(revision.vars[name], stage, revision.number)
        for name in stack.remember
        if name not in stack.snapshot.vars and _is_value(name, revision.vars, revision.given_vars)
    }


def _is_value(name: str, vars: Mapping[str, object], given: list[str]) -> bool:
    """A default that could not be resolved, such as a secret, is recorded as the file spelt it."""
    return name in vars and (name in given or not (is_required(vars[name]) or "${" in json.dumps(vars[name])))
