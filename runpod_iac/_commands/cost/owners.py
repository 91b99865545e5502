"""Finding the stage and the address that an id on the bill belongs to, or used to belong to."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._api.billing import DAY
from runpod_iac._api.times import parse_time
from runpod_iac._commands.cost.billed_kinds import billed_as
from runpod_iac._commands.cost.stages import Stage
from runpod_iac._deploy.history.revisions import CONTENTS
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._live.account import Account
from runpod_iac._state.document import Record


class Owner(NamedTuple):
    stage: Stage
    address: Address
    record: Record


def holders(stages: Collection[Stage], account: Account) -> dict[str, Owner]:
    """The owner of each id that the states hold now. An object that two states hold counts for the first."""
    found: dict[str, Owner] = {}
    for stage in stages:
        for entry in stage.state.mentioned():
            found.setdefault(entry.record.id, Owner(stage, entry.address, entry.record))
    for stage in stages:
        # An apply that is running, or was killed, may know a new object only by the name that it sent.
        for intent in (each for each in stage.state.pending if each.action in ("create", "watch")):
            kind = billed_as(kind_of(intent.address))
            for name in [intent.record.name, *intent.earlier_names]:
                for live in account.named(kind, name) if kind else []:
                    if live.id not in intent.prior_ids:
                        found.setdefault(live.id, Owner(stage, intent.address, intent.record))
    found.pop("", None)
    return found


def former_owners(stages: Collection[Stage], ids: Collection[str], since: float) -> dict[str, Owner]:
    """The last owner of each of these deleted objects. Revisions are read only until every id is found."""
    remembered = [(each, stage) for stage in stages for each in stage.state.former if each.id in ids]
    remembered.sort(key=lambda pair: pair[0].left)
    found = {each.id: Owner(stage, each.address, Record(each.id, each.name)) for each, stage in remembered}
    revisions = [each for stage in stages for each in _revisions_in_force(stage, since)]
    for _, stage, name in sorted(revisions, key=lambda each: each[0], reverse=True):
        if len(found) == len(ids):
            break
        for owner in _deployed_by(stage, name):
            if owner.record.id in ids:
                found.setdefault(owner.record.id, owner)
    return found


def _revisions_in_force(stage: Stage, since: float) -> list[tuple[float, Stage, str]]:
    """The revisions that were current at some time in the period, with their times. A day is added for wrong clocks."""
    history = stage.state.history
    times = [parse_time(revision.time) or since for revision in history]
    ends = [*times[1:], since]
    latest = {each.config: time for each, time, end in zip(history, times, ends, strict=False) if end >= since - DAY}
    return [(time, stage, name) for name, time in latest.items()]


def _deployed_by(stage: Stage, name: str) -> Iterator[Owner]:
    """The objects that a revision deployed.

    Revisions in the oldest format have no ids, and an unreadable one gives none.
    """
    with suppress(RpctlError):
        contents = CONTENTS.decode(stage.store.read_revision(name) or b"", "A revision", "")
        for address, item in contents.resources.items():
            if item.id and not item.table.existing:
                yield Owner(stage, address, Record(item.id, ""))
