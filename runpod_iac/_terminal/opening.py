"""How a command that works on deployed resources starts, and how an interrupt ends it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from runpod_iac._deploy.signals import INTERRUPTED
from runpod_iac._terminal import terminal

if TYPE_CHECKING:
    from runpod_iac._api.client import Api
    from runpod_iac._deploy.session import Session, Settings
    from runpod_iac._stack.model import Stack
    from runpod_iac._state.document import State


@contextmanager
def open_stack(
    settings: Settings, *, real_time: bool = False, finds_dev: bool = False
) -> Iterator[tuple[Session, Stack, Api]]:
    from runpod_iac._deploy.session import Session
    from runpod_iac._stack.loader import NAMES_ONLY
    from runpod_iac._structs import evolve
    from runpod_iac._terminal.progress import Progress

    with Session(evolve(settings, real_time=real_time), Progress()) as session:
        stack = session.load(NAMES_ONLY)
        if finds_dev:
            from runpod_iac._workloads.dev_progress import stack_to_call

            stack = stack_to_call(session, stack)
        yield session, stack, session.api(stack)


def stored_state(settings: Settings) -> State:
    """Read the stage's state, for a command that asks nothing of Runpod."""
    from runpod_iac._deploy.session import Session
    from runpod_iac._stack.loader import NAMES_ONLY

    session = Session(settings)
    return session.ledger(session.load(NAMES_ONLY)).state


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        terminal.error("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
