"""Finding out which other state holds or borrows an object, and what else on the account uses it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from runpod_iac._api.client import Api
from runpod_iac._deploy.neighbours import OtherState, VisibleStates, is_renamed_copy, states_beside, visible_states
from runpod_iac._deploy.other_stack_files import file_of, is_same_file
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import LiveValues
from runpod_iac._kinds.schema.capabilities import Inspectable
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account, read_more
from runpod_iac._plan.others import Owner
from runpod_iac._stack.model import Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._structs import evolve


class OwnerFinder:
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


def owner_finder(session: Session, stack: Stack, ledger: Ledger) -> OwnerFinder:
    return OwnerFinder(stack, ledger, visible_states(session, stack, ledger.store))


class LazyOthers:
    """Implements `Others` for a plan, and reads nothing until it is asked. A failed read becomes a note."""

    def __init__(self, api: Api, account: Account, stages: OwnerFinder) -> None:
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
