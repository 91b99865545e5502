"""Finding the other states that a stack can see: its own stages, and those of its neighbours."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from attrs import define, evolve, field

from runpod_iac._api.client import Api
from runpod_iac._deploy.guards.other_files import file_of, is_same_file, toml_files
from runpod_iac._deploy.session import Session, sandbox_folder
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._kinds.field_types.values import LiveValues
from runpod_iac._kinds.schema.capabilities import Inspectable
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account, read_more
from runpod_iac._plan.others import Owner
from runpod_iac._stack.model import DEFAULT_STAGE, Remote, Stack
from runpod_iac._state.document import Entry, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.stores.local import FOLDER, LocalStore
from runpod_iac._state.stores.places import LOCAL
from runpod_iac._state.stores.store import Store
from runpod_iac._state.stores.summary import stack_name_in

_HOLDING_PARTS = ("resources", "retired", "tasks", "pending")


@define(eq=False, slots=False)
class OtherState:
    """The state of one stage, of this stack or of a neighbour. It is parsed only when something in it is needed."""

    store: Store
    data: bytes = field(repr=False)
    is_neighbour: bool
    place: str | None
    """The place as `--state` names it. None for a state in another folder, or one that only a `[remote]` names."""
    problem: str = field(default="", init=False)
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


class OtherStages:
    """Finds the other state, of this stack or of a neighbour, that holds or borrows an object."""

    def __init__(self, stack: Stack, ledger: Ledger, visible: VisibleStates | None = None) -> None:
        """By default only the states in the same place as the ledger's are searched."""
        self.visible = visible or states_beside(ledger.store)
        self._stack = stack
        self._ledger = ledger
        self._files: dict[OtherState, str | None] = {}

    def owner_of(self, id: str, account_id: str | None = None) -> Owner | None:
        """`account_id` is needed because two accounts, or two members of one, can each have the same SSH key."""
        if owner := self._holder_among(self._others, id, account_id):
            return owner
        if (recipient := self._ledger.state.handed_over.get(id)) and not self.visible.can_see(recipient):
            return Owner("", recipient, is_presumed=True)
        return None

    def nearby_owner_of(self, id: str, account_id: str | None) -> Owner | None:
        """Like `owner_of`, but it does not wait for the stacks that `[remote]` names."""
        return self._holder_among(self._nearby_others, id, account_id)

    def borrowers_of(self, id: str) -> list[Owner]:
        return [self._as_owner(other) for other in self._others if other.borrows(id)]

    def unseen(self) -> list[str]:
        """The `[remote]` tables whose states cannot be read."""
        _ = self.visible.neighbours
        return [f"remote.{remote.key}" for remote in self.visible.unseen_remotes]

    def in_use(self) -> list[str]:
        """The other stages of this stack that hold something, or whose state cannot be parsed."""
        others = (each for each in self.visible.stages if each.stage != self._stack.stage)
        return sorted({each.stage for each in others if not (each.state and each.state.is_empty)})

    @cached_property
    def _others(self) -> list[OtherState]:
        return [each for each in [*self.visible.stages, *self.visible.neighbours] if not self._is_own(each)]

    @cached_property
    def _nearby_others(self) -> list[OtherState]:
        return [each for each in [*self.visible.stages, *self.visible.nearby] if not self._is_own(each)]

    def _holder_among(self, others: list[OtherState], id: str, account_id: str | None) -> Owner | None:
        for other in others:
            if (entry := other.holding(id)) and not entry.record.is_of_another_member(account_id):
                return self._as_owner(other)._replace(address=entry.address)
            if other.may_hold(id):
                return self._as_owner(other)
        return None

    def _is_own(self, other: OtherState) -> bool:
        """Whether it is this stage's state, or a copy of it in another place or under another name."""
        stack, state = self._stack, self._ledger.state
        if other.stage != stack.stage:
            return False
        if not other.is_neighbour:
            return True
        if other.stack in state.former_names:
            return other.state is not None and is_renamed_copy(state, other.state)
        if other.stack != stack.name or not isinstance(other.store, LocalStore):
            return False
        # Either the stack file was renamed and left its state behind, or the folder was copied with the state.
        return not other.local_file or (other.state is not None and other.state.salt == state.salt)

    def _as_owner(self, other: OtherState) -> Owner:
        if not other.is_neighbour:
            return Owner(other.stage)
        if other not in self._files:
            file = other.local_file or (file_of(other.state, self._stack.path) if other.state else None)
            is_known = file and not is_same_file(file, self._stack.path)
            self._files[other] = os.path.relpath(file) if file and is_known else None
        own_place = self._ledger.store.place_for_remote()
        return Owner(other.stage, other.stack, file=self._files[other], own_place=own_place)


def other_stages(session: Session, stack: Stack, ledger: Ledger) -> OtherStages:
    return OtherStages(stack, ledger, visible_states(session, stack, ledger.store))


class LazyOthers:
    """Implements `Others` for a plan, and reads nothing until it is asked. A failed read becomes a note."""

    def __init__(self, api: Api, account: Account, stages: OtherStages) -> None:
        self._api = api
        self._account = account
        self._owners = stages
        self._reported_count = 0

    def owner_of(self, id: str) -> Owner | None:
        owner = self._owners.owner_of(id, self._account.id)
        unread = self._owners.visible.unread
        self._account.notes += unread[self._reported_count :]
        self._reported_count = len(unread)
        return owner

    def nearby_owner_of(self, id: str) -> Owner | None:
        return self._owners.nearby_owner_of(id, self._account.id)

    def borrowers_of(self, id: str) -> Sequence[Owner]:
        return self._owners.borrowers_of(id)

    def unseen(self) -> Sequence[str]:
        return self._owners.unseen()

    def objects(self, kinds: Iterable[Kind]) -> Iterator[tuple[Kind, Live]]:
        kinds = list(kinds)
        more = read_more(
            self._api, self._account, kinds, "it is not known whether one uses what this plan deletes or rotates"
        )
        for kind in kinds:
            for live in (self._account.objects.get(kind.name) or more.objects.get(kind.name, {})).values():
                yield kind, self._inspected(kind, live)

    def _inspected(self, kind: Kind, live: Live) -> Live:
        with suppress(RpctlError):
            if isinstance(kind, Inspectable) and live.is_understood:
                return evolve(live, values=LiveValues(live.values | kind.inspect(self._api, live)))
        return live
