"""Turns a change into rows of text, so that changes can be compared row by row and grouped."""

from __future__ import annotations

import json
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from runpod_iac._api.answers import Json
from runpod_iac._kinds.field_types.watch import show_share
from runpod_iac._plan.changes import Action, Change
from runpod_iac._plan.checks import PlannedChecks, PlannedWatch, Runs
from runpod_iac._plan.model import Costs, Plan
from runpod_iac._plan.operations import Cause, FieldChange, FileChanges
from runpod_iac._stack.model import UNKNOWN
from runpod_iac._terminal.terminal import dollars, line, paint
from runpod_iac._wording import show_duration

_CAUSES = {Cause.EDIT: "edit", Cause.DRIFT: "drift", Cause.BOTH: "edit and drift"}
_FILE_COLOURS = {"+": "green", "~": "yellow", "-": "red"}
_MAX_FILES = 20
_MAX_PINS = 6
_RUNS = {
    Runs.NOW: "",
    Runs.SKIPPED: " (skipped)",
    Runs.WHEN_RUNNING: " (waits until something runs)",
    Runs.NEXT_RELEASE: " (first runs at the next release)",
    Runs.NEVER: "",
}
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class Part(Enum):
    """The subject of a row. Rows are shown in this order."""

    REASON = auto()
    FIELD = auto()
    CHECK = auto()
    COST = auto()


class Key(NamedTuple):
    """Identifies a row. Two changes can have rows with the same key and different values."""

    part: Part
    label: str = ""
    number: int = 0
    """Distinguishes the rows that share a label."""


class Row(NamedTuple):
    value: str
    remark: str = ""
    details: tuple[str, ...] = ()
    """Further lines, such as the files of the code."""
    halves: tuple[str, str] | None = None
    """The old and the new value, for when `value` does not fit on one line."""


Rows = dict[Key, Row]
COST = Key(Part.COST, "cost")


def rows_of(plan: Plan, change: Change) -> Rows:
    rows = {Key(Part.REASON, number=number): Row(reason) for number, reason in enumerate(change.reasons)}
    is_new = change.action in (Action.CREATE, Action.RUN)
    rows |= {Key(Part.FIELD, field.path): field_row(field, is_new=is_new) for field in change.fields}
    if checks := plan.checks_of(change):
        rows |= check_rows(checks)
    if change.action == Action.RUN:
        hourly = plan.costs_of(change).after
        rows[COST] = Row(f"{dollars(hourly.hourly_max)}/hr while it runs" if hourly.priced else "its price is unknown")
    elif cost := cost_text(plan.costs_of(change)):
        rows[COST] = Row(cost)
    return rows


def check_rows(planned: PlannedChecks) -> Rows:
    rows: Rows = {}
    label = f"check {planned.edit}" if planned.edit else "check"
    if planned.checks and planned.is_shown:
        for number, check in enumerate(planned.checks):
            rows[Key(Part.CHECK, label, number)] = Row(_check_text(check), _RUNS[planned.runs])
    elif planned.edit:
        rows[Key(Part.CHECK, label)] = Row(paint("no check gates its releases any more", "yellow"))
    if watch := planned.watch:
        rows[Key(Part.CHECK, f"watch {watch.edit}" if watch.edit else "watch")] = _watch_row(watch)
    return rows


def _watch_row(watch: PlannedWatch) -> Row:
    if not watch.rule:
        return Row(paint("real jobs no longer judge its releases", "yellow"))
    time, share = show_duration(watch.rule["time"]), show_share(watch.rule["max_failed"])
    return Row(f"real jobs for {time}, of which at most {share} may fail", _RUNS[watch.runs])


def _check_text(check: Json) -> str:
    def shown(key: str) -> str:
        return "(not shown)" if check[key] is None else value_text(check[key])

    if "input" in check:
        text = f"the job {shown('input')} must succeed"
    else:
        port = f" on port {shown('port')}" if "port" in check else ""
        text = f"{shown('path')}{port} must answer 200"
    text += f" with {shown('contains')}" if "contains" in check else ""
    return text + (f" within {show_duration(check['timeout'])}" if check.get("timeout") else "")


