"""`cost --json`. Keys may be added, and none is changed or removed."""

from __future__ import annotations

from collections import Counter
from typing import Any

from msgspec.structs import asdict

from runpod_iac._api.times import timestamp
from runpod_iac._commands.cost.report import Item, Report


def cost_json(report: Report) -> dict[str, Any]:
    by_stage: Counter[tuple[str | None, str | None]] = Counter()
    for item in report.items:
        by_stage[item.stack, item.stage] += item.cents
    return {
        "format_version": 1,
        "currency": "USD",
        "start": timestamp(report.period.start),
        "end": timestamp(report.period.end),
        "estimated": report.is_estimate,
        "total": report.cents / 100,
        "monthly_cost": report.monthly_cost,
        "items": [_item(item) | {"estimated": report.is_estimate} for item in report.items],
        "stages": [{"stack": at[0], "stage": at[1], "spent": cents / 100} for at, cents in by_stage.most_common()],
        "days": [{"date": day.isoformat(), "spent": cents / 100} for day, cents in report.days.items()],
        "waste": [asdict(each) for each in report.waste],
        "notes": report.notes,
    }


def _item(item: Item) -> dict[str, Any]:
    keys = asdict(item)
    keys["spent"] = keys.pop("cents") / 100
    return keys
