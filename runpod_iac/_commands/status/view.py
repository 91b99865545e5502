"""The status of a stage, as text that fits the terminal, or as JSON."""

from __future__ import annotations

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._commands.status.status import Row, Status
from runpod_iac._commands.status.table import Urgency, problems_first, table_lines, urgency_of
from runpod_iac._commands.status.tasks import task_lines
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Transient, disturbance_of
from runpod_iac._structs import as_json, evolve
from runpod_iac._terminal import terminal
from runpod_iac._terminal.layout import Screen, height_of, note_lines, screen_of, wrapped
from runpod_iac._terminal.outcome import leftover_line
from runpod_iac._terminal.terminal import dollars, line, paint
from runpod_iac._workloads.lookup import as_pattern

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_MAX_STAGES = 10


class StatusView(Struct, frozen=True):
    """The command-line options that select what is shown of a status, and in which form."""

    patterns: Sequence[str] = ()
    as_json: bool = False
    in_full: bool = False
    watching: bool = False

    def resolved(self, status: Status, tasks: Iterable[Address]) -> StatusView:
        """Return the view with each pattern turned into an address or a glob. Raises if a pattern matches nothing."""
        known = [*(row.address for row in status.resources), *(Address(each.address) for each in status.leftovers)]
        known += tasks
        patterns = [as_pattern(typed, known) for typed in self.patterns]
        for pattern in patterns:
            if not any(address.matches([pattern]) for address in known):
                remedy = did_you_mean(pattern, known, "Write an address, such as endpoint.api, or a glob.")
                raise RpctlError(f"{pattern} matches nothing in the stack or the state.", remedy)
        return evolve(self, patterns=patterns)

    def show(self, status: Status, other_stages: Sequence[str]) -> None:
        """Print the status. If the stage is empty, `other_stages` names the stages that are not."""
        is_empty, status = is_stage_empty(status), self.selected(status)
        if self.as_json:
            terminal.out_json(status_json(status, other_stages), indent=None if self.watching else 2)
            return
        heading = [paint(f"{time.strftime('%H:%M:%S')}, until Ctrl-C", dim=True)] if self.watching else []
        ending = list(_empty_stage_lines(status, other_stages)) if is_empty else self._cost_lines(status)
        rows, remarks = problems_first(status.resources), list(_remarks(status, self.patterns))
        if self.in_full or not (screen := screen_of(sys.stdout)):
            body = [*table_lines(rows, None), "", *remarks] if rows else remarks
        else:
            # One line is left for the cursor.
            room = screen.lines - 1 - height_of([*heading, *ending], screen.columns)
            body = self._fitted(rows, remarks, screen._replace(lines=room))
        if self.watching:
            heading = [line(terminal.Styled(_CLEAR_SCREEN if terminal.has_colour(sys.stdout) else "\n"), *heading)]
        terminal.out(*heading, *body, *ending)

    def selected(self, status: Status) -> Status:
        if not self.patterns:
            return status
        return evolve(
            status,
            resources=[row for row in status.resources if row.address.matches(self.patterns)],
            leftovers=[each for each in status.leftovers if Address(each.address).matches(self.patterns)],
            tasks=[run for run in status.tasks if run.address.matches(self.patterns)],
        )

    def _cost_lines(self, status: Status) -> list[str]:
        what = "What is selected" if self.patterns else f"{status.stack}, stage {status.stage}"
        storage = f", and about {dollars(status.monthly_cost)} a month for storage" if status.monthly_cost else ""
        least = "at least " if any(row.hourly_cost is None for row in status.resources) else ""
        text = f"{what} costs {least}{dollars(status.hourly_cost)} an hour now{storage}."
        return [paint(part, bold=True) for part in wrapped(text, sys.stdout)]

    def _fitted(self, rows: list[Row], remarks: list[str], room: Screen) -> list[str]:
        """Fit the table to the screen.

        Rows with problems are left out only with --watch, where the user cannot scroll back to read them.
        """
        if self.watching:
            remarks = _shortened(remarks, room._replace(lines=max(room.lines // 3, room.lines - len(rows) - 2)))
        if not rows:
            return remarks
        free = room.lines - height_of(remarks, room.columns) - len(["header", "gap"])
        shown = len(rows)
        if shown > free:
            least = 1 if self.watching else max(1, sum(urgency_of(row) <= Urgency.DOUBTFUL for row in rows))
            shown = max(free, least)
            while shown > least and shown + height_of(self._rest(rows[shown:]), room.columns) > free:
                shown -= 1
        return [*table_lines(rows[:shown], room.columns), *self._rest(rows[shown:]), "", *remarks]

    def _rest(self, rows: Sequence[Row]) -> list[str]:
        if not rows:
            return []
        counts = Counter(f"{row.health.replace('-', ' ')}{' with drift' * row.drifted}" for row in rows)
        summary = f"and {len(rows)} more: {', '.join(f'{count} {health}' for health, count in counts.items())}."
        is_trouble = urgency_of(rows[0]) <= Urgency.DOUBTFUL
        return [line(paint(summary, "yellow" if is_trouble else None), paint(" --all shows everything.", dim=True))]


def is_stage_empty(status: Status) -> bool:
    return not status.leftovers and all(row.existing or not row.id for row in status.resources)


def status_json(status: Status, other_stages: Sequence[str]) -> dict[str, Any]:
    totals = {"hourly_cost": status.hourly_cost, "monthly_cost": status.monthly_cost}
    fields = as_json(evolve(status, no_state=None))
    del fields["not_understood"], fields["no_state"], fields["locked"]
    return {"format_version": 1, **fields, **totals, "other_stages": list(other_stages)}


def _remarks(status: Status, patterns: Sequence[str]) -> Iterator[str]:
    """Yield the notes and advice below the table. The advice covers only the resources that are shown."""
    yield from task_lines(status.tasks, status.leftovers)
    runs = {run.id for run in status.tasks}
    if leftovers := [each for each in status.leftovers if each.id not in runs]:
        yield paint("What unfinished runs have left:", bold=True)
        yield from map(leftover_line, leftovers)
        for address in sorted({Address(each.address) for each in leftovers}):
            if isinstance(kind_of(address), Transient):
                yield f"  To remove a task's pods, run: {advice.command('destroy', '--target', address)}"
        yield ""
    yield from note_lines(status.notes, sys.stdout)
    yield from _old_secrets(status.resources, status.locked, patterns)
    if any(row.drifted for row in status.resources):
        yield f"Something was changed outside rpctl. To see what, run: {advice.command('plan')}"
    # A field that Runpod does not return, such as a secret's value, cannot be pulled.
    pullable = [
        row.address for row in status.resources if any(kind_of(row.address).field(path).readable for path in row.drift)
    ]
    if pullable:
        yield f"To keep it, run: {advice.command('pull', *(pullable if patterns else ()))}"


def _old_secrets(rows: Sequence[Row], locked: Sequence[Address], patterns: Sequence[str]) -> Iterator[str]:
    holders: dict[str, list[Address]] = defaultdict(list)
    for row in rows:
        for name in row.stale_secrets:
            holders[name].append(row.address)
    for name, addresses in sorted(holders.items()):
        text = f"An old value of the secret {name} is still held by {', '.join(addresses)}."
        yield from (paint(part, "yellow") for part in wrapped(text, sys.stdout))
    stale = [row for row in rows if row.stale_secrets]
    if others := [row.address for row in stale if row.existing or not disturbance_of(kind_of(row.address))]:
        yield from wrapped(f"rpctl cannot restart {', '.join(others)}.", sys.stdout)
    if locked := [row.address for row in stale if row.address in locked and row.address not in others]:
        yield from wrapped(f"Runpod will not restart what is locked, so unlock {', '.join(locked)} first.", sys.stdout)
    if restartable := [row.address for row in stale if row.address not in (*others, *locked)]:
        # Advise the user's own patterns. Given an exact address, `restart` would wipe a pod's disk without asking.
        named = [each for each in patterns if any(address.matches([each]) for address in restartable)]
        yield f"To restart what holds an old secret, run: {advice.command('restart', '--stale', *named)}"


def _shortened(lines: list[str], room: Screen) -> list[str]:
    if height_of(lines, room.columns) <= room.lines:
        return lines
    kept, used = 0, 1
    while kept < len(lines) and (used := used + height_of([lines[kept]], room.columns)) <= room.lines:
        kept += 1
    return [*lines[:kept], paint(f"and {len(lines) - kept} more lines, which --all shows.", "yellow")]


def _empty_stage_lines(status: Status, other_stages: Sequence[str]) -> Iterator[str]:
    title = f"{status.stack}, stage {status.stage}"
    yield from wrapped(f"Nothing is deployed in {title}. To deploy, run: {advice.command('apply')}", sys.stdout)
    if status.no_state and status.no_state.may_be_hidden:
        yield from wrapped(f"{status.no_state.message} {status.no_state.remedy}", sys.stdout)
    if other_stages:
        more = f" and {len(other_stages) - _MAX_STAGES} more" if len(other_stages) > _MAX_STAGES else ""
        yield paint(f"These stages have something: {', '.join(other_stages[:_MAX_STAGES])}{more}.", bold=True)
        yield f"To see one, run: {advice.command('status', '--stage', other_stages[0])}"
