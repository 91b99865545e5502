"""The plan, as frozen data. Text, JSON and Markdown are views of it, and an apply carries out its operations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.values import DesiredValues, Values
from runpod_iac._kinds.schema.capabilities import Cost
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.changes import Action, Change, changes_of
from runpod_iac._plan.checks import PlannedChecks
from runpod_iac._plan.context import Options
from runpod_iac._plan.operations import (
    Canary,
    Create,
    Delete,
    Fill,
    LeftAlone,
    Move,
    Operation,
    Roll,
    RunTask,
    Update,
    Upload,
)
from runpod_iac._stack.model import UNKNOWN, Resource
from runpod_iac._state.document import Record, TaskHashes
from runpod_iac._structs import HiddenFields


class Planned(HiddenFields, Struct, frozen=True, dict=True):
    """One resource in a plan: its desired values, its record, its live object, and the write that it needs."""

    resource: Resource
    values: DesiredValues = field(default_factory=lambda: DesiredValues({}))
    record: Record | None = None
    live: Live | None = None
    is_managed: bool = False
    """False if the resource is `existing`, was not selected, or is not declared."""
    protect: bool | None = False
    """The value of `protect` that the state will record."""
    write: Create | Update | None = None
    verifies: bool = False
    unset: tuple[str, ...] = ()
    """The fields that keep a value from the environment, although their variable is not set now."""
    left_alone: LeftAlone | None = None
    roll: Roll | None = None

    @property
    def address(self) -> Address:
        return self.resource.address

    @property
    def kind(self) -> Kind:
        return self.resource.kind

    @property
    def creates(self) -> bool:
        return isinstance(self.write, Create)

    @property
    def deletes_first(self) -> bool:
        return isinstance(self.write, Create) and self.write.deletes_first

    @property
    def updates(self) -> list[str]:
        return self.write.paths if isinstance(self.write, Update) else []

    @cached_property
    def known(self) -> Values:
        return {path: value for path, value in self.values.items() if value is not UNKNOWN}

    @cached_property
    def result(self) -> Values:
        """The object's values after the plan is applied, as far as they are known."""
        if self.creates:
            return self.known
        after = (self.live.values if self.live else {}) | {path: self.values.get(path) for path in self.updates}
        return {path: value for path, value in after.items() if value is not None and value is not UNKNOWN}


class TaskPlan(Struct, frozen=True):
    """What one run of a task would do."""

    task: Planned
    uploads: Sequence[Upload]
    deployed: Mapping[Address, Planned]
    """The resources that the task needs."""
    notes: Sequence[str]
    fills: Sequence[Fill]


class Runs(Struct, frozen=True):
    """The part of a plan that runs pods for a while."""

    tasks: Mapping[Address, Planned]
    completed: Mapping[Address, TaskHashes]
    operations: Sequence[Operation]


class QuotaOrder(Struct, frozen=True):
    """The writes that free worker quota, and those that must wait for them."""

    needing_quota: Sequence[Address] = ()
    freeing_quota: Sequence[Address] = ()


class Costs(NamedTuple):
    """What the stage costs now, and what it would cost after the plan."""

    before: Cost
    after: Cost


class Plan(Struct, frozen=True, dict=True):
    """What an apply would do. A plan never changes once it is made, and it holds no state, account or hasher."""

    stack_name: str
    stage: str
    options: Options
    operations: Sequence[Operation]
    resources: Mapping[Address, Planned]
    """Each resource comes after the resources that it needs."""
    quota: QuotaOrder
    costs: Costs
    kept: Sequence[str]
    """One sentence for each delete that the gate refused without stopping the plan."""
    notes: Sequence[str]
    has_state: bool
    change_costs: Mapping[tuple[str, str | None], Costs] = {}
    """The key is the address and the id of a change."""
    checks: Mapping[str, PlannedChecks] = {}
    """The checks that this plan must pass, and those that were edited. The key is the address."""
    tasks: Mapping[Address, Planned] = {}
    """The tasks that run."""
    completed: Mapping[Address, TaskHashes] = {}
    """What the state remembers of tasks when the apply begins."""
    has_strays: bool = False
    """Whether the notes name objects that the state has lost track of."""
    has_caught_up: bool = False
    """Whether the stack was edited to match what is already live. This is no change, but an apply records it."""
    has_new_vars: bool = False
    """Whether a remembered variable has a new value that changes nothing on Runpod. An apply records it."""

    @cached_property
    def changes(self) -> Sequence[Change]:
        return tuple(changes_of(self.operations))

    def costs_of(self, change: Change) -> Costs:
        return self.change_costs.get((change.address, change.id), Costs(Cost(), Cost()))

    def checks_of(self, change: Change) -> PlannedChecks | None:
        # A leftover object is deleted under the address of a resource that stays, whose checks do not concern it.
        return None if change.action == Action.DELETE else self.checks.get(change.address)

    @property
    def left_alone(self) -> list[LeftAlone]:
        """The drift that is not repaired, because the repair would lose data or lift someone else's lock."""
        return [each.left_alone for each in self.resources.values() if each.left_alone]

    @property
    def deletes(self) -> list[Delete]:
        return [operation for operation in self.operations if isinstance(operation, Delete)]

    @property
    def uploads(self) -> list[Upload]:
        return [operation for operation in self.operations if isinstance(operation, Upload)]

    @property
    def canaries(self) -> list[Canary]:
        return [operation for operation in self.operations if isinstance(operation, Canary)]

    @property
    def runs(self) -> list[RunTask | Fill]:
        """Everything for which the apply runs a pod for a while."""
        return [operation for operation in self.operations if isinstance(operation, RunTask | Fill)]

    def planned(self, address: Address) -> Planned:
        return self.tasks.get(address) or self.resources[address]

    @property
    def moves(self) -> dict[Address, Address]:
        """The new address of each resource that moves."""
        return {move.former: move.address for move in self.operations if isinstance(move, Move)}

    def summary(self, *, done: bool = False) -> str:
        counts = Counter(change.action for change in self.changes)
        words = {action: action.past if done else f"to {action}" for action in Action}
        return ", ".join(f"{counts[action]} {words[action]}" for action in Action if counts[action]) or "no changes"
