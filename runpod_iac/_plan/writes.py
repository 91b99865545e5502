"""Choosing the write that brings one object in line with its resource."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.values import DesiredValues, DisplayNames
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import HasAttributes, deleting_loses_data, effects_of, holds_data
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Effect, Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes import gate
from runpod_iac._plan.deletes.claims import gather_claims
from runpod_iac._plan.diff import carried_over, differences, field_changes
from runpod_iac._plan.left_alone import DriftFilter, with_indirect_drift
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import (
    Cause,
    Create,
    FieldChange,
    Update,
)
from runpod_iac._plan.ownership import Ownership
from runpod_iac._plan.secrets import unset_variables
from runpod_iac._plan.verification import has_failed_to_start, verification
from runpod_iac._stack.model import Deferred, covers
from runpod_iac._structs import evolve

Causes = dict[str, Cause]


class WritePlanner:
    """Compares a resource with its object, and chooses between a create, a replacement, an update and no write."""

    def __init__(
        self,
        context: Context,
        ownership: Ownership,
        names: DisplayNames,
        remarks: Remarks,
        *,
        leaves_costly_drift: bool,
    ) -> None:
        self.why_replaced: dict[Address, str] = {}
        self._context = context
        self._ownership = ownership
        self._names = names
        self._remarks = remarks
        self._leaves_costly_drift = leaves_costly_drift

    @cached_property
    def claims(self) -> gate.Claims:
        return gather_claims(self._context)

    def with_write(self, planned: Planned, *, vanished: bool, is_adopted: bool, is_moved: bool) -> Planned:
        write: Create | Update | None
        if planned.live and planned.record:
            planned, causes = self._compared(planned, is_moved=is_moved)
            if is_adopted:
                causes = dict.fromkeys(causes, Cause.EDIT)
            planned, causes = self._without_costly_drift(planned, causes, is_adopted=is_adopted)
            planned = self._with_kept_values(planned, causes)
            why = self._why_replace(planned, causes)
            write = self._replacement(planned, causes, why) if why else self._update(planned, causes)
        else:
            write = self._create(planned, vanished=vanished)
        if write and planned.resource.pin:
            from runpod_iac._plan.pins import with_pin_reasons

            write = with_pin_reasons(write, planned)
        protect = protection(planned, None if isinstance(write, Create) else planned.live)
        verifies = verification(planned, write) is not None
        if (write, protect, verifies) == (planned.write, planned.protect, planned.verifies):
            return planned
        return evolve(planned, write=write, protect=protect, verifies=verifies)

    def can_keep_object(self, planned: Planned) -> bool:
        """Whether the object stays, which it also does if only drift that is left alone calls for a new one."""
        causes = self._differences(planned)
        drift = self._drift_filter(planned, causes)
        return not self._why_replace(planned, drift.written if drift else causes)

    def can_repair_in_place(self, planned: Planned) -> bool:
        """Whether an update can give the object every desired value."""
        return not self._why_replace(planned, self._differences(planned))

    # Comparing

    def _differences(self, planned: Planned) -> Causes:
        assert planned.live and planned.record
        return differences(planned.resource, planned.values, planned.live.values, planned.record, self._context.hasher)

    def _compared(self, planned: Planned, *, is_moved: bool) -> tuple[Planned, Causes]:
        """The resource with the values that it keeps in spite of the stack, and the remaining differences."""
        resource, record, live = planned.resource, planned.record, planned.live
        assert record and live
        kept = {path: value for path, value in record.restore.items() if covers(resource.ignore, path)}
        causes = self._differences(planned := _with_values(planned, kept))
        if NAME.path in causes and planned.kind.field(NAME.path).replaces and resource.has_default_name:
            # The name will differ for ever, so only the plan that causes the difference mentions it.
            if is_moved or self._context.state.stack != self._context.stack.name:
                note = f'It keeps the name "{live.name}", as Runpod cannot rename it.'
                self._remarks.notes.add(note, planned.address)
            planned = _with_values(planned, {NAME.path: live.name})
            del causes[NAME.path]
        planned, causes = self._without_waiting_values(planned, causes)
        if resource.fallback_paths and (unset := unset_variables.paths_losing_their_value(resource, causes, record)):
            resource = evolve(resource, ignore=(*resource.ignore, *unset))
            planned = evolve(planned, resource=resource, unset=tuple(unset))
            for path in unset:
                if causes[path] == Cause.EDIT and (refusal := unset_variables.dropped_edit(planned, path)):
                    self._remarks.report(resource, refusal)
        return planned, {path: cause for path, cause in causes.items() if path not in planned.unset}

    def _without_waiting_values(self, planned: Planned, causes: Causes) -> tuple[Planned, Causes]:
        """Hold back a value that only rpctl wants changed, so that an upgrade of rpctl alone disturbs nothing."""
        kind, declared = planned.kind, planned.resource.values
        for path, cause in causes.items():
            if (
                not kind.field(path).waits_for_release
                or cause != Cause.EDIT
                or isinstance(declared.get(path), Deferred)
            ):
                continue
            others = (kind.field(other) for other in causes if other != path)
            if any(spec.disturbs or spec.replaces for spec in others):
                continue
            as_declared = _with_values(planned, {path: declared.get(path)})
            if path not in (remaining := self._differences(as_declared)):
                from runpod_iac._toml.writing import to_toml

                line = f"{path} = {to_toml(planned.values[path])}"
                note = f"Its code needs {line}, which its next release will set. To set it now, add that line."
                self._remarks.notes.add(note, planned.address)
                return as_declared, remaining
        return planned, causes

    def _with_kept_values(self, planned: Planned, causes: Causes) -> Planned:
        """Report the values that are kept because a variable is unset, and make sure that the write keeps them."""
        if not planned.unset:
            return planned
        is_replaced = bool(self._why_replace(planned, causes))
        for finding in unset_variables.unset_findings(planned, causes, is_replaced=is_replaced):
            self._remarks.report(planned.resource, finding)
        return unset_variables.with_live_values(planned) if is_replaced else planned

    def _drift_filter(self, planned: Planned, causes: Causes, *, is_adopted: bool = False) -> DriftFilter | None:
        if not (self._leaves_costly_drift and DriftFilter.applies_to(planned, causes)):
            return None
        causes = causes if is_adopted else with_indirect_drift(self._context, planned, causes)
        return DriftFilter(self._context, planned, causes)

    def _without_costly_drift(self, planned: Planned, causes: Causes, *, is_adopted: bool) -> tuple[Planned, Causes]:
        """The resource with its `left_alone` filled in, and the differences that remain to be written."""
        drift = self._drift_filter(planned, causes, is_adopted=is_adopted)
        if not drift or self._why_replace(planned, {}):
            return planned, causes
        if refusal := drift.refusal():
            self._remarks.report(planned.resource, refusal)
        if drift.left:
            left = drift.left_alone(self._fields(planned, drift.left), lambda: self._may_be_deleted(planned))
            planned = evolve(planned, left_alone=left)
        return planned, drift.written

    def _may_be_deleted(self, planned: Planned) -> bool:
        """Whether the delete gate would allow the delete without --allow-delete."""
        assert planned.record and planned.live
        candidate = gate.Candidate(planned.address, planned.record, planned.live)
        return isinstance(gate.decide(candidate, evolve(self.claims, allow_delete=())), gate.Permit)

    def _why_replace(self, planned: Planned, causes: Causes) -> str | None:
        kind, live, record = planned.kind, planned.live, planned.record
        assert live and record
        if paths := [path for path in causes if kind.replaces(path, planned.values, live.values)]:
            return f"Runpod cannot change {', '.join(paths)} in place"
        has_failed = record.unverified and isinstance(kind, Starts) and has_failed_to_start(planned, kind, live)
        # An object that may not be deleted is repaired in place, so that its status never blocks an apply.
        return "its latest release never started" if has_failed and self._may_be_deleted(planned) else None

    # Choosing the write

    def _fields(self, planned: Planned, causes: Causes) -> tuple[FieldChange, ...]:
        return tuple(field_changes(planned, causes, self._names, self._context.hasher))

    def _create(self, planned: Planned, *, vanished: bool) -> Create:
        kind, values = planned.kind, planned.values
        shown = (p for p in kind.paths(values) if p in values and values[p] != kind.default(p, planned.known))
        return Create(
            planned.address,
            self._fields(planned, dict.fromkeys(shown, Cause.DRIFT if vanished else Cause.EDIT)),
            reasons=("it was deleted outside rpctl",) if vanished else (),
            needs_suffix=self._ownership.claim_name(planned, keeps_old_object=False),
            vanished=vanished,
        )

    def _replacement(self, planned: Planned, causes: Causes, why: str) -> Create:
        kind, live, record = planned.kind, planned.live, planned.record
        assert live and record
        self.why_replaced[planned.address] = why
        # `removals` makes the final decision. The gate is asked here only to learn whether the old object will go.
        is_deleted = isinstance(gate.decide(gate.Candidate(planned.address, record, live), self.claims), gate.Permit)
        deletes_first = planned.resource.delete_first and is_deleted
        reasons, effects = [why], set()
        if carried := carried_over(planned.resource, planned.values, live.values, record):
            reasons.append(f"the new one takes over what the stack does not declare: {', '.join(sorted(carried))}")
        effects |= {Effect.NEW_URL} if isinstance(kind, HasAttributes) and kind.has_url else set()
        effects |= {Effect.LOSES_DATA} if is_deleted and deleting_loses_data(kind, live.values) else set()
        if deletes_first:
            effects.add(Effect.ONE_WAY)
            reasons.append("the old one is deleted first, which cannot be undone")
        return Create(
            planned.address,
            self._fields(planned, causes),
            frozenset(effects),
            tuple(reasons),
            replaces=live.id,
            deletes_first=deletes_first,
            carried=carried,
            needs_suffix=self._ownership.claim_name(planned, keeps_old_object=not deletes_first),
        )

    def _update(self, planned: Planned, causes: Causes) -> Update | None:
        assert planned.live and planned.record
        if not causes:
            return None
        return Update(
            planned.address,
            planned.live.id,
            self._fields(planned, causes),
            frozenset(effects_of(planned.kind, causes, planned.values, planned.live.values)),
            ("a restart that was cut short left it scaled down",) if planned.record.restore else (),
            needs_suffix=NAME.path in causes and self._ownership.claim_name(planned, keeps_old_object=False),
        )


def _with_values(planned: Planned, values: Mapping[str, object]) -> Planned:
    if not values:
        return planned
    merged = {path: value for path, value in ({**planned.values, **values}).items() if value is not None}
    return evolve(planned, values=DesiredValues(merged))


def protection(planned: Planned, live: Live | None) -> bool | None:
    if planned.resource.protect is not None:
        return planned.resource.protect
    return holds_data(planned.kind, planned.values | (live.values if live else {})) or None
