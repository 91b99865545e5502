"""Archiving a stack's destroyed stages so that they do not slow later commands, and removing old archives.

No lock is taken. A locked stage is skipped, and each ref moves only if it has not changed since it was read.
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
"""This many of the latest destroyed stages are kept at any age, which also limits the harm of a wrong clock."""
# Each update is named on git's command line, of which Windows allows 32,000 characters.
_MAX_UPDATES_PER_PUSH = 80 if os.name == "nt" else 500
_PUSH_SECONDS = 120


def has_ended(commit: Commit) -> bool:
    """Whether nobody holds the lock, and the stage was destroyed or never had a state.

    A tombstone does not count, because it must stay where an outdated clone will find it.
    """
    is_over = layout.is_only_a_lock(commit.files) or holds_nothing(commit.files.get(layout.STATE, b""))
    return is_over and layout.lock_file_of(commit).get("released") is True


def tidy(remote: Remote, stack: str, now: float) -> None:
    """Tidy one stack, while the remote is `opened`. Other stacks are skipped, since they may use an older rpctl."""
    prefix = f"{layout.ROOT}/{layout.ref_name(stack)}/"
    ended = {ref: commit for ref, commit in remote.fetch(f"{prefix}*/state").items() if has_ended(commit)}
    if not ended:
        return
    refs: dict[str, dict[str, str]] = defaultdict(dict)
    for ref, id in remote.refs(f"{prefix}*").items():
        refs["/".join(ref.split("/")[:4])][ref] = id
    # A stage that has changed since the fetch is skipped, because the listing may show a later destroy of it.
    moves = [
        _archive(ref, commit, stage_refs, now)
        for ref, commit in ended.items()
        if (stage_refs := refs[ref.removesuffix("/state")]).get(ref) == commit.id
    ]
    batch: list[Update] = []
    for updates in [*moves, *_expired(refs, now)]:
        if batch and len(batch) + len(updates) > _MAX_UPDATES_PER_PUSH:
            remote.push(*batch, seconds=_PUSH_SECONDS)
            batch = []
        batch += updates
    if batch:
        remote.push(*batch, seconds=_PUSH_SECONDS)


def _archive(ref: str, commit: Commit, stage_refs: Mapping[str, str], now: float) -> list[Update]:
    if layout.is_only_a_lock(commit.files):
        return [Update(ref, commit.id, "")]
    new = layout.destroyed_ref(ref, now)
    earlier = {name: id for name, id in stage_refs.items() if layout.DESTROYED.fullmatch(name)}
    return [
        Update(new, earlier.pop(new, ""), commit.id),
        Update(ref, commit.id, ""),
        *(Update(name, id, "") for name, id in earlier.items()),
    ]


def _expired(refs: Mapping[str, Mapping[str, str]], now: float) -> Iterator[list[Update]]:
    """For each stage that was destroyed long ago, the updates that delete all its refs, including its bundles."""
    destroyed_at = {
        stem: int(found["time"])
        for stem, stage_refs in refs.items()
        for ref in sorted(stage_refs)
        if (found := layout.DESTROYED.fullmatch(ref)) and f"{stem}/state" not in stage_refs
    }
    for stem in sorted(destroyed_at, key=destroyed_at.__getitem__, reverse=True)[ALWAYS_KEPT:]:
        if now - destroyed_at[stem] > KEPT_DAYS * 24 * 3600:
            yield [Update(ref, id, "") for ref, id in refs[stem].items()]
