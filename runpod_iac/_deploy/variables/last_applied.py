"""The variables of an earlier apply, for commands that do not deploy the stack."""

from __future__ import annotations

from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.variables.effects import with_effects
from runpod_iac._errors import RpctlError, StackError
from runpod_iac._plan import given
from runpod_iac._plan.variables import problems
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import Recalled, Stack
from runpod_iac._state.document import State
from runpod_iac._structs import evolve


def check_task(session: Session, stack: Stack, state: State, task: Address) -> None:
    """Refuse to run a task with a value that an apply would refuse."""
    stack = with_effects(session.inputs(NAMES_ONLY), stack, state, follows_file=session.settings.follows_file)
    if found := list(problems(stack, state, {task: None}, [task])):
        raise StackError(found)


def as_last_applied(session: Session, stack: Stack, state: State) -> Stack:
    """Return the stack with the values that the stage runs with, except for variables that are given now."""
    in_force = given.in_force(state, stack).items()
    omitted = {
        name: Recalled(each.value, stack.stage, 0) for name, each in in_force if name not in stack.snapshot.outside
    }
    if omitted:
        with suppress(RpctlError):
            recalled = (stack.snapshot.recalled or {}) | omitted
            again = load(evolve(session.inputs(NAMES_ONLY), stage=stack.stage, recalled=recalled))
            if (again.name, again.state) == (stack.name, stack.state) and len(again.problems) <= len(stack.problems):
                return again
    return stack
