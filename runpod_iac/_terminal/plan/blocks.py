"""Formats one change, or a group of similar changes. Every difference within a group is shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from runpod_iac._address import Address
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.changes import Action
from runpod_iac._plan.model import Plan
from runpod_iac._plan.operations import LeftAlone
from runpod_iac._terminal.layout import comma_separated_lines, padded, width_of
from runpod_iac._terminal.plan.groups import Group, Item, grouped
from runpod_iac._terminal.plan.rows import COST, Key, Part, Row, Rows, check_rows, field_row, rows_of
from runpod_iac._terminal.terminal import Styled, line, paint, uncoloured

_MARKS = {
    Action.CREATE: ("+", "green"),
    Action.UPDATE: ("~", "yellow"),
    Action.REPLACE: ("!", "magenta"),
    Action.DELETE: ("-", "red"),
    Action.ADOPT: ("<", "cyan"),
    Action.MOVE: (">", "cyan"),
    Action.RECORD: ("=", "blue"),
    Action.RUN: ("*", "cyan"),
    None: ("=", "blue"),
}
_EFFECTS = {
    Effect.ROLLS_WORKERS: "rolls workers",
    Effect.RESTARTS_POD: "restarts the pod",
    Effect.LOSES_DATA: "loses data",
    Effect.NEW_URL: "new URL",
    Effect.ONE_WAY: "one-way",
}
_MAX_ALIGNED_LABEL = 28
_MAX_TABLES = 2
_MIN_ROWS = 4
_INDENT = "    "
_GAP = "  "


def groups_of(plan: Plan) -> list[Group]:
    """Group the plan's changes, followed by the resources whose only change is to their checks."""
    items = [Item(each.address, each.id, each.action, each.effects, rows_of(plan, each)) for each in plan.changes]
    shown = {checks.address for change in plan.changes if (checks := plan.checks_of(change))}
    items += [Item(at, None, None, (), check_rows(each)) for at, each in plan.checks.items() if at not in shown]
    return grouped(items)


def group_lines(group: Group, width: int, *, breaks_values: bool = False) -> Iterator[str]:
    """With `breaks_values`, a new value that does not fit beside the old one goes below it."""
    first, is_one = group.items[0], len(group.items) == 1
    mark, colour = _MARKS[first.action]
    effects = ", ".join(_EFFECTS[effect] for effect in first.effects)
    yield line(
        paint(f"{mark} {first.action or 'check'} {first.address if is_one else _counted(group)}", colour, bold=True),
        paint(f" ({first.id})", dim=True) if first.id and is_one else "",
        paint(f"  [{effects}]", "red" if Effect.LOSES_DATA in first.effects else "yellow") if effects else "",
    )
    is_new = first.action in (Action.CREATE, Action.RUN)
    yield from _row_lines(group.common, width if breaks_values else None, is_new=is_new, is_for_each=not is_one)
    if not is_one:
        yield from _member_lines(group, width, is_new=is_new)


def left_alone_lines(left: LeftAlone) -> Iterator[str]:
    yield line(paint(f"? left alone {left.address}", "yellow", bold=True), paint(f" ({left.id})", dim=True))
    rows = {Key(Part.FIELD, field.path): field_row(field, is_new=False) for field in left.fields}
    yield from _row_lines(rows, None, is_new=False, is_for_each=False)
    yield line(f"{_INDENT}# {left.reason}")
    yield line(f"{_INDENT}# To repair it, run: {left.command}")


def _counted(group: Group) -> str:
    address = Address.parse(group.items[0].address)
    kind = address.kind.replace("_", " ") if address else "output"
    return f"{len(group.items)} {kind[:-1] + 'ies' if kind.endswith('ry') else kind + 's'}"


def _row_lines(rows: Rows, break_at: int | None, *, is_new: bool, is_for_each: bool) -> Iterator[str]:
    labels = (len(key.label) for key in rows if key.part == Part.FIELD)
    width = min(max(labels, default=0), _MAX_ALIGNED_LABEL)
    for key, row in rows.items():
        if key.part == Part.FIELD:
            start = f"{_INDENT}{key.label:<{width}} {'=' if is_new else ' '} "
            whole = line(start, row.value, row.remark)
            if break_at and row.halves and width_of(whole) > break_at:
                yield line(start, row.halves[0])
                yield line("-> ".rjust(width_of(start)), row.halves[1], row.remark)
            else:
                yield whole
        else:
            label = "cost of each" if key == COST and is_for_each else key.label
            yield line(f"{_INDENT}# {label}{': ' if label else ''}", row.value, row.remark)
        yield from (line(_INDENT, "  ", detail) for detail in row.details)


def _member_lines(group: Group, width: int, *, is_new: bool) -> Iterator[str]:
    """List the members of a group with the values that differ. A table is used if it fits and is shorter."""
    keys = sorted(group.differing, key=lambda key: key.part.value)
    by_rows: dict[tuple[Row | None, ...], list[Item]] = defaultdict(list)
    for item in group.items:
        by_rows[tuple(item.rows.get(key) for key in keys)].append(item)
    if len(by_rows) > len(group.items) / 2 and (table := _tables(group.items, keys, width)):
        yield from table
        return
    for rows, items in by_rows.items():
        yield from comma_separated_lines(map(_name, items), width, "  ", "  ")
        own = (_inline(key, row, is_new=is_new) for key, row in zip(keys, rows, strict=True) if row)
        yield from comma_separated_lines(own, width, _INDENT + "  ", _INDENT + "  ")


def _name(item: Item) -> str:
    """Return the address, with the id if the plan deletes, replaces or adopts the object."""
    has_id = item.id and item.action in (Action.DELETE, Action.REPLACE, Action.ADOPT)
    return line(paint(item.address, _MARKS[item.action][1]), paint(f" ({item.id})", dim=True) if has_id else "")


def _inline(key: Key, row: Row, *, is_new: bool) -> str:
    separator = (" = " if is_new else " ") if key.part == Part.FIELD else ": "
    return line(key.label + separator if key.label else "", row.value, row.remark)


def _tables(items: Sequence[Item], keys: Sequence[Key], width: int) -> list[str]:
    """Return one table, or two that divide the columns between them. The result is empty if neither fits."""
    names = _aligned(["", *map(_name, items)])
    tables = [[names]]
    for key in keys:
        cells = (line(row.value, row.remark) if (row := item.rows.get(key)) else "-" for item in items)
        column = _aligned([paint(key.label, dim=True), *cells])
        if _table_width([*tables[-1], column]) > width:
            tables.append([names])
        tables[-1].append(column)
        if len(tables) > _MAX_TABLES or _table_width(tables[-1]) > width:
            return []
    return [text for table in tables for text in _table_lines(table, width)]


def _aligned(cells: list[str]) -> list[str]:
    width = max(map(width_of, cells))
    return [line(_GAP, padded(cell, width)) for cell in cells]


def _table_width(columns: Sequence[list[str]]) -> int:
    return sum(width_of(column[0]) for column in columns)


def _table_lines(columns: Sequence[list[str]], width: int) -> Iterator[str]:
    """Format a table. A long and narrow one is split into parts that stand side by side."""
    header, *rows = (line(*cells) for cells in zip(*columns, strict=True))
    beside = max(1, min(width // (_table_width(columns) + len(_GAP)), len(rows) // _MIN_ROWS))
    height = -(-len(rows) // beside)
    for parts in [[header] * len(rows[::height]), *(rows[start::height] for start in range(height))]:
        if uncoloured(text := _GAP.join(parts).rstrip()).strip():
            yield Styled(text)
