"""The operations that make up a plan. Some write to Runpod, and the others only change the state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._kinds.schema.capabilities import Cost
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.deletes.gate import Candidate, Permit
from runpod_iac._state.document import Entry, Record, State
from runpod_iac._structs import HiddenFields, evolve

if TYPE_CHECKING:
    from runpod_iac._code.bundle import Bundle
    from runpod_iac._kinds.field_types.weights import Weights

WEIGHTS_POD = Address("task.rpctl-weights")
"""The address under which the state holds a pod that fills or prunes a volume."""


class Cause(StrEnum):
    """Why a field differs: the stack was edited, someone changed the object, or both."""

    EDIT = "edit"
    DRIFT = "drift"
    BOTH = "both"


class FileChanges(NamedTuple):
    """How one bundle differs from another. A pin whose version has changed is both removed and added."""

    added: Sequence[str] = ()
    changed: Sequence[str] = ()
    removed: Sequence[str] = ()
    pins_added: Sequence[str] = ()
    pins_removed: Sequence[str] = ()
    apt_added: Sequence[str] = ()
    apt_removed: Sequence[str] = ()
    setup: tuple[str, str] | None = None
    """The script before and after, if it changes."""


class FieldChange(HiddenFields, Struct, frozen=True):
    """One field that a write changes. Its values are written as in a stack file, and are safe to show."""

    path: str
    before: Any
    after: Any
    cause: Cause
    secret: bool = False
    before_hidden: bool = False
    """The field had a value, which is hidden because it is or may be a secret."""
    after_hidden: bool = False
    replaces: bool = False
    write_only: bool = False
    files: FileChanges | None = None
    """For a change of code, the files that differ. None if the old code cannot be read."""


class Create(HiddenFields, Struct, frozen=True):
    """Create an object, for the first time or to replace one."""

    address: Address
    fields: tuple[FieldChange, ...] = ()
    effects: frozenset[Effect] = frozenset()
    reasons: tuple[str, ...] = ()
    replaces: str | None = None
    """The id of the old object."""
    deletes_first: bool = False
    carried: Mapping[str, Any] = {}
    """What the new object takes over from the old one, because the stack does not own it."""
    needs_suffix: bool = False
    vanished: bool = False
    """The old object was deleted outside rpctl."""


class Update(Struct, frozen=True):
    """Set some fields of an object in place."""

    address: Address
    id: str
    fields: tuple[FieldChange, ...]
    effects: frozenset[Effect] = frozenset()
    reasons: tuple[str, ...] = ()
    needs_suffix: bool = False

    @property
    def paths(self) -> list[str]:
        return [change.path for change in self.fields]


class LeftAlone(Struct, frozen=True):
    """Drift that the plan does not repair. This is not an operation, because nothing is done about it."""

    address: Address
    id: str
    fields: tuple[FieldChange, ...]
    reason: str
    """A sentence that says why the drift is not repaired."""
    repair: tuple[str, ...]
    """The flags with which an apply repairs it."""

    @property
    def command(self) -> str:
        return advice.command("apply", *self.repair)


class Upload(Struct, frozen=True):
    """Put a resource's bundle on a volume, before the write that needs it."""

    address: Address
    volume: Address
    key: str
    bundle: Bundle
    is_repair: bool = False
    """The code is live already, and its file is missing."""


class Verify(Struct, frozen=True):
    """Wait until the object runs, and run its checks."""

    address: Address
    id: str | None
    reasons: tuple[str, ...] = ()
    """Empty if the verification simply follows a write."""


class Roll(Struct, frozen=True):
    """Replace an object's workers once its secrets are written, so that they read the new values. Then check them."""

    address: Address
    id: str
    secrets: tuple[Address, ...]
    """Empty if an earlier run wrote the secrets."""
    can_wait: bool
    """Whether the object's update, and everything that needs the object, can wait for the secrets."""
    by_release: bool
    """Whether the object's update already replaces the workers, so that nothing more is sent."""

    @property
    def reasons(self) -> tuple[str, ...]:
        if not self.secrets:
            return ("an earlier run changed a secret that it uses, and its workers still hold the old value",)
        return () if self.by_release else (f"its workers must read the new value of {', '.join(self.secrets)}",)


class Canary(Struct, frozen=True):
    """Run a resource's checks on a temporary copy. All writes wait for the canaries, except those in a `first`."""

    address: Address
    first: tuple[Address, ...] = ()
    """The new objects that the canary needs, which are written before it."""
    follows: Address | None = None
    """The resource whose canary must be deleted before there is quota for this one."""
    is_skipped: bool = False


class RunTask(Struct, frozen=True):
    """Run a task to its end in a pod of its own, and remove the pod."""

    address: Address
    fields: tuple[FieldChange, ...]
    reasons: tuple[str, ...]
    needs: frozenset[Address]
    """The resources that are written before it."""
    users: frozenset[Address]
    """The resources and tasks that wait for it."""
    cost: Cost
    budget: float | None = None
    """What it and the pods that run beside it may cost in an hour. None if there is no cap."""


