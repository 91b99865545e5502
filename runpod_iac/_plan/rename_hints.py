"""Noticing that a delete and a create look like one resource whose key was changed."""

from __future__ import annotations

from collections.abc import Mapping

from runpod_iac._address import Address
from runpod_iac._kinds.fields import NAME
from runpod_iac._plan.gate import Candidate
from runpod_iac._plan.model import Planned
from runpod_iac._plan.ownership import how_to_move
from runpod_iac._stack.model import UNKNOWN
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import Hasher

_MOST_PAIRS = 2500
_LEAST_IN_COMMON = 0.7


def rename_hints(planned: Mapping[Address, Planned], leaving: list[Candidate], hasher: Hasher) -> dict[Address, str]:
    dropped = [candidate for candidate in leaving if candidate.address not in planned]
    new = {each.address: each for each in planned.values() if each.creates and not each.live}
    hints = {}
    for old in dropped if len(dropped) * len(new) <= _MOST_PAIRS else ():
        shares = {at: _in_common(old.record, each, hasher) for at, each in new.items() if each.kind is old.kind}
        if shares and shares[best := max(shares, key=shares.__getitem__)] >= _LEAST_IN_COMMON:
            del new[best]
            hints[old.address] = f"If it was renamed, {how_to_move(old.address, best)} to keep it."
    return hints


def _in_common(record: Record, planned: Planned, hasher: Hasher) -> float:
    """The share of the fields that either declares in which the two agree, apart from the name."""
    kind, fields = planned.kind, record.fields
    verdicts = [
        not hasher.applied_has_moved(kind.field(path), value, fields.get(path, Hashes()))
        for path in kind.paths(planned.values, fields)
        if path != NAME.path
        and (value := planned.values.get(path)) is not UNKNOWN
        and (path in fields or value not in (None, kind.field(path).default))
    ]
    return sum(verdicts) / len(verdicts) if verdicts else 1
