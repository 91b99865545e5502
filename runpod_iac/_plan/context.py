"""Everything that planning may read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct, field

from runpod_iac._address import Address
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import PerMember
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan.history import History
from runpod_iac._plan.others import Others
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.document import Record, State
from runpod_iac._state.hashes import Hasher
from runpod_iac._state.salts import hashed_id
from runpod_iac._structs import Stored

if TYPE_CHECKING:
    from runpod_iac._api.client import Api
    from runpod_iac._api.volume_files import VolumeFiles
    from runpod_iac._code.bundle import Bundle
    from runpod_iac._plan.notes import Remarks


class Options(Stored, frozen=True):
    """What the user asked of the plan."""

    targets: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    allow_delete: tuple[str, ...] = ()
    adopt: bool = False
    destroy: bool = False
    allow_older: bool = False
    """The plan may undo what was deployed from a commit that this checkout lacks."""
    skip_watches: bool = False

    @property
    def is_partial(self) -> bool:
        return bool(self.targets or self.excludes)


class Binding(Struct, frozen=True):
    """The object that an address must stand for, as an import or a rollback knows it."""

    id: str
    created: int | None = None


class Shipping(Protocol):
    """The stored bundles and the volumes, as far as planning code needs them."""

    api: Api

    @property
    def volumes(self) -> VolumeFiles: ...

    def kept(self, digest: str) -> Bundle | None:
        """The bundle of this digest, if the history has it."""

    def check(self, address: Address, remarks: Remarks) -> None:
        """Report what is wrong with code that is about to be sent."""


class Context(Struct, frozen=True, dict=True):
    """The inputs of a plan. Planning changes none of them."""

    stack: Stack
    state: State
    """It includes the writes of any run that did not finish."""
    account: Account
    hasher: Hasher
    others: Others
    options: Options = field(default_factory=Options)
    bindings: Mapping[Address, Binding] = {}
    file_today: Stack | None = None
    """The stack file as it is now, when `stack` comes from a revision or a saved plan."""
    is_rollback: bool = False
    kept: frozenset[Address] = frozenset()
    """The addresses that a rollback neither deletes nor creates again."""
    left_alone: Mapping[Address, Collection[str]] = {}
    """The fields that a rollback has added to each resource's `ignore`, for this run only."""
    secrets_left_alone: Mapping[str, str] = {}
    """For each secret that only those fields use, the fingerprint of the value that stays deployed."""
    history: Callable[[], History] | None = None
    """None for a command that deploys nothing."""
    skip_checks: bool = False
    has_new_pins: bool = False
    """The last revision has other pins, as it does after a new tag for the same digest."""
    shipping: Shipping | None = None
    """None if the stack has no code, or if this command deploys none."""

    @property
    def today(self) -> Stack:
        return self.file_today or self.stack

    @property
    def skips_watches(self) -> bool:
        """A rollback is never watched, since a failed watch would bring back the release that it takes back."""
        return self.skip_checks or self.is_rollback or self.options.skip_watches

    def live(self, address: Address, record: Record | None) -> Live | None:
        return self.account.find(kind_of(address), record.id) if record else None

    def former_addresses(self, resource: Resource) -> list[Address]:
        """The other addresses under which the state may hold this resource."""
        elsewhere = self._bound_elsewhere.get(resource.address) or self._moved_back.get(resource.address)
        return [*resource.former_addresses, *([elsewhere] if elsewhere else [])]

    def recorded_at(self, resource: Resource) -> Address | None:
        """The address under which the state holds a resource now."""
        addresses = [resource.address, *self.former_addresses(resource)]
        return next((address for address in addresses if address in self.state.resources), None)

    def member_of(self, kind: Kind) -> str | None:
        """The member to record on a new object, if the organisation's other members cannot see this kind."""
        return hashed_id(self.account.id) if isinstance(kind, PerMember) else None

    def is_of_another_member(self, record: Record) -> bool:
        return record.is_of_another_member(self.account.id)

    @cached_property
    def _bound_elsewhere(self) -> dict[Address, Address]:
        """For a resource of a revision whose object has moved since, the address that the object has now."""
        held_at = {record.id: address for address, record in self.state.resources.items()} if self.bindings else {}
        found = {address: held_at.get(binding.id, address) for address, binding in self.bindings.items()}
        return {address: now for address, now in found.items() if now != address}

    @cached_property
    def _moved_back(self) -> dict[Address, Address]:
        return {
            record.moved_back_from: address
            for address, record in self.state.resources.items()
            if record.moved_back_from
            and record.moved_back_from not in self.state.resources
            and address not in self.today.resources
        }

    @cached_property
    def other_stack(self) -> str | None:
        """The name of the state's stack, if that is another name and the two stacks share no address."""
        state, today = self.state, self.today
        if state.stack == today.name or not state.entries():
            return None
        # A copied stack often uses the first one's volume or secret under the same key, so `existing` is not counted.
        borrowed = {at for at, resource in today.resources.items() if resource.is_existing}
        held = {entry.address for entry in state.entries()} - borrowed
        declared = [*today.resources.values(), *today.tasks.values()]
        addresses = {at for resource in declared for at in [resource.address, *self.former_addresses(resource)]}
        return state.stack if held and addresses.isdisjoint(held) else None
