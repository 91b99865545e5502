"""The delete gate: the one function that decides whether an object may be deleted or replaced.

Deleting needs a `Permit`, and only `decide` can make one. So apply, destroy, rollback, dev, the recovery after a
crash and the undo of a failed run all follow the rules below, and a new path cannot forget one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import HoldsData, holds_data
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.others import Owner
from runpod_iac._state.document import Record


class Candidate(Struct, frozen=True):
    """An object that a plan or a run wants to delete."""

    address: Address
    record: Record
    live: Live
    is_current: bool = True
    """False for an object that has already been replaced, a duplicate, or a task's pod."""
    is_of_another_member: bool = False
    """True if this API key can neither see nor delete the object. `live` then has only its id and name."""
    is_locked: bool = False
    """True if the object has a lock that the stack did not set."""

    @property
    def kind(self) -> Kind:
        return kind_of(self.address)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def holds_data(self) -> bool:
        if not self.live.is_understood:
            return isinstance(self.kind, HoldsData)
        return holds_data(self.kind, self.live.values)


class Declared(Struct, frozen=True):
    """The address and the `protect` setting of the table that declares an object."""

    address: Address
    protect: bool | None
    """None if the table has no `protect`."""


class Claims(Struct, frozen=True):
    """The facts that can stop a delete. The keys of the mappings are object ids."""

    other_stack: str | None = None
    borrowed: Mapping[str, Address] = {}
    """The objects that a table names as `existing`, with that table's address."""
    owner_of: Callable[[str], Owner | None] = lambda id: None
    is_rollback: bool = False
    is_destroy: bool = False
    in_file: Mapping[str, Declared] = {}
    in_revision: Mapping[str, Declared] = {}
    allow_delete: tuple[str, ...] = ()


class Reason(Enum):
    """The reasons for a refusal, in the order in which the gate checks them."""

    OTHER_STACK = auto()
    BORROWED = auto()
    OTHER_STAGE = auto()
    NOT_CREATED = auto()
    PROTECTED = auto()
    LOCKED = auto()
    UNCLAIMED = auto()
    MAY_BE_HANDED_OVER = auto()
    IN_USE = auto()


class Obstacle(NamedTuple):
    """One reason to keep an object."""

    reason: Reason
    holder: str = ""
    """The stack, table, stage or object that the reason is about."""


class Refusal(Struct, frozen=True):
    """The gate's answer for an object that must stay. The caller decides whether that stops the plan."""

    candidate: Candidate
    reason: Reason
    holder: str = ""
    further: tuple[Obstacle, ...] = ()
    """The other reasons that `--allow-delete` would lift together with this one."""

    @property
    def obstacles(self) -> list[Obstacle]:
        return [Obstacle(self.reason, self.holder), *self.further]

    @property
    def can_be_lifted(self) -> bool:
        return self.reason.value > Reason.NOT_CREATED.value

    @property
    def should_forget(self) -> bool:
        """Whether someone else manages the object, so that this state should forget it."""
        return self.reason in (Reason.BORROWED, Reason.OTHER_STAGE)


_ISSUED_BY_THE_GATE = object()


class Permit(Struct, frozen=True):
    """Proof that the gate allowed a delete."""

    candidate: Candidate
    _issuer: object

    def __post_init__(self) -> None:
        if self._issuer is not _ISSUED_BY_THE_GATE:
            raise TypeError("only the delete gate can issue a permit")


def decide(candidate: Candidate, claims: Claims, used_by: str | None = None) -> Permit | Refusal:
    """`used_by` names something that stays on the account and still uses the object."""
    if claims.other_stack is not None:
        return Refusal(candidate, Reason.OTHER_STACK, claims.other_stack)
    if table := claims.borrowed.get(candidate.id):
        return Refusal(candidate, Reason.BORROWED, table)
    if (owner := claims.owner_of(candidate.id)) and not owner.is_presumed:
        return Refusal(candidate, Reason.OTHER_STAGE, str(owner))
    if claims.is_rollback and candidate.record.created is None:
        return Refusal(candidate, Reason.NOT_CREATED)
    if not is_allowed(candidate, claims) and (found := liftable_obstacles(candidate, claims, used_by)):
        return Refusal(candidate, *found[0], tuple(found[1:]))
    return Permit(candidate, _ISSUED_BY_THE_GATE)


def liftable_obstacles(candidate: Candidate, claims: Claims, used_by: str | None) -> list[Obstacle]:
    """Every obstacle that `--allow-delete` lifts. The flag lifts them all, so the user must be shown them all."""
    found = [Obstacle(Reason.PROTECTED)] if is_protected(candidate, claims) else []
    found += [Obstacle(Reason.LOCKED)] if candidate.is_locked else []
    is_wanted = claims.is_destroy or candidate.id in claims.in_file
    if candidate.record.is_unclaimed and candidate.is_current and not is_wanted:
        found.append(Obstacle(Reason.UNCLAIMED))
    if (owner := claims.owner_of(candidate.id)) and owner.is_presumed:
        found.append(Obstacle(Reason.MAY_BE_HANDED_OVER, str(owner)))
    return [*found, *([Obstacle(Reason.IN_USE, used_by)] if used_by else [])]


def is_allowed(candidate: Candidate, claims: Claims) -> bool:
    """Whether `--allow-delete` names the object, by its address in the state or in today's file."""
    declared = claims.in_file.get(candidate.id)
    addresses = [candidate.address, *([declared.address] if declared else [])]
    return any(address.matches(claims.allow_delete) for address in addresses)


def is_protected(candidate: Candidate, claims: Claims) -> bool:
    if not candidate.is_current and candidate.record.protect is False:
        # The apply that replaced the object was allowed to delete it. The table now describes the new object.
        return False
    in_file, in_revision = claims.in_file.get(candidate.id), claims.in_revision.get(candidate.id)
    if in_file and in_file.protect is False:
        return False
    settings = [candidate.record.protect, *(table.protect for table in (in_file, in_revision) if table)]
    return any(candidate.holds_data if protect is None else protect for protect in settings)


def made_by_this_run(address: Address, live: Live, *, protect: bool = False) -> Candidate:
    """A candidate for an object that no state has committed yet, so that nobody else has a claim on it."""
    return Candidate(address, Record(live.id, live.name, protect=protect), live, is_current=False)
