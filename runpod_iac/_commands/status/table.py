"""The table that `status` prints. Problems come first, and the table is no wider than the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

from runpod_iac._commands.status.status import Row
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import product_of
from runpod_iac._terminal.layout import padded, width_of
from runpod_iac._terminal.terminal import line, masked, paint, printable

_HEADER = ("RESOURCE", "ID", "HEALTH", "WORKERS", "ROLLOUT", "JOBS", "$/HOUR", "DRIFT", "URL")
_DROPPED_FIRST = ("URL", "ID", "ROLLOUT")
_SHORTENED_FIRST = {"DRIFT": 12, "WORKERS": 16}
"""The columns to shorten if dropping others is not enough, each with its minimum width."""
_DROPPED_LAST = ("WORKERS", "JOBS", "$/HOUR")
_MIN_ADDRESS_WIDTH = 12
_MAX_PATHS = 3
_GAP = "  "
_ELLIPSIS = "..."


class Urgency(IntEnum):
    """How urgently a resource needs attention. The most urgent value sorts first."""

    BROKEN = 0
    DOUBTFUL = 1
    PENDING = 2
    NONE = 3


_URGENCIES = {
    **dict.fromkeys(("missing", "error", "unhealthy"), Urgency.BROKEN),
    **dict.fromkeys(("degraded", "throttled", "unknown"), Urgency.DOUBTFUL),
    **dict.fromkeys(("starting", "stopped", "paused", "not-deployed"), Urgency.PENDING),
}
_COLOURS = {Urgency.BROKEN: "red", Urgency.DOUBTFUL: "yellow"}


def urgency_of(row: Row) -> Urgency:
    urgency = Urgency.BROKEN if row.detail in ("restarting", "no-gpu") and not row.workers else Urgency.NONE
    is_outdated = row.drifted or row.stale_secrets
    return min(urgency, _URGENCIES.get(row.health, Urgency.NONE), Urgency.DOUBTFUL if is_outdated else Urgency.NONE)


def problems_first(rows: Iterable[Row]) -> list[Row]:
    """Sort by urgency, and then put the rows that cost money first, because the end of the table may be cut off."""
    return sorted(rows, key=lambda row: (urgency_of(row), row.hourly_cost == 0))


def table_lines(rows: Sequence[Row], width: int | None) -> list[str]:
    """Format the table. If `width` is None, every column is shown in full."""
    cells = [_HEADER, *([masked(printable(cell or "-")) for cell in _cells(row)] for row in rows)]
    columns = dict(zip(_HEADER, zip(*cells, strict=True), strict=True))
    widths = {name: max(map(width_of, column)) for name, column in columns.items()}
    if width:
        _narrow(widths, width, [name for name, column in columns.items() if set(column[1:]) <= {"-", "none"}])
    header, *body = (
        _GAP.join(
            padded(_cut(columns[name][number], size, keeps_end=name == "RESOURCE"), size)
            for name, size in widths.items()
        ).rstrip()
        for number in range(len(cells))
    )
    colours = (_COLOURS.get(urgency_of(row)) for row in rows)
    coloured = (paint(text, colour) if colour else line(text) for text, colour in zip(body, colours, strict=True))
    return [paint(header, bold=True), *coloured]


def _narrow(widths: dict[str, int], width: int, empty: Sequence[str]) -> None:
    def excess() -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - width

    def drop(names: Iterable[str]) -> None:
        for name in names:
            if excess() > 0:
                widths.pop(name, None)

    def shorten(name: str, least: int) -> None:
        if excess() > 0 and widths.get(name, 0) > least:
            widths[name] = max(least, widths[name] - excess())

    drop([*empty, *_DROPPED_FIRST])
    for name, least in _SHORTENED_FIRST.items():
        shorten(name, least)
    drop(_DROPPED_LAST)
    shorten("RESOURCE", _MIN_ADDRESS_WIDTH)


def _cut(text: str, width: int, *, keeps_end: bool) -> str:
    """Shorten text to a width. `keeps_end` cuts out the middle, since addresses often differ only at the end."""
    if width_of(text) <= width:
        return text
    from rich.cells import set_cell_size

    room = width - len(_ELLIPSIS)
    end = set_cell_size(text[::-1], room // 2)[::-1] if keeps_end else ""
    return set_cell_size(text, room - width_of(end)) + _ELLIPSIS + end


def _cells(row: Row) -> list[str | None]:
    is_priced = row.id and row.health != "missing" and product_of(kind_of(row.address))
    cost = "?" if row.hourly_cost is None else f"{row.hourly_cost:.2f}" if is_priced else None
    rollout = "{on_latest}/{total}".format(**row.rollout) if row.rollout and row.rollout["total"] else None
    return [row.address, row.id, _health(row), _workers(row), rollout, _jobs(row), cost, _drift(row), row.url]


def _health(row: Row) -> str:
    # The next column already tells what an endpoint's workers are doing.
    return (f"{row.health} ({row.detail})" if row.detail and not row.workers else row.health).replace("-", " ")


def _workers(row: Row) -> str | None:
    if not row.workers:
        return None
    counts = [f"{count} {state}" for state, count in (row.worker_states or {}).items()]
    return f"{', '.join(counts) or ('0' if row.rollout else '?')} ({row.workers['min']}-{row.workers['max']})"


def _jobs(row: Row) -> str | None:
    if not row.jobs:
        return None
    counts = {word: row.jobs[word] for word in ("done", "failed", "waiting")}
    return ", ".join(f"{count or '?'} {word}" for word, count in counts.items() if count != 0) or "none"


def _drift(row: Row) -> str | None:
    if row.existing or not row.id:
        return "(existing)" if row.existing else None
    more = f" and {len(row.drift) - _MAX_PATHS} more" if len(row.drift) > _MAX_PATHS else ""
    return ", ".join(row.drift[:_MAX_PATHS]) + more or ("deleted" if row.drifted else "no")
