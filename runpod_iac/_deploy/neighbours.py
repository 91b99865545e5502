"""What lies outside the stage that is being planned: the other states, and the rest of the account."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from attrs import define, evolve, field

from runpod_iac._api.client import Api
from runpod_iac._deploy.guards.other_files import file_of, is_same_file
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._kinds.field_types.values import LiveValues
from runpod_iac._kinds.schema.capabilities import Inspectable
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account, read_more
from runpod_iac._plan.others import Owner
from runpod_iac._stack.model import Remote, Stack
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
    """As `--state` would name it. None for a stack that is known only through `[remote]`."""
    problem: str = field(default="", init=False)
    """Why `state` is None, once that has been asked for."""

    @cached_property
    def stack(self) -> str:
        is_filed_by_stem = isinstance(self.store, LocalStore)
        return (stack_name_in(self.data) if is_filed_by_stem else None) or self.store.stack

    @property
    def stage(self) -> str:
        return self.store.stage

    @cached_property
    def state(self) -> State | None:
        try:
            return parse_state(self.data, self.store)
        except StateError as error:
            self.problem = error.message
            return None

    def mentions(self, id: str) -> bool:
        return _quoted(id) in self._texts

    def holding(self, id: str) -> Entry | None:
        return self._entries.get(id) if self.mentions(id) else None

    def may_hold(self, id: str) -> bool:
        """A state that cannot be parsed counts if the id is in it, as one from a newer rpctl may well be."""
        return self.mentions(id) and self.state is None and _quoted(id) in self._texts_of_holdings

    def borrows(self, id: str) -> bool:
        state = self.state if self.mentions(id) else None
        return state is not None and not state.is_empty and id in (state.borrowed or {}).values()

    @cached_property
    def _texts(self) -> set[bytes]:
        """Every string in the document, and what lies between them. This costs a fraction of parsing it."""
        return set(self.data.split(b'"'))

    @cached_property
    def _texts_of_holdings(self) -> set[bytes]:
        """A state also mentions what it has handed over or only borrows."""
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.data), dict) and "resources" in document:
                return set(json.dumps([document.get(part) for part in _HOLDING_PARTS]).encode().split(b'"'))
        return self._texts

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        if not (state := self.state):
            return {}
        creates = (Entry(intent.address, intent.record) for intent in state.pending if intent.action == "create")
        return {entry.record.id: entry for entry in [*creates, *state.entries()]}


def _quoted(id: str) -> bytes:
    return json.dumps(id)[1:-1].encode()


class VisibleStates:
    """Every state that can be seen from a stack: its own stages, and those of its neighbours.

    Nothing is read before it is asked for, and nothing twice. What cannot be read is in `unread`.
    """

    def __init__(
        self,
        places: Callable[[], Iterable[tuple[str | None, Store]]],
        remotes: Iterable[tuple[Remote, Callable[[], Store]]] = (),
        *,
        destroyed: bool = False,
    ) -> None:
        """`places` gives a store of the stack in each place that it uses. `destroyed` adds the stages that are."""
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
            with self._noting("the other stages hold"):
                found += self._read(store.stages(destroyed=self._destroyed).values(), False, place)
        return found

    @cached_property
    def neighbours(self) -> list[OtherState]:
        found: list[OtherState] = []
        for place, store in self._stores:
            with self._noting("the other stacks hold"):
                found += self._read((each for _, each in store.neighbours(destroyed=self._destroyed)), True, place)
        # A remote may name a stage of this very stack, which must not pass for a neighbour.
        self._locations.update(each.store.location for each in (self.stages if self._remotes else ()))
        for remote, open_store in self._remotes:
            earlier = len(self.unread)
            with self._noting(f"remote.{remote.key} holds"):
                # One in the stack's own place has been read already, and a second fetch would only cost time.
                if (store := open_store()).location not in self._locations:
                    found += self._read(store.stages(destroyed=self._destroyed).values(), True, None)
            self.unseen_remotes += [remote] if len(self.unread) > earlier else []
        return found

    def is_in_sight(self, stack: str) -> bool:
        """Whether whatever that stack holds is among `neighbours`."""
        is_found = any(each.stack == stack for each in self.neighbours)
        is_named = any(remote.stack == stack for remote, _ in self._remotes)
        return (is_found or is_named) and not any(remote.stack == stack for remote in self.unseen_remotes)

    @cached_property
    def _stores(self) -> list[tuple[str | None, Store]]:
        return list(self._places())

    def _read(self, stores: Iterable[Store], is_neighbour: bool, place: str | None) -> Iterator[OtherState]:
        for store in stores:
            with self._noting("another state holds"):
                if store.location not in self._locations and (data := store.read()) is not None:
                    self._locations.add(store.location)
                    yield OtherState(store, data, is_neighbour, place)

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except RpctlError as error:
            self.unread.append(f"Couldn't see what {what}. {error.message}")


def visible_states(session: Session, stack: Stack, own: Store, *, destroyed: bool = False) -> VisibleStates:
    def places() -> Iterator[tuple[str, Store]]:
        """A stage can keep its state in a place of its own."""
        yield session.state_place(stack), own
        for place in [] if session.settings.sandbox else dict.fromkeys([LOCAL, *stack.state_places]):
            with suppress(RpctlError):
                if (store := session.store(stack, place)).location != own.location:
                    yield place, store

    remotes = ((remote, partial(session.remote_store, stack, remote)) for remote in stack.remotes)
    return VisibleStates(places, remotes, destroyed=destroyed)


class OtherStages:
    """Says which other stage, of this stack or of a neighbour, holds or borrows an object."""

    def __init__(self, stack: Stack, ledger: Ledger, visible: VisibleStates | None = None) -> None:
        """By default it looks only beside the ledger's state."""
        self.visible = visible or VisibleStates(lambda: [(None, ledger.store)])
        self._stack = stack
        self._ledger = ledger
        self._files: dict[OtherState, str | None] = {}

    def owner_of(self, id: str, account_id: str | None = None) -> Owner | None:
        """Two accounts or members can each have the same SSH key, and `account_id` tells theirs from this one's."""
        for other in self._others:
            if (entry := other.holding(id)) and not entry.record.is_of_another_member(account_id):
                return self._as_owner(other)._replace(address=entry.address)
            if other.may_hold(id):
                return self._as_owner(other)
        if (heir := self._ledger.state.handed_over.get(id)) and not self.visible.is_in_sight(heir):
            return Owner("", heir, is_presumed=True)
        return None

    def borrowers_of(self, id: str) -> list[Owner]:
        return [self._as_owner(other) for other in self._others if other.borrows(id)]

    def unseen(self) -> list[str]:
        _ = self.visible.neighbours
        return [f"remote.{remote.key}" for remote in self.visible.unseen_remotes]

    def in_use(self) -> list[str]:
        """The other stages of this stack that hold something, or may."""
        others = (each for each in self.visible.stages if each.stage != self._stack.stage)
        return sorted({each.stage for each in others if not (each.state and each.state.is_empty)})

    @cached_property
    def _others(self) -> list[OtherState]:
        return [each for each in [*self.visible.stages, *self.visible.neighbours] if not self._is_own(each)]

    def _is_own(self, other: OtherState) -> bool:
        """This stage's state, or a copy that it has left behind in another place or under another name."""
        stack, state = self._stack, self._ledger.state
        if other.stage != stack.stage:
            return False
        if not other.is_neighbour:
            return True
        if other.stack in state.former_names:
            return other.state is not None and is_renamed_copy(state, other.state)
        # The stack file itself has been renamed, and a local state is filed under the name of that file.
        return other.stack == stack.name and isinstance(other.store, LocalStore) and not _beside(other.store)

    def _as_owner(self, other: OtherState) -> Owner:
        if not other.is_neighbour:
            return Owner(other.stage)
        if other not in self._files:
            file = _beside(other.store) or (file_of(other.state, self._stack.path) if other.state else None)
            is_known = file and not is_same_file(file, self._stack.path)
            self._files[other] = os.path.relpath(file) if file and is_known else None
        return Owner(other.stage, other.stack, file=self._files[other])


