"""Cases in which the value that a stack gives today must not replace the one that was applied."""

from __future__ import annotations

from collections.abc import Collection

from runpod_iac._kinds.values import DesiredValues
from runpod_iac._stack.model import UNKNOWN, Resource
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import Hasher, is_fingerprint


def only_read_differently(
    resource: Resource,
    edited: Collection[str],
    today: DesiredValues,
    then: DesiredValues,
    record: Record,
    hasher: Hasher,
) -> list[str]:
    """Of the fields that look edited, those whose text is what the first release applied.

    `then` holds that release's reading of today's file. An upgrade must change nothing on Runpod, so these fields
    keep that reading until someone edits them.
    """
    kind = resource.kind

    def was_applied(values: DesiredValues, path: str) -> bool:
        value, hashes = values.get(path), record.fields.get(path, Hashes())
        return value is not UNKNOWN and not hasher.applied_has_moved(kind.field(path), value, hashes)

    return [
        path
        for path in edited
        if not was_applied(today, path) and all(was_applied(then, each) for each in (path, *kind.field(path).read_with))
    ]


def fallen_back(resource: Resource, changed: Collection[str], record: Record) -> list[str]:
    """The credentials among these fields that came from the environment, and would now get a literal fallback."""
    return [
        path
        for path in changed
        if path in resource.fallback_paths
        and path not in record.fallbacks
        and is_fingerprint(record.fields.get(path, Hashes()).applied)
    ]
