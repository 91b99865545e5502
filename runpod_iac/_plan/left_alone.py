"""Drift that an apply does not repair until `--target` names the resource, because the repair would lose something.

Restarting, stopping or replacing a pod or a cluster wipes its disk. Overwriting a secret that was set in the console
loses that value, since Runpod never gives it back.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping

from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.schema.capabilities import HasContainerDisk, effects_of
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.locks import foreign_lock
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, FieldChange, LeftAlone
from runpod_iac._plan.selection import is_named
from runpod_iac._stack.model import Deferred


def with_indirect_drift(context: Context, planned: Planned, causes: Mapping[str, Cause]) -> dict[str, Cause]:
    """Count a field of a pod or cluster as drift if its desired value has changed although the stack has not.

    That happens when the value comes from another object, through a reference or an `existing` template, and someone
    changes or deletes that object.
    """
    causes = dict(causes)
    if not (context.history and isinstance(planned.kind, HasContainerDisk)):
        return causes
    declared = context.stack.resources[planned.address]
    has_existing_template = declared.template and context.stack.resources[declared.template].existing
    for path, cause in causes.items():
        is_inherited = has_existing_template and (path not in declared.values or path in declared.defaulted)
        is_indirect = is_inherited or isinstance(declared.values.get(path), Deferred)
        if cause != Cause.DRIFT and is_indirect:
            history = context.history()
            if history.is_unedited(context.stack, context.state, context.account, planned.address, path):
                causes[path] = Cause.DRIFT
    return causes


class DriftFilter:
    """Divides the differences of one resource into those that are `written` and those that are `left` alone."""

    def __init__(self, context: Context, planned: Planned, causes: Mapping[str, Cause]) -> None:
        assert planned.live and planned.record
        self._planned = planned
        self._live = planned.live
        lock = foreign_lock(planned.kind, planned.live, planned.record)
        # If the stack now asks for the lock too, it no longer counts as someone else's.
        self._lock = None if lock and planned.values.get(lock) else lock
        self._is_protected = bool(self._lock) and not planned.address.matches(context.options.allow_delete)
        self._costly = [] if is_named(context, planned.address) else self._costly_drift(causes)
        self.written = {path: cause for path, cause in causes.items() if path not in self._costly}
        if self._lock and self._is_protected and not any(map(self._replaces, self.written)):
            self.written.pop(self._lock, None)
        self.left = {path: Cause.DRIFT for path in causes if path not in self.written}

    @staticmethod
    def applies_to(planned: Planned, causes: Mapping[str, Cause]) -> bool:
        kind = planned.kind
        return bool(causes) and (isinstance(kind, HasContainerDisk) or any(kind.field(path).secret for path in causes))

    def _costly_drift(self, causes: Mapping[str, Cause]) -> list[str]:
        """Drift is not costly if an edit in the same write already costs as much."""
        edits = [path for path, cause in causes.items() if cause != Cause.DRIFT or self._was_never_set(path)]
        if any(map(self._replaces, edits)):
            return []
        drift = [path for path in causes if path not in edits]
        if not isinstance(self._planned.kind, HasContainerDisk):
            return [path for path in drift if self._planned.kind.field(path).secret]
        is_wiped_anyway = any(map(self._wipes, edits))
        return [path for path in drift if self._replaces(path) or (self._wipes(path) and not is_wiped_anyway)]

    def _was_never_set(self, path: str) -> bool:
        """Whether the run that created the object ended before it could set this field.

        Only a run that commits records the checks, so `record.check` tells whether one has.
        """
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
        """Why someone else's lock stops the update. The delete gate decides about a replacement."""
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
        if self._costly and isinstance(self._planned.kind, HasContainerDisk):
            reasons.append(f"Repairing this would {self._verb(self._costly)} it, and lose its data.")
        elif self._costly:
            reasons.append(
                "Its value was set outside rpctl and cannot be read back, so repairing this would lose it. "
                "If that was a rotation, give the stack the new value."
            )
        if self._lock:
            reasons.append("It was locked outside rpctl, which protects it.")
        is_protected = self._lock or (any(map(self._replaces, self._costly)) and not may_be_deleted())
        repair = ("--target", address, *(("--allow-delete", address) if is_protected else ()))
        return LeftAlone(address, self._live.id, fields, " ".join(reasons), repair)
