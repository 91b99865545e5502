"""Formats the lines of container logs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import SYSTEM, plain_lines
from runpod_iac._terminal import terminal
from runpod_iac._terminal.results import Results
from runpod_iac._terminal.terminal import line, paint
from runpod_iac._workloads.logs import Logged


def _rows(entry: LogLine) -> list[str]:
    rows = plain_lines(entry.text)
    return [paint(f"[system] {row}", dim=True) for row in rows] if entry.source == SYSTEM else rows


def log_lines(logged: Iterable[Logged], *, with_address: bool = False) -> Iterator[str]:
    for origin, entry in logged:
        label = " ".join(filter(None, [origin.workload.address if with_address else "", origin.container]))
        for row in _rows(entry):
            yield line(paint(f"{label} | ", "cyan"), row) if label else row


def show_task_line(results: Results | None, entry: LogLine) -> None:
    """Only what the command printed goes to stdout. Without `results`, that goes to stderr too."""
    if results and entry.source != SYSTEM:
        results.lines(*_rows(entry))
    else:
        terminal.err(*map(terminal.redactor().in_data, _rows(entry)) if entry.source != SYSTEM else _rows(entry))
