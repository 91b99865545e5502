"""Finding the other states that a stack can see: its own stages, and those of its neighbours."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct

from runpod_iac._deploy.other_stack_files import is_same_file, toml_files
from runpod_iac._deploy.session import Session, sandbox_folder
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._stack.model import DEFAULT_STAGE, Remote, Stack
from runpod_iac._state.document import Entry, State
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.stores.local import FOLDER, LocalStore
from runpod_iac._state.stores.places import LOCAL
from runpod_iac._state.stores.store import Store
from runpod_iac._state.stores.summary import stack_name_in

_HOLDING_PARTS = ("resources", "retired", "tasks", "pending")


class OtherState(Struct, eq=False, dict=True):
    """The state of one stage, of this stack or of a neighbour. It is parsed only when something in it is needed."""

    store: Store
    data: bytes
    is_neighbour: bool
    place: str | None
    """The place as `--state` names it. None for a state in another folder, or one that only a `[remote]` names."""
    problem: str = ""
    """Why the state could not be parsed. It is set when `state` is first read."""

    @cached_property
    def stack(self) -> str:
        is_local = isinstance(self.store, LocalStore)
        return (stack_name_in(self.data) if is_local else None) or self.store.stack

    @property
    def stage(self) -> str:
        return self.store.stage

    @property
    def local_file(self) -> Path | None:
        """For a local state, the stack file beside its folder, if that file exists."""
        folders = Path(self.store.location).parents if isinstance(self.store, LocalStore) else ()
        file = next((folder.with_name(f"{self.store.stack}.toml") for folder in folders if folder.name == FOLDER), None)
        return file if file and os.path.isfile(file) else None

    @cached_property
    def state(self) -> State | None:
        try:
            return parse_state(self.data, self.store)
        except StateError as error:
            self.problem = error.message
            return None

    def mentions(self, id: str) -> bool:
        return _as_json_bytes(id) in self._strings

    def holding(self, id: str) -> Entry | None:
        return self._entries.get(id) if self.mentions(id) else None

    def may_hold(self, id: str) -> bool:
        """Whether the state cannot be parsed and seems to hold the id, as a state from a newer rpctl may."""
        return self.mentions(id) and self.state is None and _as_json_bytes(id) in self._held_strings

    def borrows(self, id: str) -> bool:
        state = self.state if self.mentions(id) else None
        return state is not None and id in (state.borrowed or {}).values()

    @cached_property
    def _strings(self) -> set[bytes]:
        """The document split at its quotes, which includes every string in it. This is far cheaper than parsing."""
        return set(self.data.split(b'"'))

    @cached_property
    def _held_strings(self) -> set[bytes]:
        """Like `_strings`, but without what the state only borrows or has handed over."""
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.data), dict) and "resources" in document:
                return set(json.dumps([document.get(part) for part in _HOLDING_PARTS]).encode().split(b'"'))
        return self._strings

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        if not (state := self.state):
            return {}
        creates = (Entry(intent.address, intent.record) for intent in state.pending if intent.action == "create")
        return {entry.record.id: entry for entry in [*creates, *state.entries()]}


def _as_json_bytes(id: str) -> bytes:
    return json.dumps(id)[1:-1].encode()


class VisibleStates:
    """Every state that can be seen from a stack: its own stages, and those of its neighbours.

    States are read on first use, and only once. `unread` has a message for each failure.
    """

    def __init__(
        self,
        places: Callable[[], Iterable[tuple[str | None, Store]]],
        remotes: Iterable[tuple[Remote, Callable[[], Store]]] = (),
        *,
        destroyed: bool = False,
        other_folders: Callable[[], Iterable[Store]] = tuple,
    ) -> None:
        """`places` gives a store of the stack in each place that the stack uses.

        `other_folders` gives the local stores elsewhere in the checkout. `destroyed` includes destroyed stages.
        """
        self._other_folders = other_folders
        self.unread: list[str] = []
        self.unseen_remotes: list[Remote] = []
        self._places = places
        self._remotes = list(remotes)
        self._destroyed = destroyed
        self._locations: set[str] = set()

    @cached_property
    def stages(self) -> list[OtherState]:
        found: list[OtherState] = []
        for place, store in self._stores:
            with self._noting_failure("the other stages hold"):
                found += self._read(store.stages(destroyed=self._destroyed).values(), False, place)
        return found

    @cached_property
    def nearby(self) -> list[OtherState]:
        """The states of the other stacks in this stack's own places, and in the rest of the checkout."""
        found: list[OtherState] = []
        for place, store in self._stores:
            with self._noting_failure("the other stacks hold"):
                found += self._read((each for _, each in store.neighbours(destroyed=self._destroyed)), True, place)
        with self._noting_failure("the other stacks hold"):
            found += self._read(self._other_folders(), True, None)
        return found

    @cached_property
    def neighbours(self) -> list[OtherState]:
        """The nearby states, and those of the stacks that `[remote]` names."""
        found = list(self.nearby)
        # A remote may name a stage of this very stack, which must not count as a neighbour.
        self._locations.update(each.store.location for each in (self.stages if self._remotes else ()))
        for remote, open_store in self._remotes:
            earlier = len(self.unread)
            with self._noting_failure(f"remote.{remote.key} holds"):
                # A remote in the stack's own place has been read already, so it is not fetched again.
                if (store := open_store()).location not in self._locations:
                    found += self._read(store.stages(destroyed=self._destroyed).values(), True, None)
            self.unseen_remotes += [remote] if len(self.unread) > earlier else []
        return found

    def can_see(self, stack: str) -> bool:
        """Whether `neighbours` includes everything that this stack holds."""
        is_found = any(each.stack == stack for each in self.neighbours)
        is_named = any(remote.stack == stack for remote, _ in self._remotes)
        return (is_found or is_named) and not any(remote.stack == stack for remote in self.unseen_remotes)

    @cached_property
    def _stores(self) -> list[tuple[str | None, Store]]:
        return list(self._places())

    def _read(self, stores: Iterable[Store], is_neighbour: bool, place: str | None) -> Iterator[OtherState]:
        for store in stores:
            with self._noting_failure("another state holds"):
                if store.location not in self._locations and (data := store.read()) is not None:
                    self._locations.add(store.location)
                    yield OtherState(store, data, is_neighbour, place)

    @contextmanager
    def _noting_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except RpctlError as error:
            self.unread.append(f"Couldn't see what {what}. {error.message}")


