"""The plan, as plain data. Text, JSON and Markdown are views of it."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple

from attrs import define, field, frozen

from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Effect, Kind, Live
from runpod_iac._kinds.capabilities import Cost
from runpod_iac._kinds.values import Values
from runpod_iac._live.account import Account
from runpod_iac._plan.notes import Notes
from runpod_iac._stack.model import UNKNOWN, Resource, Stack
from runpod_iac._state.document import Record, State
from runpod_iac._state.hashes import Hasher


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    ADOPT = "adopt"
    MOVE = "move"
    RECORD = "record"


class Cause(StrEnum):
    EDIT = "edit"
    DRIFT = "drift"
    BOTH = "both"


@frozen
class FieldChange:
    """Spelt as in the stack file, and safe to show."""

    path: str
    before: Any
    after: Any
    cause: Cause
    secret: bool = False
    before_hidden: bool = False
    """There was a value, which is or may be a secret."""
    after_hidden: bool = False
    replaces: bool = False
    write_only: bool = False


@frozen
class Change:
    address: str
    action: Action
    fields: list[FieldChange] = field(factory=list)
    effects: list[Effect] = field(factory=list)
    reasons: list[str] = field(factory=list)
    id: str | None = None
    vanished: bool = False
    """It was deleted outside rpctl."""

    @property
    def drifted(self) -> bool:
        return self.vanished or any(change.cause != Cause.EDIT for change in self.fields)


@frozen
class Options:
    targets: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    allow_delete: tuple[str, ...] = ()
    adopt: bool = False
    destroy: bool = False
    bindings: dict[str, str] = field(factory=dict)
    """For an import: the id to take for each address."""


@define
class Target:
    """A declared resource, and what is to be done to it."""

    resource: Resource
    values: Values = field(factory=dict, repr=False)
    live: Live | None = field(default=None, repr=False)
    record: Record | None = None
    is_selected: bool = True
    creates: bool = False
    """For the first time, or to replace `live`."""
    updates: list[str] = field(factory=list)
    carried: Values = field(factory=dict, repr=False)
    """What a replacement takes over from the old object, because the stack does not own it."""
    is_one_way: bool = False
    disturbs: bool = False
    verifies: bool = False
    """It is awaited, and its checks are run."""
    protect: bool | None = False
    needs_suffix: bool = False

    @property
    def address(self) -> str:
        return self.resource.address

    @property
    def kind(self) -> Kind:
        return self.resource.kind

    @property
    def known(self) -> Values:
        return {path: value for path, value in self.values.items() if value is not UNKNOWN}

    @property
    def is_managed(self) -> bool:
        return self.is_selected and not self.resource.existing

    @property
    def deletes_first(self) -> bool:
        return self.creates and self.live is not None and self.resource.delete_first

    @property
    def result(self) -> Values:
        """Its values once the plan is applied."""
        if self.creates:
            return self.known
        after = (self.live.values if self.live else {}) | {path: self.values.get(path) for path in self.updates}
        return {path: value for path, value in after.items() if value is not None and value is not UNKNOWN}


@frozen
class Removal:
    """An object to delete once everything else has succeeded."""

    address: str
    record: Record
    live: Live = field(repr=False)
    is_replaced: bool = False

    @property
    def kind(self) -> Kind:
        return kind_of(self.address)


@frozen
class QuotaOrder:
    """What must free worker quota before the steps that need it."""

    needers: list[str] = field(factory=list)
    freers: list[str] = field(factory=list)
    drained: list[Removal] = field(factory=list)


class Costs(NamedTuple):
    before: Cost
    after: Cost


@define
class Plan:
    stack: Stack
    options: Options
    account: Account = field(repr=False)
    hasher: Hasher = field(repr=False)
    settled: State = field(repr=False)
    """The state as it stands, which a rollback returns to."""
    prepared: State = field(repr=False)
    """The same after moves and adoptions, and without what is gone."""
    targets: dict[str, Target] = field(factory=dict, repr=False)
    removals: list[Removal] = field(factory=list)
    kept: list[str] = field(factory=list)
    """What has left the stack and stays all the same, in words."""
    quota: QuotaOrder = field(factory=QuotaOrder)
    changes: list[Change] = field(factory=list)
    notes: Notes = field(factory=Notes)
    costs: Costs = field(factory=lambda: Costs(Cost(), Cost()))

    @property
    def moves(self) -> dict[str, str]:
        """The new address of each that moves."""
        now_at = {record.id: address for address, record in self.prepared.resources.items()}
        return {old: new for old, was in self.settled.resources.items() if (new := now_at.get(was.id, old)) != old}

    def summary(self, *, done: bool = False) -> str:
        counts = {action: sum(change.action == action for change in self.changes) for action in Action}
        words = {action: action.removesuffix("e") + "ed" if done else f"to {action}" for action in Action}
        return ", ".join(f"{count} {words[action]}" for action, count in counts.items() if count) or "no changes"
