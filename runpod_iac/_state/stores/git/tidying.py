"""Putting a stack's destroyed stages out of the way of later commands, and removing them in the end.

No lock is taken. A stage whose lock is held is left alone, and each ref moves only if it is still as it was read.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

from runpod_iac._state.stores.git import layout
from runpod_iac._state.stores.git.remote import Commit, Remote, Update
from runpod_iac._state.stores.summary import holds_nothing

KEPT_DAYS = 90
ALWAYS_KEPT = 100
"""The latest destroyed stages stay however old they are. That also limits the harm of a clock that is wrong."""
# Each update is named on git's command line, of which Windows allows 32,000 characters.
_UPDATES_A_PUSH = 80 if os.name == "nt" else 500
_PUSH_SECONDS = 120


def has_ended(commit: Commit) -> bool:
    """Whether nobody holds the lock, and the stage was destroyed or never had a state.

    The mark that `state migrate` leaves is neither. It stays where a stale clone will find it.
    """
    is_over = layout.is_only_a_lock(commit.files) or holds_nothing(commit.files.get(layout.STATE, b""))
    return is_over and layout.record_of(commit).get("released") is True


def tidy(remote: Remote, stack: str, now: float) -> None:
    """Only while the remote is `opened`. Other stacks are left alone, as they may run an rpctl that is older."""
    prefix = f"{layout.ROOT}/{layout.ref_name(stack)}/"
    ended = {ref: commit for ref, commit in remote.fetch(f"{prefix}*/state").items() if has_ended(commit)}
    if not ended:
        return
    refs: dict[str, dict[str, str]] = defaultdict(dict)
    for ref, id in remote.refs(f"{prefix}*").items():
        refs["/".join(ref.split("/")[:4])][ref] = id
    # A stage that has moved on since the fetch is left alone, as the listing may show a later end of it.
    moves = [
        _put_away(ref, commit, of_the_stage, now)
        for ref, commit in ended.items()
        if (of_the_stage := refs[ref.removesuffix("/state")]).get(ref) == commit.id
    ]
    batch: list[Update] = []
    for updates in [*moves, *_expired(refs, now)]:
        if batch and len(batch) + len(updates) > _UPDATES_A_PUSH:
            remote.push(*batch, seconds=_PUSH_SECONDS)
            batch = []
        batch += updates
    if batch:
        remote.push(*batch, seconds=_PUSH_SECONDS)


def _put_away(ref: str, commit: Commit, of_the_stage: Mapping[str, str], now: float) -> list[Update]:
    if layout.is_only_a_lock(commit.files):
        return [Update(ref, commit.id, "")]
    new = layout.destroyed_ref(ref, now)
    earlier = {name: id for name, id in of_the_stage.items() if layout.DESTROYED.fullmatch(name)}
    return [
        Update(new, earlier.pop(new, ""), commit.id),
        Update(ref, commit.id, ""),
        *(Update(name, id, "") for name, id in earlier.items()),
    ]


def _expired(refs: Mapping[str, Mapping[str, str]], now: float) -> Iterator[list[Update]]:
    """For each stage that was destroyed long ago, the removal of all its refs, with those of its code."""
    destroyed_at = {
        stem: int(found["time"])
        for stem, of_the_stage in refs.items()
        for ref in sorted(of_the_stage)
        if (found := layout.DESTROYED.fullmatch(ref)) and f"{stem}/state" not in of_the_stage
    }
    for stem in sorted(destroyed_at, key=destroyed_at.__getitem__, reverse=True)[ALWAYS_KEPT:]:
        if now - destroyed_at[stem] > KEPT_DAYS * 24 * 3600:
            yield [Update(ref, id, "") for ref, id in refs[stem].items()]
