"""The status of a stage, as a table or as JSON."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Any

from attrs import asdict

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._cli import terminal
from runpod_iac._cli.terminal import dollars, line, paint
from runpod_iac._cli.views.outcome import leftover_line
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Transient, product_of
from runpod_iac._operate.status import Row, Status

_HEADER = ("RESOURCE", "ID", "HEALTH", "WORKERS", "ROLLOUT", "$/HOUR", "DRIFT", "URL")
_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_MOST_PATHS = 3


def show_status(status: Status, *, as_json: bool, watching: bool = False) -> None:
    if as_json:
        terminal.out_json(status_json(status), indent=None if watching else 2)
        return
    heading: list[str] = []
    if watching:
        clear = _CLEAR_SCREEN if terminal.has_colour(sys.stdout) else "\n"
        heading = [line(terminal.Styled(clear), paint(f"{time.strftime('%H:%M:%S')}, until Ctrl-C", dim=True))]
    terminal.out(*heading, *_lines(status))


def status_json(status: Status) -> dict[str, Any]:
    totals = {"hourly_cost": status.hourly_cost, "monthly_cost": status.monthly_cost}
    return {"format_version": 1, **asdict(status), **totals}


def _lines(status: Status) -> Iterator[str]:
    if status.resources:
        yield from (*terminal.table(_HEADER, map(_cells, status.resources)), "")
    if status.leftovers:
        yield from (
            paint("Tasks, and what unfinished runs have left:", bold=True),
            *map(leftover_line, status.leftovers),
        )
        for address in sorted(
            {each.address for each in status.leftovers if isinstance(kind_of(Address(each.address)), Transient)}
        ):
            yield f"  To remove a task's pods, run: {advice.command('destroy', '--target', address)}"
        yield ""
    yield from (line(paint("Note: ", "cyan"), note) for note in status.notes)
    if any(row.drifted for row in status.resources):
        yield f"Something was changed outside rpctl. To see what, run: {advice.command('plan')}"
    title = f"{status.stack}, stage {status.stage}"
    if not status.leftovers and all(row.existing or not row.id for row in status.resources):
        yield f"Nothing is deployed in {title}. To deploy, run: {advice.command('apply')}"
        return
    storage = f", and about {dollars(status.monthly_cost)} a month for storage" if status.monthly_cost else ""
    least = "at least " if any(row.hourly_cost is None for row in status.resources) else ""
    yield paint(f"{title} costs {least}{dollars(status.hourly_cost)} an hour now{storage}.", bold=True)


def _cells(row: Row) -> list[str | None]:
    is_priced = row.id and row.health != "missing" and product_of(kind_of(row.address))
    cost = "?" if row.hourly_cost is None else f"{row.hourly_cost:.2f}" if is_priced else None
    rollout = "{on_latest}/{total}".format(**row.rollout) if row.rollout and row.rollout["total"] else None
    return [row.address, row.id, _health(row), _workers(row), rollout, cost, _drift(row), row.url]


def _health(row: Row) -> str:
    # The next column already tells what an endpoint's workers are doing.
    return (f"{row.health} ({row.detail})" if row.detail and not row.workers else row.health).replace("-", " ")


def _workers(row: Row) -> str | None:
    if not row.workers:
        return None
    counts = [f"{count} {state}" for state, count in (row.worker_states or {}).items()]
    return f"{', '.join(counts) or ('0' if row.rollout else '?')} ({row.workers['min']}-{row.workers['max']})"


def _drift(row: Row) -> str | None:
    if row.existing or not row.id:
        return "(existing)" if row.existing else None
    more = f" and {len(row.drift) - _MOST_PATHS} more" if len(row.drift) > _MOST_PATHS else ""
    return ", ".join(row.drift[:_MOST_PATHS]) + more or ("deleted" if row.drifted else "no")
