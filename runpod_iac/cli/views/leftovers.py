"""What went wrong outside an apply, and what it has left."""

from __future__ import annotations

from collections.abc import Sequence

from runpod_iac.apply.events import Failure, Leftover
from runpod_iac.cli import terminal
from runpod_iac.cli.views.outcome import _leftover as leftover_line

__all__ = ["leftover_line", "show_trouble"]


def show_trouble(failures: Sequence[Failure], leftovers: Sequence[Leftover], way_on: str) -> None:
    for failure in failures:
        if failure.logs:
            terminal.err(f"Last log lines of {failure.address}:", *(f"  | {line}" for line in failure.logs))
        terminal.error(failure.message, failure.remedy)
    if leftovers:
        terminal.err(terminal.paint("Not everything is as it was:", bold=True), *map(leftover_line, leftovers), way_on)
