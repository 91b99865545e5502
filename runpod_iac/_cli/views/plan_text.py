"""A plan, for a person at a terminal."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from runpod_iac._cli.terminal import dollars, line, paint
from runpod_iac._kinds.base import Effect
from runpod_iac._plan.changes import Action, Change
from runpod_iac._plan.model import Costs, Plan
from runpod_iac._plan.operations import Cause, FieldChange, FileChanges
from runpod_iac._stack.model import DEFAULT_STAGE, UNKNOWN

MARKS = {
    Action.CREATE: ("+", "green"),
    Action.UPDATE: ("~", "yellow"),
    Action.REPLACE: ("!", "magenta"),
    Action.DELETE: ("-", "red"),
    Action.ADOPT: ("<", "cyan"),
    Action.MOVE: (">", "cyan"),
    Action.RECORD: ("=", "blue"),
}
_EFFECTS = {
    Effect.ROLLS_WORKERS: "rolls workers",
    Effect.RESTARTS_POD: "restarts the pod",
    Effect.LOSES_DATA: "loses data",
    Effect.NEW_URL: "new URL",
    Effect.ONE_WAY: "one-way",
}
_CAUSES = {Cause.EDIT: "edit", Cause.DRIFT: "drift", Cause.BOTH: "edit and drift"}
_FILE_COLOURS = {"+": "green", "~": "yellow", "-": "red"}
_MOST_FILES = 20
_MOST_PINS = 6
COST_NOTE = "At catalog prices, on the dearest hardware allowed."


def title(plan: Plan) -> str:
    return plan.stack_name + ("" if plan.stage == DEFAULT_STAGE else f", stage {plan.stage}")


def plan_lines(plan: Plan) -> Iterator[str]:
    for change in plan.changes:
        yield from change_lines(change)
        yield ""
    if notes := [*plan.kept, *plan.notes]:
        yield from (line(paint("Note: ", "cyan"), note) for note in notes)
        yield ""
    if not plan.changes:
        yield paint(_nothing_to_do(plan), "yellow" if plan.has_strays else "green")
        return
    if rows := cost_rows(plan.costs):
        yield line("Cost. ", paint(COST_NOTE, dim=True))
        yield from (f"  {label:<31}{before:>9} -> {after:<9} {difference}" for label, before, after, difference in rows)
        yield ""
    if not plan.costs.after.priced:
        yield from ("Cost leaves out what the catalog gave no price for.", "")
    yield paint(f"Plan for {title(plan)}: {plan.summary()}.", bold=True)


def _nothing_to_do(plan: Plan) -> str:
    options = plan.options
    if plan.has_strays:
        verb = "destroy" if options.destroy else "apply"
        return f"Nothing to {verb}, but the state has lost track of what is named above."
    if options.is_partial:
        verdict = "Nothing to destroy" if options.destroy else "No changes"
        return f"{verdict} in what was selected. The rest was not compared."
    if not options.destroy:
        return f"No changes. {title(plan)} is up to date."
    if plan.has_state or options.adopt:
        return "Nothing to destroy."
    return "Nothing to destroy: this stage has no state. If the state is lost, --adopt finds the resources by name."


def cost_rows(costs: Costs) -> list[tuple[str, str, str, str]]:
    labels = ("per hour at workers.min", "per hour at workers.max", "storage per month (an estimate)")
    return [
        (label, dollars(before), dollars(after), ("-" if after < before else "+") + dollars(abs(after - before)))
        for label, before, after in zip(labels, costs.before, costs.after, strict=False)
    ]


def change_lines(change: Change) -> Iterator[str]:
    mark, colour = MARKS[change.action]
    effects = ", ".join(_EFFECTS[effect] for effect in change.effects)
    yield line(
        paint(f"{mark} {change.action} {change.address}", colour, bold=True),
        paint(f" ({change.id})", dim=True) if change.id else "",
        paint(f"  [{effects}]", "red" if Effect.LOSES_DATA in change.effects else "yellow") if effects else "",
    )
    yield from (f"    # {reason}" for reason in change.reasons)
    width = min(max((len(field.path) for field in change.fields), default=0), 28)
    for field in change.fields:
        yield _field_line(field, width, is_new=change.action == Action.CREATE)
        yield from _file_lines(field.files) if field.files else ()


def _file_lines(files: FileChanges) -> Iterator[str]:
    rows = [*((path, "+") for path in files.added), *((path, "~") for path in files.changed)]
    rows += [(path, "-") for path in files.removed]
    for path, mark in sorted(rows)[:_MOST_FILES]:
        yield line("      ", paint(f"{mark} {path}", _FILE_COLOURS[mark]))
    if len(rows) > _MOST_FILES:
        counts = f"{len(files.added)} added, {len(files.changed)} changed, {len(files.removed)} removed"
        yield paint(f"      and {len(rows) - _MOST_FILES} more files ({counts}); --json lists them all", dim=True)
    for mark, pins in (("-", files.pins_removed), ("+", files.pins_added)):
        more = f" and {len(pins) - _MOST_PINS} more" if len(pins) > _MOST_PINS else ""
        if pins:
            yield line("      ", paint(f"{mark} pins: {', '.join(pins[:_MOST_PINS])}{more}", _FILE_COLOURS[mark]))


def _field_line(field: FieldChange, width: int, *, is_new: bool) -> str:
    after = "(secret)" if field.after_hidden else _value(field.after)
    remarks = [] if is_new else [_CAUSES[field.cause]]
    remarks += ["forces replacement"] if field.replaces else []
    remarks += ["write-only"] if field.write_only else []
    remark = paint(
        f"  ({', '.join(remarks)})", None if field.cause == Cause.EDIT else "yellow", dim=field.cause == Cause.EDIT
    )
    if is_new:
        return line(f"    {field.path:<{width}} = {after}", remark if remarks else "")
    before = ("(secret)" if field.secret else "(hidden)") if field.before_hidden else _value(field.before)
    return line(f"    {field.path:<{width}}   ", paint(before, "red"), " -> ", paint(after, "green"), remark)


def _value(value: Any) -> str:
    if value is None or value == UNKNOWN.value:
        return value or "(none)"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