def cost_text(costs: Costs) -> str:
    """Describe the change in cost, or return empty text if there is none."""
    before, after = costs
    least, most, storage = (_signed(now - then) for then, now in zip(before[:3], after[:3], strict=True))
    if least == most:
        parts = [f"{least}/hr"] if least else []
    else:
        parts = [f"{amount}/hr at {bound}" for amount, bound in ((least, "min"), (most, "max")) if amount]
    parts += [f"{storage}/month"] if storage else []
    return ", ".join(parts if before.priced and after.priced else [*parts, "a price is unknown"])


def _signed(amount: float) -> str:
    return ("-" if amount < 0 else "+") + dollars(abs(amount)) if round(amount, 2) else ""


def field_row(field: FieldChange, *, is_new: bool) -> Row:
    old, new = _differing_parts(field.before, field.after) if field.files else (field.before, field.after)
    after = "(secret)" if field.after_hidden else value_text(new)
    remarks = [] if is_new else [_CAUSES[field.cause]]
    remarks += ["forces replacement"] if field.replaces else []
    remarks += ["write-only"] if field.write_only else []
    is_edit = field.cause == Cause.EDIT
    remark = paint(f"  ({', '.join(remarks)})", None if is_edit else "yellow", dim=is_edit) if remarks else ""
    details = tuple(_file_lines(field.files)) if field.files else ()
    if is_new:
        return Row(after, remark, details)
    before = ("(secret)" if field.secret else "(hidden)") if field.before_hidden else value_text(old)
    halves = paint(before, "red"), paint(after, "green")
    return Row(line(halves[0], " -> ", halves[1]), remark, details, halves)


def _differing_parts(before: Any, after: Any) -> tuple[Any, Any]:
    """Return both tables without the entries that they share."""
    if not (isinstance(before, dict) and isinstance(after, dict)) or before == after:
        return before, after
    keys = [key for key in before | after if before.get(key) != after.get(key)]
    return {key: before.get(key) for key in keys}, {key: after.get(key) for key in keys}


def _file_lines(files: FileChanges) -> Iterator[str]:
    rows = [*((path, "+") for path in files.added), *((path, "~") for path in files.changed)]
    rows += [(path, "-") for path in files.removed]
    for path, mark in sorted(rows)[:_MAX_FILES]:
        yield paint(f"{mark} {path}", _FILE_COLOURS[mark])
    if len(rows) > _MAX_FILES:
        counts = f"{len(files.added)} added, {len(files.changed)} changed, {len(files.removed)} removed"
        yield paint(f"and {len(rows) - _MAX_FILES} more files ({counts}); --json lists them all", dim=True)
    for mark, pins in (("-", files.pins_removed), ("+", files.pins_added)):
        more = f" and {len(pins) - _MAX_PINS} more" if len(pins) > _MAX_PINS else ""
        if pins:
            yield paint(f"{mark} pins: {', '.join(pins[:_MAX_PINS])}{more}", _FILE_COLOURS[mark])
    for mark, packages in (("-", files.apt_removed), ("+", files.apt_added)):
        if packages:
            yield paint(f"{mark} apt: {', '.join(packages)}", _FILE_COLOURS[mark])
    if files.setup:
        from difflib import ndiff

        before, after = (script.split("\n") if script else [] for script in files.setup)
        for row in ndiff(before, after):
            if (mark := row[0]) in "-+":
                yield paint(f"{mark} setup: {row[2:]}", _FILE_COLOURS[mark])


def value_text(value: Any) -> str:
    if value is None or value == UNKNOWN.value:
        return value or "(none)"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {value_text(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "[" + ", ".join(map(value_text, value)) + "]"
    return _to_json(value)
