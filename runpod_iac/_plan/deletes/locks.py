"""Locks that someone set outside rpctl. Such a lock is protection, which only `--allow-delete` lifts."""

from __future__ import annotations

from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._state.document import Hashes, Record


def foreign_lock(kind: Kind, live: Live, record: Record) -> str | None:
    """The path of the object's lock, if that is set and no apply of this stack set it."""
    for spec in kind.sent_fields:
        if spec.protects and live.values.get(spec.path) and not record.fields.get(spec.path, Hashes()).applied:
            return spec.path
    return None
