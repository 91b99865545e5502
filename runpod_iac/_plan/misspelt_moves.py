"""Noticing a typo in the old address of a `[moved]` line, which would delete what the line was meant to keep."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned

_LEAST_ALIKE = 0.75
_MOST_PAIRS = 50_000


def misspelt_moves(context: Context, planned: Mapping[Address, Planned], deleted: list[Address]) -> Iterator[Problem]:
    """A line is suspect if it finds nothing, its new address is created, and one much like its old one is deleted."""
    moves = context.stack.moves
    if context.is_rollback or not (moves and deleted):
        return
    new = (each.resource for each in planned.values() if each.creates and not each.live)
    created = _with_groups(address for each in new for address in (each.address, *each.former_addresses))
    held = _with_groups(context.state.resources)
    idle = [move for move in moves if move.new in created and move.old not in held and move.new not in held]
    # An address that a line names was spelt that way on purpose.
    going = sorted(_with_groups(deleted) - {address for move in moves for address in (move.old, move.new)})
    for move in idle[: _MOST_PAIRS // len(deleted)]:
        alike = {_without_kind(each): each for each in going if each.kind == move.old.kind}
        for match in get_close_matches(_without_kind(move.old), alike, 1, _LEAST_ALIKE):
            meant = alike[match]
            message = f"{move.old} is not in the state, and {meant} would be deleted"
            remedy = f"Did you mean `{meant}`? If not, pass --allow-delete {shlex.quote(meant)}."
            yield move.problem(message, remedy)


def _with_groups(addresses: Iterable[Address]) -> set[Address]:
    """Also their tables and their modules, which one line can move as a whole."""
    return {form for address in addresses for each in (address, *address.calls) for form in (each, each.table)}


def _without_kind(address: Address) -> str:
    return ".".join([*address.module, address.step])
