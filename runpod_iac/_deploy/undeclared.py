"""A stage that has a state, although the stack file no longer declares it. It can still be destroyed."""

from __future__ import annotations

from contextlib import suppress

from attrs import evolve

from runpod_iac._deploy.session import Session
from runpod_iac._errors import StackError
from runpod_iac._stack.loader import NAMES_ONLY, Inputs, load
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.overlay import matching_stage


def stack_to_destroy(session: Session) -> Stack:
    """An undeclared stage with no state is still an error, so that a typo does not pass for a success."""
    try:
        return session.load(NAMES_ONLY)
    except StackError:
        stack = load_undeclared(session.inputs(NAMES_ONLY))
        if not (stack and session.store(stack).read() is not None):
            raise
        session.say(f"The stage {stack.stage} is no longer declared, so it is destroyed as its state records it.")
        return stack


def load_undeclared(inputs: Inputs) -> Stack | None:
    """The stack without any stage's table. None if the stage has a table, or if the file has another fault."""
    with suppress(StackError):
        stack = load(evolve(inputs, overlay=inputs.stage, recall=None))
        if inputs.stage and not matching_stage(inputs.stage, dict.fromkeys(stack.stages)):
            # The table that is gone may have protected more, so what is left can add protection and cannot lift any.
            for resource in (stack.resources | stack.disabled).values():
                resource.protect = resource.protect or None
            return stack
    return None
