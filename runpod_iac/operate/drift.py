"""Which fields have drifted, without the secrets and variables that a plan needs."""

from __future__ import annotations

from runpod_iac.kinds.base import Kind, Live
from runpod_iac.plan.diff import differences
from runpod_iac.plan.model import Cause, Target
from runpod_iac.stack.model import UNKNOWN, covers
from runpod_iac.state.document import Hashes, Record
from runpod_iac.state.hashes import Hasher


def drifted_paths(kind: Kind, live: Live, record: Record, hasher: Hasher, target: Target | None) -> list[str]:
    """As a plan would say. Where the desired value is not known, the state's hashes decide alone."""
    if not target:
        return _moved(kind, live, record, hasher, ())
    resource = target.resource
    moved = _moved(kind, live, record, hasher, resource.ignore)
    if not target.values:
        return moved
    causes = differences(target, live, record, hasher)

    def has_drifted(path: str) -> bool:
        is_unknown = covers(tuple(resource.unsure_paths), path) or target.values.get(path) is UNKNOWN
        return path in moved if is_unknown else causes.get(path, Cause.EDIT) != Cause.EDIT

    return list(filter(has_drifted, kind.paths(record.fields, causes)))


def _moved(kind: Kind, live: Live, record: Record, hasher: Hasher, ignore: tuple[str, ...]) -> list[str]:
    paths = []
    for path in kind.paths(record.fields):
        spec, hashes, now = kind.field(path), record.fields.get(path), live.values.get(path)
        is_managed = bool(hashes or not spec.only_while_declared) and not covers((*ignore, *record.restore), path)
        is_visible = spec.readable or bool(hashes and now)
        if is_managed and is_visible and hasher.live_has_moved(spec, now, hashes or Hashes()):
            paths.append(path)
    return paths
