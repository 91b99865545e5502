"""Drift never costs data: on its own it never restarts, stops or replaces a pod or a cluster."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.schema.capabilities import effects_of
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.locks import foreign_lock
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, Create, FieldChange, LeftAlone
from runpod_iac._plan.selection import is_named
from runpod_iac._stack.model import UNKNOWN, Deferred, Lookup, Pieces, Ref
from runpod_iac._stack.resources.graph import refs_in


class Sparing:
    """Divides the differences of one pod or cluster into those that are written and those that are left alone."""

    def __init__(self, context: Context, planned: Planned, causes: Mapping[str, Cause]) -> None:
        assert planned.live and planned.record
        self._planned = planned
        self._live = planned.live
        lock = foreign_lock(planned.kind, planned.live, planned.record)
        # A stack that now asks for the lock has made it its own.
        self._lock = None if lock and planned.values.get(lock) else lock
        self._is_protected = bool(self._lock) and not planned.address.matches(context.options.allow_delete)
        self._costly = [] if is_named(context, planned.address) else self._costly_drift(causes)
        self.written = {path: cause for path, cause in causes.items() if path not in self._costly}
        if self._lock and self._is_protected and not any(map(self._replaces, self.written)):
            self.written.pop(self._lock, None)
        self.left = {path: Cause.DRIFT for path in causes if path not in self.written}

    def _costly_drift(self, causes: Mapping[str, Cause]) -> list[str]:
        """Drift is repaired along with an edit that costs as much."""
        edits = [path for path, cause in causes.items() if cause != Cause.DRIFT or self._was_never_set(path)]
        if any(map(self._replaces, edits)):
            return []
        is_wiped_anyway = any(map(self._wipes, edits))
        drift = (path for path in causes if path not in edits)
        return [path for path in drift if self._replaces(path) or (self._wipes(path) and not is_wiped_anyway)]

    def _was_never_set(self, path: str) -> bool:
        """The run that created it ended before this follow-up. Only a run that commits records the checks."""
        record = self._planned.record
        assert record
        return self._planned.kind.field(path).after_create and record.unverified and record.check is None

    def _replaces(self, path: str) -> bool:
        return self._planned.kind.replaces(path, self._planned.values, self._live.values)

    def _wipes(self, path: str) -> bool:
        return Effect.LOSES_DATA in effects_of(self._planned.kind, [path], self._planned.values, self._live.values)

    def _verb(self, paths: list[str]) -> str:
        if any(map(self._replaces, paths)):
            return "replace"
        return "stop" if any(self._planned.kind.field(path).volatile for path in paths) else "restart"

    def refusal(self) -> Finding | None:
        """Why the update may not go ahead. A replacement is for the delete gate to judge."""
        if not self._is_protected or any(map(self._replaces, self.written)):
            return None
        if not (paths := [path for path in self.written if self._wipes(path)]):
            return None
        allow = shlex.join(["--allow-delete", self._planned.address])
        return Finding(
            "",
            f"it was locked outside rpctl, and changing {', '.join(paths)} would {self._verb(paths)} it, "
            "which wipes its container disk",
            f"Ask whoever locked it. To go ahead, pass {allow}.",
        )

    def left_alone(self, fields: tuple[FieldChange, ...], may_be_deleted: Callable[[], bool]) -> LeftAlone:
        address = self._planned.address
        reasons = []
        if self._costly:
            reasons.append(f"Repairing this would {self._verb(self._costly)} it, and lose its data.")
        if self._lock:
            reasons.append("It was locked outside rpctl, which protects it.")
        is_protected = self._lock or (any(map(self._replaces, self._costly)) and not may_be_deleted())
        repair = ("--target", address, *(("--allow-delete", address) if is_protected else ()))
        return LeftAlone(address, self._live.id, fields, " ".join(reasons), repair)


def with_knock_on_drift(
    context: Context, planned: Planned, causes: Mapping[str, Cause], others: Mapping[Address, Planned], lookup: Lookup
) -> dict[str, Cause]:
    """A field that changes only because something that it refers to is being repaired has not been edited."""
    return {
        path: Cause.DRIFT if _only_follows_a_repair(context, planned, path, others, lookup) else cause
        for path, cause in causes.items()
    }


def _only_follows_a_repair(
    context: Context, planned: Planned, path: str, others: Mapping[Address, Planned], lookup: Lookup
) -> bool:
    assert planned.live and planned.record
    declared, live = planned.resource.values.get(path), planned.live.values.get(path)
    if planned.values.get(path) is not UNKNOWN or not isinstance(declared, Deferred) or live is None:
        return False
    sources = {ref.address for ref in refs_in(declared.raw) if lookup(ref) is None}
    if not all(source in planned.record.dependencies and _is_only_repaired(others[source]) for source in sources):
        return False
    if isinstance(declared.raw, Pieces) and isinstance(live, str):
        return _fits(declared.raw, live, lookup)
    old_ids = {source: record.id for source in sources if (record := context.state.resources.get(source))}
    earlier = declared.bind(lambda ref: lookup(ref) or (old_ids.get(ref.address) if ref.attribute == "id" else None))
    return earlier is not UNKNOWN and declared.type.same(earlier, live)


def _is_only_repaired(planned: Planned) -> bool:
    write = planned.write
    if isinstance(write, Create) and not write.replaces:
        return write.vanished
    return write is not None and all(change.cause == Cause.DRIFT for change in write.fields)


def _fits(pieces: Pieces, text: str, lookup: Lookup) -> bool:
    """Whether the text is these pieces, with anything in place of the references that are not known yet."""
    known = (
        part if isinstance(part, str) else lookup(part) if isinstance(part, Ref) else part.text for part in pieces.parts
    )
    return re.fullmatch("".join(r"\S+" if part is None else re.escape(part) for part in known), text) is not None
