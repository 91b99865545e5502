"""The stages that the cost report covers: those of this stack and those of its neighbours."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._deploy.neighbours import OtherState, local_states, visible_states
from runpod_iac._deploy.other_stack_files import file_of, is_same_file
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.undeclared import load_undeclared
from runpod_iac._errors import RpctlError, StackError
from runpod_iac._redaction import masker
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import DEFAULT_STAGE, Stack
from runpod_iac._state.document import State
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.store import Store
from runpod_iac._structs import HiddenFields, evolve

_ANY_STAGE = evolve(NAMES_ONLY, stage=False)


class Stage(HiddenFields, Struct, eq=False, dict=True):
    """One stage's state, and what a command needs in order to reach it."""

    session: Session
    name: str
    state: State
    store: Store
    place: str | None
    """None for a state in another folder, or one that only a `[remote]` names."""
    file: Path | None
    """Its stack file. None for a stack of another folder."""

    @cached_property
    def stack(self) -> Stack | None:
        """None if its file is elsewhere, or does not load."""
        with suppress(RpctlError):
            return _load(self.session, self.file, self.name) if self.file else None
        return None

    def command(self, name: str, *arguments: str) -> str:
        """The command line that acts on this stage, whichever one the options in force name."""
        session, stack = self.session, self.stack
        settings = session.settings
        is_implied = self.name == DEFAULT_STAGE and not (
            session.environ.get("RPCTL_STAGE") or (stack and stack.requires_stage)
        )
        # The stage comes first, so that a command that is copied only in part cannot act on another.
        arguments = arguments if is_implied else ("--stage", self.name, *arguments)
        settings = evolve(settings, stage=None)
        if self.file != session.path:
            settings = evolve(settings, file=self.file, vars={})
        if stack and session.state_place(stack) != self.place and not settings.sandbox:
            settings = evolve(settings, state=self.place)
        context = contextvars.copy_context()
        context.run(advice.set_options, settings.as_options(None))
        return context.run(advice.command, name, *arguments)


def _load(session: Session, file: Path, stage: str) -> Stack:
    inputs = session.inputs(NAMES_ONLY)
    inputs = evolve(inputs, path=file, stage=stage, vars=inputs.vars if file == session.path else {})
    try:
        stack = load(inputs)
    except StackError:
        if not (undeclared := load_undeclared(inputs)):
            raise
        stack = undeclared
    masker.current().learn(stack.redact.secrets)
    return stack


class Stages:
    """Reads the states once, without a lock.

    A failure of the stack's own store is raised, and others go in `unread`.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        has_file = bool(session.settings.file or session.settings.state) or os.path.lexists(session.path)
        self.stack = session.load(_ANY_STAGE) if has_file else None
        if self.stack:
            (own := session.store(self.stack)).read()
            visible = visible_states(session, self.stack, own, destroyed=True, variants=self._variants(self.stack))
        else:
            visible = local_states(session)
        states = list(visible.stages)
        lacks_own = bool(visible.unread)
        states += visible.neighbours
        self.found = [self._stage(each, each.state) for each in states if each.state]
        # A bucket may hold other JSON beside the states.
        damaged = [each for each in states if not each.state and (self._file_of(each) or b'"serial"' in each.data)]
        self.unread = [*visible.unread, *(each.problem for each in damaged)]
        """A message for each state that could not be read. What such a state holds has an unknown owner."""
        self.lacks_a_known_state = lacks_own or bool(damaged)
        """True if an unread state is known to exist. An object that seems to have no owner is then probably in it."""
        entries = [entry for stage in self.found for entry in stage.state.mentioned()]
        names = [name for stage in self.found for name in (stage.name, stage.state.stack)]
        masker.current().learn(names=[*names, *(name for each in entries for name in (each.address, each.record.id))])

    def _variants(self, stack: Stack) -> list[Stack]:
        """The stack as each of its stages loads it."""
        variants = []
        for name in [DEFAULT_STAGE, *stack.stages]:
            with suppress(RpctlError):
                variants.append(_load(self.session, self.session.path, name))
        return variants

    def _stage(self, other: OtherState, state: State) -> Stage:
        return Stage(self.session, other.stage, state, other.store, other.place, self._file_of(other))

    def _file_of(self, other: OtherState) -> Path | None:
        path = self.session.path
        if other.place and isinstance(other.store, LocalStore):
            file = path.with_name(f"{other.store.stack}.toml") if other.is_neighbour else path
            return file if file.is_file() else None
        if other.is_neighbour:
            return None
        # A copy of a stack file finds the original's state by its name, and may not destroy what is in it.
        writer = file_of(other.state, path) if other.state and not other.state.is_empty else None
        return None if writer and not is_same_file(writer, path) else path

    def stacks(self) -> Iterable[Stack]:
        """The loaded stack of each stage that has something on Runpod."""
        loaded = (stage.stack for stage in self.found if not stage.state.is_empty)
        return [stack for stack in (self.stack, *loaded) if stack]
