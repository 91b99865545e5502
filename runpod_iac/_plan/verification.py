"""Deciding which objects an apply waits for, and when their checks run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import Checked, checks_of, is_gated, watch_of
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.checks import (
    PlannedChecks,
    PlannedWatch,
    Runs,
    checks_hash,
    edit_between,
    shown_checks,
    watch_hash,
)
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import (
    Create,
    Update,
    Verify,
)
from runpod_iac._structs import evolve


def has_failed_to_start(planned: Planned, kind: Starts, live: Live) -> bool:
    if kind.is_broken(live):
        return True
    # An object that has a check may have been stopped on purpose, and be unverified only because the check could not
    # run.
    is_meant_to_run = not isinstance(kind, Checked) or kind.can_check(planned.values)
    return kind.is_down(live) and is_meant_to_run and not checks_of(kind, planned.resource.options)


def verification(planned: Planned, write: Create | Update | None) -> Verify | None:
    kind, record = planned.kind, planned.record
    if not (is_gated(kind, planned.resource.options) or isinstance(kind, Starts)):
        return None
    if isinstance(write, Create):
        return Verify(planned.address, None)
    assert record
    if planned.left_alone and any(kind.field(change.path).volatile for change in planned.left_alone.fields):
        # The stack asks for a stop that is left alone, so there is no state to wait for.
        return None
    if record.unverified and (not isinstance(kind, Checked) or kind.can_check(evolve(planned, write=write).result)):
        gates = {"check": checks_of(kind, planned.resource.options), "watch": watch_of(kind, planned.resource.options)}
        names = " and its ".join(name for name, gate in gates.items() if gate)
        reason = f"it has not passed its {names} yet" if names else "it has not been seen to start yet"
        return Verify(planned.address, record.id, (reason,))
    # A stopped pod is not restarted, but its new release must still be checked once it runs.
    is_release = write and any(kind.field(path).volatile or kind.field(path).disturbs for path in write.paths)
    return Verify(planned.address, record.id) if is_release else None


def planned_checks(
    resources: Iterable[Planned], *, skip_checks: bool, skip_watches: bool = False
) -> Iterator[PlannedChecks]:
    for planned in resources:
        kind = planned.kind
        if not ((planned.is_managed or planned.roll) and isinstance(kind, Checked)):
            continue
        checks = planned.resource.options.get(kind.check_field.path)
        edit = edit_between(planned.record.check if planned.record else None, checks_hash(planned.resource, kind))
        watch = _planned_watch(planned, kind, is_skipped=skip_watches)
        if edit or watch or (checks and planned.verifies):
            runs = _runs(planned, kind, is_declared=bool(checks), is_skipped=skip_checks)
            yield PlannedChecks(planned.address, shown_checks(planned.resource, kind), runs, edit, watch)


def _planned_watch(planned: Planned, kind: Checked, *, is_skipped: bool) -> PlannedWatch | None:
    rule = watch_of(kind, planned.resource.options)
    # A roll can reach an endpoint that is not declared, which says nothing about its watch.
    before = planned.record.watch if planned.record and planned.is_managed else None
    edit = edit_between(before, watch_hash(planned.resource))
    if not (edit or (rule and planned.verifies)):
        return None
    return PlannedWatch(rule, _runs(planned, kind, is_declared=bool(rule), is_skipped=is_skipped), edit)


def _runs(planned: Planned, kind: Checked, *, is_declared: bool, is_skipped: bool) -> Runs:
    if not (is_declared and planned.verifies):
        return Runs.NEXT_RELEASE if is_declared else Runs.NEVER
    if is_skipped:
        return Runs.SKIPPED
    return Runs.NOW if kind.can_check(planned.result) else Runs.WHEN_RUNNING
