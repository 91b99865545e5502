"""A plan as JSON, which scripts rely on: keys may be added, and none is ever changed or removed."""

from __future__ import annotations

from typing import Any

from runpod_iac.plan.model import Change, FieldChange, Plan

FORMAT_VERSION = 1


def plan_json(plan: Plan) -> dict[str, Any]:
    before, after = plan.costs
    cost = {
        name: {"before": old, "after": new, "difference": round(new - old, 4)}
        for name, old, new in zip(("hourly_min", "hourly_max", "monthly_storage"), before, after, strict=False)
    }
    return {
        "format_version": FORMAT_VERSION,
        "changes": [_change(change) for change in plan.changes],
        "notes": [*plan.kept, *plan.notes.lines()],
        "cost": {"currency": "USD", **cost, "complete": before.priced and after.priced},
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        "address": change.address,
        "action": change.action.value,
        "fields": [_field(field) for field in change.fields],
        "effects": [effect.value for effect in change.effects],
        "reasons": change.reasons,
    }


def _field(field: FieldChange) -> dict[str, Any]:
    shown = {"path": field.path, "before": field.before, "after": field.after, "cause": field.cause.value}
    return (
        shown | {"secret": field.secret} | ({"before_hidden": True} if field.before_hidden and not field.secret else {})
    )
