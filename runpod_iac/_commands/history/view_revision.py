"""What a revision changed, or how two differ. Changes look as they do in a plan."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from runpod_iac._commands.history.comparison import Comparison
from runpod_iac._commands.history.view_list import revision_json
from runpod_iac._plan.as_json import field_json
from runpod_iac._plan.changes import Action, Change
from runpod_iac._plan.operations import Cause
from runpod_iac._state.document import Revision
from runpod_iac._terminal.layout import screen_of, width_for
from runpod_iac._terminal.plan.blocks import group_lines
from runpod_iac._terminal.plan.groups import Item, grouped
from runpod_iac._terminal.plan.rows import Key, Part, Row, field_row, value_text
from runpod_iac._terminal.terminal import line, paint


def one_json(found: Comparison) -> dict[str, Any]:
    return revision_json(found.after) | {"previous": found.before and found.before.number} | _differences(found)


def diff_json(found: Comparison) -> dict[str, Any]:
    return {"from": found.before and found.before.number, "to": found.after.number} | _differences(found)


def _differences(found: Comparison) -> dict[str, Any]:
    return {
        "changed_vars": [{"name": each.path, "before": each.before, "after": each.after} for each in found.vars],
        "changes": [
            {
                "address": str(change.address),
                "action": change.action.value,
                "id": change.id,
                "reasons": list(change.reasons),
                "fields": [field_json(field) for field in change.fields],
            }
            for change in found.changes
        ],
    }


def one_lines(found: Comparison) -> Iterator[str]:
    revision = found.after
    yield from (paint(f"Revision {revision.number}: {revision.summary}", bold=True), _origin(revision), "")
    yield from _difference_lines(found)
    if not found.before and revision.number > 1:
        more = f" It changed {revision.more} more." if revision.more else ""
        yield f"Revision {revision.number - 1} is no longer kept, so the values cannot be compared.{more}"


def diff_lines(found: Comparison) -> Iterator[str]:
    for word, revision in (("From", found.before), ("To", found.after)):
        if revision:
            yield line(paint(f"{word} revision {revision.number}. ", bold=True), _origin(revision))
    yield ""
    yield from _difference_lines(found)
    if not found.changes:
        yield "They deployed the same."


def _origin(revision: Revision) -> str:
    commit = f", from the commit {revision.commit[:8]}" if revision.commit else ""
    edits = " with uncommitted edits" if revision.dirty else ""
    return f"By {revision.author or revision.who} at {revision.time}{commit}{edits}."


def _difference_lines(found: Comparison) -> Iterator[str]:
    for each in found.vars:
        before = "" if each.before is None else f"{value_text(each.before)} -> "
        yield f"var.{each.path}: {before}{value_text(each.after)}"
    yield from [""] if found.vars else []
    width, is_screen = width_for(sys.stdout), screen_of(sys.stdout) is not None
    for group in grouped([_item(change) for change in found.changes]):
        yield from (*group_lines(group, width, breaks_values=is_screen), "")


def _item(change: Change) -> Item:
    rows = {Key(Part.REASON, number=number): Row(reason) for number, reason in enumerate(change.reasons)}
    for field in change.fields:
        row = field_row(field, is_new=change.action == Action.CREATE)
        if field.cause == Cause.DRIFT and field.before_hidden:
            row = row._replace(value=line("put back to ", field_row(field, is_new=True).value), halves=None)
        # Nearly every difference is an edit, so only drift is worth a remark.
        rows[Key(Part.FIELD, field.path)] = row._replace(remark="") if field.cause == Cause.EDIT else row
    return Item(change.address, change.id, change.action, (), rows)
