"""A plan as JSON, which scripts rely on: keys may be added, and none is ever changed or removed."""

from __future__ import annotations

from typing import Any, NotRequired, TypedDict

from runpod_iac._plan.changes import Change
from runpod_iac._plan.checks import PlannedChecks, PlannedWatch
from runpod_iac._plan.model import Costs, Plan
from runpod_iac._plan.operations import FieldChange, Fill, LeftAlone

FORMAT_VERSION = 1


class FieldJson(TypedDict):
    path: str
    before: Any
    after: Any
    cause: str
    secret: bool
    before_hidden: NotRequired[bool]
    files: NotRequired[dict[str, list[str]]]
    pins: NotRequired[dict[str, list[str]]]
    apt: NotRequired[dict[str, list[str]]]
    setup: NotRequired[dict[str, str | None]]


class AmountJson(TypedDict):
    before: float
    after: float
    difference: float


class CostJson(TypedDict):
    currency: str
    hourly_min: AmountJson
    hourly_max: AmountJson
    monthly_storage: AmountJson
    complete: bool


class ChangeJson(TypedDict):
    address: str
    action: str
    fields: list[FieldJson]
    effects: list[str]
    reasons: list[str]
    cost: CostJson


class ChecksJson(TypedDict):
    address: str
    checks: list[dict[str, Any]]
    runs: str
    edit: str | None


class WatchJson(TypedDict):
    address: str
    time: float | None
    max_failed: float | None
    runs: str
    edit: str | None


class CanaryJson(TypedDict):
    address: str
    runs: str
    first: list[str]


class FillJson(TypedDict):
    address: str
    volume: str
    bytes: int | None
    hourly_cost: float | None


class LeftAloneJson(TypedDict):
    address: str
    id: str
    fields: list[FieldJson]
    reason: str
    repair: str


class PlanJson(TypedDict):
    format_version: int
    changes: list[ChangeJson]
    notes: list[str]
    cost: CostJson
    checks: list[ChecksJson]
    watches: list[WatchJson]
    canaries: list[CanaryJson]
    left_alone: list[LeftAloneJson]
    fills: list[FillJson]


def plan_json(plan: Plan) -> PlanJson:
    return PlanJson(
        format_version=FORMAT_VERSION,
        changes=[_change(change, plan.costs_of(change)) for change in plan.changes],
        notes=[*plan.kept, *map(_left_alone_note, plan.left_alone), *plan.notes],
        cost=_cost(plan.costs),
        checks=[_checks(checks) for checks in plan.checks.values() if checks.is_shown],
        watches=[_watch(each.address, each.watch) for each in plan.checks.values() if each.watch],
        canaries=[
            CanaryJson(address=each.address, runs="skipped" if each.is_skipped else "now", first=[*each.first])
            for each in plan.canaries
        ],
        left_alone=[_left_alone(each) for each in plan.left_alone],
        fills=[_fill(each) for each in plan.runs if isinstance(each, Fill)],
    )


def _fill(fill: Fill) -> FillJson:
    cost = round(fill.cost.hourly_max, 4) if fill.cost.priced else None
    return FillJson(
        address=str(fill.address), volume=str(fill.volume), bytes=fill.weights.size or None, hourly_cost=cost
    )


def _left_alone(left: LeftAlone) -> LeftAloneJson:
    fields = [field_json(field) for field in left.fields]
    return LeftAloneJson(address=str(left.address), id=left.id, fields=fields, reason=left.reason, repair=left.command)


def _left_alone_note(left: LeftAlone) -> str:
    """The same drift as a note, for scripts that show only the changes and the notes."""
    paths = ", ".join(field.path for field in left.fields)
    return f"{left.address}: Its drift in {paths} is left alone. {left.reason} To repair it, run: {left.command}"


def _cost(costs: Costs) -> CostJson:
    before, after = costs
    return CostJson(
        currency="USD",
        hourly_min=_amount(before.hourly_min, after.hourly_min),
        hourly_max=_amount(before.hourly_max, after.hourly_max),
        monthly_storage=_amount(before.monthly_storage, after.monthly_storage),
        complete=before.priced and after.priced,
    )


def _amount(before: float, after: float) -> AmountJson:
    return AmountJson(before=round(before, 4), after=round(after, 4), difference=round(after - before, 4))


def _checks(planned: PlannedChecks) -> ChecksJson:
    edit = planned.edit.value if planned.edit else None
    return ChecksJson(address=str(planned.address), checks=list(planned.checks), runs=planned.runs.value, edit=edit)


def _watch(address: str, planned: PlannedWatch) -> WatchJson:
    rule, edit = planned.rule or {}, planned.edit.value if planned.edit else None
    time, max_failed = rule.get("time"), rule.get("max_failed")
    return WatchJson(address=str(address), time=time, max_failed=max_failed, runs=planned.runs.value, edit=edit)


def _change(change: Change, costs: Costs) -> ChangeJson:
    return ChangeJson(
        address=str(change.address),
        action=change.action.value,
        fields=[field_json(field) for field in change.fields],
        effects=[effect.value for effect in change.effects],
        reasons=list(change.reasons),
        cost=_cost(costs),
    )


def field_json(field: FieldChange) -> FieldJson:
    shown = FieldJson(
        path=field.path, before=field.before, after=field.after, cause=field.cause.value, secret=field.secret
    )
    if field.before_hidden and not field.secret:
        shown["before_hidden"] = True
    if files := field.files:
        shown["files"] = {"added": [*files.added], "changed": [*files.changed], "removed": [*files.removed]}
        shown["pins"] = {"added": [*files.pins_added], "removed": [*files.pins_removed]}
        if files.apt_added or files.apt_removed:
            shown["apt"] = {"added": [*files.apt_added], "removed": [*files.apt_removed]}
        if files.setup:
            shown["setup"] = {"before": files.setup[0] or None, "after": files.setup[1] or None}
    return shown