def states_beside(store: Store) -> VisibleStates:
    """Only the states in the same git remote, bucket prefix or folder as this store."""
    return VisibleStates(lambda: [(None, store)])


def visible_states(
    session: Session, stack: Stack, own: Store, *, destroyed: bool = False, variants: Sequence[Stack] = ()
) -> VisibleStates:
    """`variants` are the stack as its other stages load it, since a stage can name its own place and remotes."""

    def places() -> Iterator[tuple[str, Store]]:
        yield session.state_place(stack), own
        named = {LOCAL: stack}
        for each in () if session.settings.sandbox else (stack, *variants):
            for place in [each.state or LOCAL, *each.state_places]:
                named.setdefault(place, each)
        for place, each in named.items():
            with suppress(RpctlError):
                if (store := session.store(each, place)).location != own.location:
                    yield place, store

    remotes = {
        remote: partial(session.remote_store, each, remote) for each in (*variants, stack) for remote in each.remotes
    }
    other_folders = partial(_in_other_folders, session, destroyed=destroyed)
    return VisibleStates(places, remotes.items(), destroyed=destroyed, other_folders=other_folders)


def local_states(session: Session) -> VisibleStates:
    """The states, also of destroyed stages, that can be found in a folder that has no stack file."""
    path = session.path
    store = LocalStore(
        sandbox_folder(path) if session.settings.sandbox else path.parent / FOLDER, path.stem, DEFAULT_STAGE
    )
    return VisibleStates(lambda: [(LOCAL, store)], destroyed=True)


def _in_other_folders(session: Session, *, destroyed: bool) -> Iterator[Store]:
    """The local states beside the checkout's other stack files. In the sandbox each folder has its own account."""
    folders = set() if session.settings.sandbox else {file.parent / FOLDER for file in toml_files(session.path)}
    for folder in sorted(filter(os.path.isdir, folders)):
        if not is_same_file(folder, session.path.parent / FOLDER):
            # No stack file has an empty stem, so every state in the folder is this store's neighbour.
            stores = (store for _, store in LocalStore(folder, "", DEFAULT_STAGE).neighbours(destroyed=destroyed))
            yield from (store for store in stores if os.path.isfile(folder.with_name(f"{store.stack}.toml")))


def is_renamed_copy(new: State, old: State) -> bool:
    """Whether `state rename` made `new` from `old`. Former names are only added, so this is never true both ways."""
    names = [*old.former_names, old.stack]
    return new.salt == old.salt and new.former_names[: len(names)] == names
