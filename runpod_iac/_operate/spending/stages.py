"""Every state that can be found from here: each stage of this stack, and of the stacks that are kept beside it."""

from __future__ import annotations

import contextvars
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import define, evolve, field

from runpod_iac import _advice as advice
from runpod_iac._engine.session import Session, sandbox_folder
from runpod_iac._engine.undeclared import load_undeclared
from runpod_iac._errors import RpctlError, StackError, StateError
from runpod_iac._redaction import masker
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import DEFAULT_STAGE, Stack
from runpod_iac._state.document import State
from runpod_iac._state.local import LocalStore
from runpod_iac._state.places import LOCAL
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.store import Store

_ANY_STAGE = evolve(NAMES_ONLY, stage=False)
_LOCAL_STATE = re.compile(r"(.+)\.([\w-]+)\.state\.json")


@define(eq=False, slots=False)
class Stage:
    """One stage's state, and what a command needs in order to reach it."""

    session: Session = field(repr=False)
    name: str
    state: State = field(repr=False)
    store: Store
    place: str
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
    """Reads the states once, with no lock. The stack's own store must answer; any other trouble is in `unread`."""

    def __init__(self, session: Session) -> None:
        self.found: list[Stage] = []
        self.unread: list[str] = []
        """Why some state could not be read. What it holds cannot be told from what is unmanaged."""
        self.session = session
        self._seen: set[str] = set()
        has_file = bool(session.settings.file or session.settings.state) or os.path.lexists(session.path)
        self.stack = session.load(_ANY_STAGE) if has_file else None
        if self.stack:
            self._read_own(self.stack)
        self._if_possible(self._read_folder)
        entries = [entry for stage in self.found for entry in stage.state.mentioned()]
        names = [name for stage in self.found for name in (stage.name, stage.state.stack)]
        masker.current().learn(names=[*names, *(name for each in entries for name in (each.address, each.record.id))])

    def _read_own(self, stack: Stack) -> None:
        session = self.session
        places = {session.state_place(stack): stack}
        self._read(session.store(stack), session.state_place(stack), session.path)
        if session.settings.sandbox:
            return
        # A stage can keep its state in a place of its own.
        for name in [DEFAULT_STAGE, *stack.stages]:
            with suppress(RpctlError):
                other = _load(session, session.path, name)
                places.setdefault(other.state or LOCAL, other)
        for place in stack.state_places:
            places.setdefault(place, stack)
        for place in list(places)[1:]:
            self._if_possible(self._read_place, places[place], place)
        for place, owner in places.items():
            # Credentials may reach this stack's state and no other.
            with suppress(RpctlError):
                for name, store in session.store(owner, place).neighbours(destroyed=True):
                    self._if_possible(self._read_stage, name, store, place, None)

    def _read_place(self, stack: Stack, place: str) -> None:
        self._read(self.session.store(stack, place), place, self.session.path)

    def _read_folder(self) -> None:
        """The local states of every stack file in this folder."""
        path = self.session.path
        folder = sandbox_folder(path) if self.session.settings.sandbox else path.parent / ".rpctl"
        for stem in sorted(set(_stems_in(folder))):
            file = path if stem == path.stem else path.with_name(f"{stem}.toml")
            self._read(LocalStore(folder, stem, DEFAULT_STAGE), LOCAL, file if file.is_file() else None)

    def _read(self, any_store: Store, place: str, file: Path | None) -> None:
        for name, store in any_store.stages(destroyed=True).items():
            self._read_stage(name, store, place, file)

    def _read_stage(self, name: str, store: Store, place: str, file: Path | None) -> None:
        if store.location in self._seen or (data := store.read()) is None:
            return
        self._seen.add(store.location)
        try:
            self.found.append(Stage(self.session, name, parse_state(data, store), store, place, file))
        except StateError as error:
            # A bucket may hold other JSON beside the states.
            if file or b'"serial"' in data:
                self.unread.append(error.message)

    def _if_possible(self, read: Callable[..., None], *arguments: object) -> None:
        try:
            read(*arguments)
        except RpctlError as error:
            self.unread.append(error.message)

    def stacks(self) -> Iterable[Stack]:
        """What the stack files say, for each stage that has something on Runpod."""
        loaded = (stage.stack for stage in self.found if not stage.state.is_empty)
        return [stack for stack in (self.stack, *loaded) if stack]


def _stems_in(folder: Path) -> Iterator[str]:
    return (found[1] for path in folder.glob("*.state.json") if (found := _LOCAL_STATE.fullmatch(path.name)))
