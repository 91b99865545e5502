"""What lies outside the stage that is being planned: other stages' states, and the rest of the account."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from attrs import evolve

from runpod_iac._api.client import Api
from runpod_iac._engine.session import Session
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.capabilities import Inspectable
from runpod_iac._kinds.values import LiveValues
from runpod_iac._live.account import Account, read_more
from runpod_iac._plan.others import Owner
from runpod_iac._stack.model import Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.places import LOCAL
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.store import Store


class OtherStages:
    """The states of the stack's other stages, read once and only when asked."""

    def __init__(self, stage: str, stores: Callable[[], Iterable[Store]]) -> None:
        self.notes: list[str] = []
        self._stage = stage
        self._stores = stores
        self._unreadable: dict[str, bytes] = {}

    def owner_of(self, id: str) -> Owner | None:
        if stage := self._stage_by_id.get(id):
            return Owner(stage)
        # A state that cannot be parsed still counts if the id is anywhere in it.
        return next((Owner(stage) for stage, data in self._unreadable.items() if json.dumps(id).encode() in data), None)

    def in_use(self) -> list[str]:
        """The stages that hold something, or may."""
        return sorted({*self._stage_by_id.values(), *self._unreadable})

    @cached_property
    def _stage_by_id(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for store in self._stores():
            try:
                for stage, other in store.stages().items():
                    if stage != self._stage:
                        found |= dict.fromkeys(self._ids(stage, other), stage)
            except StateError as error:
                self.notes.append(f"Couldn't see what the other stages hold. {error.message}")
        return found

    def _ids(self, stage: str, store: Store) -> list[str]:
        if (data := store.read()) is None:
            return []
        try:
            state = parse_state(data, store)
        except StateError:
            self._unreadable[stage] = data
            return []
        creates = (intent.record for intent in state.pending if intent.action == "create")
        return [record.id for record in [*(entry.record for entry in state.entries()), *creates] if record.id]


def other_stages(session: Session, stack: Stack, ledger: Ledger) -> OtherStages:
    def stores() -> Iterator[Store]:
        """A stage can keep its state in a place of its own."""
        yield ledger.store
        for place in [] if session.settings.sandbox else dict.fromkeys([LOCAL, *stack.state_places]):
            with suppress(RpctlError):
                if (store := session.store(stack, place)).location != ledger.store.location:
                    yield store

    return OtherStages(stack.stage, stores)


class LazyOthers:
    """Answers a plan's questions about other stages and other users. What cannot be read gives a note."""

    def __init__(self, api: Api, account: Account, stages: OtherStages) -> None:
        self._api = api
        self._account = account
        self._stages = stages

    def owner_of(self, id: str) -> Owner | None:
        owner = self._stages.owner_of(id)
        while self._stages.notes:
            self._account.notes.append(self._stages.notes.pop(0))
        return owner

    def objects(self, kinds: Iterable[Kind]) -> Iterator[tuple[Kind, Live]]:
        kinds = list(kinds)
        more = read_more(self._api, self._account, kinds, "it is not known whether one still uses what is deleted")
        for kind in kinds:
            for live in (self._account.objects.get(kind.name) or more.objects.get(kind.name, {})).values():
                yield kind, self._inspected(kind, live)

    def _inspected(self, kind: Kind, live: Live) -> Live:
        with suppress(RpctlError):
            if isinstance(kind, Inspectable) and live.is_understood:
                return evolve(live, values=LiveValues(live.values | kind.inspect(self._api, live)))
        return live
