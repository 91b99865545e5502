"""The changes that a plan shows. They are worked out from its operations, so the two cannot disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from runpod_iac._kinds.schema.capabilities import Transient, deleting_loses_data
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.operations import (
    Adopt,
    Canary,
    Cause,
    Create,
    Delete,
    DeleteReason,
    FieldChange,
    Fill,
    Forget,
    Move,
    Operation,
    Reinstate,
    Remember,
    Roll,
    RunTask,
    SetOutput,
    Update,
    Upload,
    Verify,
)
from runpod_iac._wording import in_units

_ResourceOperation = (
    Create | Update | Upload | Verify | Roll | Canary | RunTask | Fill | Move | Adopt | Reinstate | Remember
)


class Action(StrEnum):
    """What a plan shows as happening to an address."""

    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    ADOPT = "adopt"
    MOVE = "move"
    RECORD = "record"
    RUN = "run"

    @property
    def past(self) -> str:
        return self.value if self == Action.RUN else self.removesuffix("e") + "ed"


class Change(Struct, frozen=True):
    """What a user sees for one address."""

    address: str
    action: Action
    id: str | None = None
    reasons: Sequence[str] = ()
    effects: Sequence[Effect] = ()
    fields: Sequence[FieldChange] = ()
    vanished: bool = False
    """It was deleted outside rpctl."""

    @property
    def drifted(self) -> bool:
        return self.vanished or any(change.cause != Cause.EDIT for change in self.fields)


def changes_of(operations: Sequence[Operation]) -> Iterator[Change]:
    deleted = {operation.id for operation in operations if isinstance(operation, Delete)}
    by_address: dict[str, list[_ResourceOperation]] = defaultdict(list)
    for operation in operations:
        if isinstance(operation, _ResourceOperation):
            by_address[operation.address].append(operation)
    for address, own_operations in by_address.items():
        change = _of_resource(address, own_operations)
        # `destroy --adopt` takes an object over only to delete it.
        if not (change.action == Action.ADOPT and change.id in deleted):
            yield change
    for operation in operations:
        match operation:
            case Forget(address, id, reason) if reason:
                yield Change(address, Action.RECORD, id, [reason])
            case Delete(why=DeleteReason.REMOVED | DeleteReason.LEFT_OVER):
                yield _of_delete(operation)
            case SetOutput(name, is_removed):
                reason = "the output is removed" if is_removed else "the output changes"
                yield Change(f"output.{name}", Action.RECORD, None, [reason])


def _of_resource(address: str, operations: list[_ResourceOperation]) -> Change:
    reasons = [reason for operation in operations for reason in _reasons(operation)]
    if run := next((operation for operation in operations if isinstance(operation, RunTask)), None):
        others = [reason for reason in reasons if reason not in run.reasons]
        return Change(address, Action.RUN, None, [*others, *run.reasons], fields=run.fields)
    write = next((operation for operation in operations if isinstance(operation, Create | Update)), None)
    types = {type(operation) for operation in operations}
    caused = {*(write.effects if write else ()), *([Effect.ROLLS_WORKERS] if Roll in types else ())}
    effects = [effect for effect in Effect if effect in caused]
    if isinstance(write, Create):
        action = Action.REPLACE if write.replaces else Action.CREATE
        return Change(address, action, write.replaces, reasons, effects, write.fields, write.vanished)
    ranked = [
        (Adopt, Action.ADOPT),
        (Move, Action.MOVE),
        *((each, Action.UPDATE) for each in (Update, Upload, Fill, Roll)),
    ]
    action = next((action for of_type, action in ranked if of_type in types), Action.RECORD)
    last = next((each for each in reversed(operations) if not isinstance(each, Upload | Fill | Canary)), None)
    assert not isinstance(last, Create | RunTask)
    id = last.record.id if isinstance(last, Adopt | Reinstate) else last.id if last else None
    return Change(address, action, id, reasons, effects, write.fields if write else ())


def _reasons(operation: _ResourceOperation) -> Iterable[str]:
    match operation:
        case Move():
            return [f"moved from {operation.former}"]
        case Reinstate():
            return [f"it goes back to {operation.record.id}, which an earlier run left"]
        case Upload(is_repair=True):
            return [f"its code is missing from {operation.volume}, and is uploaded again"]
        case Upload():
            return [f"its code is first uploaded to {operation.volume}"]
        case Fill(weights=weights, cost=cost):
            size = f" ({in_units(weights.size)})" if weights.size else ""
            price = f" at up to ${cost.hourly_max:.2f} an hour" if cost.priced else ""
            return [f"a CPU pod{price} first puts its weights{size} on {operation.volume}"]
        case Canary(is_skipped=True):
            return ["its canary is skipped (--skip-checks)"]
        case Canary():
            return ["canary: a temporary one-worker copy must pass the check first"]
        case Adopt():
            return []
    return operation.reasons


def _of_delete(delete: Delete) -> Change:
    reasons = ["an earlier run left it"] if delete.why == DeleteReason.LEFT_OVER else []
    if delete.is_canary:
        is_task = isinstance(delete.candidate.kind, Transient)
        reasons = ["an earlier apply left its pod" if is_task else "this is only its canary, which an earlier run left"]
    reasons += ["it is first scaled to zero, to free worker quota"] if delete.is_drained else []
    candidate = delete.candidate
    loses_data = candidate.holds_data or deleting_loses_data(candidate.kind, candidate.live.values)
    effects = [Effect.LOSES_DATA] if loses_data else []
    return Change(delete.address, Action.DELETE, delete.id, reasons, effects)
