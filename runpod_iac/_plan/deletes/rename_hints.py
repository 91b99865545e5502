"""Noticing that a delete was meant as a rename: a changed key, or a typo in `[moved]`."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.gate import Candidate
from runpod_iac._plan.model import Planned
from runpod_iac._plan.ownership import how_to_move
from runpod_iac._stack.model import UNKNOWN
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import Hasher

_MAX_PAIRS = 2500
_MIN_SHARE_IN_COMMON = 0.7


def rename_hints(planned: Mapping[Address, Planned], leaving: list[Candidate], hasher: Hasher) -> dict[Address, str]:
    dropped = [candidate for candidate in leaving if candidate.address not in planned]
    new = {each.address: each for each in planned.values() if each.creates and not each.live}
    hints = {}
    for old in dropped if len(dropped) * len(new) <= _MAX_PAIRS else ():
        shares = {at: _share_in_common(old.record, each, hasher) for at, each in new.items() if each.kind is old.kind}
        if shares and shares[best := max(shares, key=shares.__getitem__)] >= _MIN_SHARE_IN_COMMON:
            del new[best]
            hints[old.address] = f"If it was renamed, {how_to_move(old.address, best)} to keep it."
    return hints


def _share_in_common(record: Record, planned: Planned, hasher: Hasher) -> float:
    """The share of the fields, apart from the name, in which the old record and the new resource agree."""
    kind, fields = planned.kind, record.fields
    matches = [
        not hasher.applied_has_moved(kind.field(path), value, fields.get(path, Hashes()))
        for path in kind.paths(planned.values, fields)
        if path != NAME.path
        and (value := planned.values.get(path)) is not UNKNOWN
        and (path in fields or value not in (None, kind.field(path).default))
    ]
    return sum(matches) / len(matches) if matches else 1


_MIN_SIMILARITY = 0.75
_MAX_COMPARISONS = 50_000


def misspelt_moves(context: Context, planned: Mapping[Address, Planned], deleted: list[Address]) -> Iterator[Problem]:
    """Find typos in `[moved]`.

    A line is suspect if its old address is not in the state, its new address is created, and an address much like the
    old one is deleted.
    """
    moves = context.stack.moves
    if context.is_rollback or not (moves and deleted):
        return
    from difflib import get_close_matches

    new = (each.resource for each in planned.values() if each.creates and not each.live)
    created = _with_groups(address for each in new for address in (each.address, *each.former_addresses))
    held = _with_groups(context.state.resources)
    unused = [move for move in moves if move.new in created and move.old not in held and move.new not in held]
    # An address that another line of `[moved]` names is not a typo.
    deleting = sorted(_with_groups(deleted) - {address for move in moves for address in (move.old, move.new)})
    for move in unused[: _MAX_COMPARISONS // len(deleted)]:
        alike = {_without_kind(each): each for each in deleting if each.kind == move.old.kind}
        for match in get_close_matches(_without_kind(move.old), alike, 1, _MIN_SIMILARITY):
            meant = alike[match]
            message = f"{move.old} is not in the state, and {meant} would be deleted"
            remedy = f"Did you mean `{meant}`? If not, pass --allow-delete {shlex.quote(meant)}."
            yield move.problem(message, remedy)


def _with_groups(addresses: Iterable[Address]) -> set[Address]:
    """The addresses with their tables and their modules, which one line can move as a whole."""
    groups = {each for address in addresses for each in (address, *address.calls)}
    return {form for each in groups for form in (each, each.table, each.declaration)}


def _without_kind(address: Address) -> str:
    return ".".join([*address.module, address.step])
