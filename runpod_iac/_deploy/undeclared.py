"""Loads a stage that still has a state but is no longer in the stack file, so that it can be destroyed."""

from __future__ import annotations

from contextlib import suppress

from runpod_iac._deploy.session import Session
from runpod_iac._errors import StackError
from runpod_iac._stack.loader import NAMES_ONLY, Inputs, load
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.overlay import matching_stage
from runpod_iac._structs import evolve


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
    """Load the stack without a stage table. Return None if the stage has one, or the file has another fault."""
    with suppress(StackError):
        stack = load(evolve(inputs, overlay=inputs.stage, recall=None))
        if inputs.stage and not matching_stage(inputs.stage, dict.fromkeys(stack.stages)):
            # The removed table may have protected a resource, so `protect = false` in the rest is not trusted.
            for resource in (stack.resources | stack.disabled).values():
                resource.protect = resource.protect or None
            return stack
    return None