def is_renamed_copy(new: State, old: State) -> bool:
    """Whether `state rename` made the one from the other. Names are only ever added, so it never holds both ways."""
    names = [*old.former_names, old.stack]
    return new.salt == old.salt and new.former_names[: len(names)] == names


def _beside(store: Store) -> Path | None:
    """The stack file of a local state, if it exists."""
    folders = Path(store.location).parents if isinstance(store, LocalStore) else ()
    file = next((folder.with_name(f"{store.stack}.toml") for folder in folders if folder.name == FOLDER), None)
    return file if file and os.path.isfile(file) else None


def other_stages(session: Session, stack: Stack, ledger: Ledger) -> OtherStages:
    return OtherStages(stack, ledger, visible_states(session, stack, ledger.store))


class LazyOthers:
    """Answers a plan's questions about other states and other users. What cannot be read gives a note."""

    def __init__(self, api: Api, account: Account, stages: OtherStages) -> None:
        self._api = api
        self._account = account
        self._stages = stages
        self._noted = 0

    def owner_of(self, id: str) -> Owner | None:
        owner = self._stages.owner_of(id, self._account.id)
        unread = self._stages.visible.unread
        self._account.notes += unread[self._noted :]
        self._noted = len(unread)
        return owner

    def borrowers_of(self, id: str) -> Sequence[Owner]:
        return self._stages.borrowers_of(id)

    def unseen(self) -> Sequence[str]:
        return self._stages.unseen()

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