class Fill(Struct, frozen=True):
    """Put a resource's weights on one of its volumes from a CPU pod, before its canary, its write or its run."""

    address: Address
    volume: Address
    weights: Weights
    pod: int
    """Fills of one volume that reach the hub in the same way share a pod, and have the same number."""
    needs: frozenset[Address]
    """The volume, and whatever gives the pod its token."""
    cpu: tuple[str, ...]
    """The sizes to try, in turn."""
    cost: Cost
    budget: float | None = None
    drops: frozenset[str] = frozenset()
    """The ids of the weights that a failed apply left on the volume. The pod removes them first, to make room."""

    @property
    def users(self) -> frozenset[Address]:
        return frozenset([self.address])


class DeleteReason(Enum):
    """Why an object is deleted."""

    REMOVED = auto()
    REPLACED = auto()
    REPLACED_FIRST = auto()
    """Deleted before its replacement is created. Every other delete waits for the commit."""
    LEFT_OVER = auto()


class Delete(Struct, frozen=True):
    """Delete an object. It cannot be built without a permit from the delete gate."""

    permit: Permit
    why: DeleteReason
    is_drained: bool = False
    """Whether the object is scaled to zero at the start of the run, to free worker quota."""

    @property
    def candidate(self) -> Candidate:
        return self.permit.candidate

    @property
    def address(self) -> Address:
        return self.candidate.address

    @property
    def id(self) -> str:
        return self.candidate.id

    @property
    def is_canary(self) -> bool:
        """What an earlier run left of a canary or a task goes first: one takes quota, and the other still writes."""
        return self.candidate.record.canary


class Move(Struct, frozen=True):
    """Give an object another address."""

    address: Address
    former: Address
    id: str
    is_going_back: bool = False


class Adopt(Struct, frozen=True):
    """Take an object that exists into the state."""

    address: Address
    record: Record
    assumed: tuple[str, ...] = ()
    """The fields that Runpod does not report, and that are taken to match the stack."""


class Reinstate(Struct, frozen=True):
    """Go back to an object that an earlier run left, rather than create another like it."""

    address: Address
    record: Record


class Forget(Struct, frozen=True):
    """Drop an object from the state, and leave Runpod as it is."""

    address: Address
    id: str
    reason: str | None = None
    """None if another operation on the same address already explains the change."""


class Remember(Struct, frozen=True):
    """Change what the state remembers of an object, such as its protection."""

    address: Address
    id: str
    reasons: tuple[str, ...]


class SetOutput(Struct, frozen=True):
    """Change an output in the state. Nothing is sent."""

    name: str
    is_removed: bool


Operation = (
    Create
    | Update
    | Upload
    | Verify
    | Roll
    | Canary
    | RunTask
    | Fill
    | Delete
    | Move
    | Adopt
    | Reinstate
    | Forget
    | Remember
    | SetOutput
)


def starting_state(state: State, operations: Iterable[Operation]) -> State:
    """The state after the operations that need nothing from Runpod. An apply starts from it."""
    operations = list(operations)
    result = with_moves(state, [operation for operation in operations if isinstance(operation, Move)])
    result.drop({operation.id for operation in operations if isinstance(operation, Forget)})
    for operation in operations:
        if isinstance(operation, Reinstate):
            result.retired = [entry for entry in result.retired if entry.record.id != operation.record.id]
        if isinstance(operation, Adopt | Reinstate):
            _place(result, operation.address, operation.record)
    owned = {entry.record.id for entry in result.entries()} if result.strays else set()
    result.strays = [stray for stray in result.strays if stray.record.id not in owned]
    return result


def with_moves(state: State, moves: Iterable[Move]) -> State:
    """All moves happen at once, so that two resources can swap addresses."""
    result, by_former = state.copy(), {move.former: move for move in moves}
    moving = [(move, result.resources.pop(former)) for former, move in by_former.items()]
    for move, record in moving:
        _place(result, move.address, evolve(record, moved_back_from=move.former if move.is_going_back else None))
    return result


def follow_moves(state: State, moves: Mapping[Address, Address]) -> None:
    """Update the dependencies in the state, so that they name the new addresses."""
    for address, record in state.resources.items():
        if not moves.keys().isdisjoint(record.dependencies):
            dependencies = sorted(moves.get(need, need) for need in record.dependencies)
            state.resources[address] = evolve(record, dependencies=dependencies)


def _place(state: State, address: Address, record: Record) -> None:
    if displaced := state.resources.get(address):
        # `protect = false` on a retired object would say that its deletion had been allowed.
        state.retired.append(Entry(address, evolve(displaced, protect=displaced.protect or None)))
    state.resources[address] = record
