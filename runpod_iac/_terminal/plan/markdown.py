"""A plan, for a pull request comment or a job summary.

Nothing that a user or Runpod wrote appears outside code, where it can neither format the page nor mention anyone.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.changes import Action
from runpod_iac._plan.model import Plan
from runpod_iac._terminal.plan.blocks import group_lines, groups_of, left_alone_lines
from runpod_iac._terminal.plan.groups import Group
from runpod_iac._terminal.plan.text import COST_NOTE, PULL_OFFER, check_summary, cost_rows, offers_pull, title
from runpod_iac._terminal.terminal import Styled, masked, printable, uncoloured

# GitHub takes 65,536 characters. Counting bytes keeps under that however it counts, with room for a marker.
_CHANGES_BYTES = 52_000
_LEFT_ALONE_BYTES = 8_000
_NOTES_BYTES = 8_000
_MAX_LINE_LENGTH = 400
_MAX_LINES = 60
_MAX_IN_A_BLOCK = 100
_WIDTH = 100


def plan_markdown(plan: Plan) -> list[Styled]:
    lines = [f"### rpctl plan for `{printable(title(plan))}`", "", f"**{plan.summary().capitalize()}.**"]
    if losing := sum(Effect.LOSES_DATA in change.effects for change in plan.changes):
        lines += ["", f"**Data is lost in {losing} of these.**"]
    if drifted := sum(change.drifted for change in plan.changes):
        lines += ["", f"Changed outside rpctl: {drifted}."]
    if left_alone := plan.left_alone:
        lines += ["", f"**Changed outside rpctl and left alone: {len(left_alone)}.**"]
    if offers_pull(plan):
        lines += ["", PULL_OFFER, "", "```sh", inert(advice.command("pull")), "```"]
    if plan.changes:
        lines += ["", "| Cost | Before | After | Difference |", "|---|--:|--:|--:|"]
        lines += ["| " + " | ".join(row).replace("$", "\\$") + " |" for row in cost_rows(plan.costs)]
        lines += ["", COST_NOTE + ("" if plan.costs.after.priced else " Some prices are unknown and left out.")]
    if checks := check_summary(plan):
        lines += ["", checks]
    if groups := groups_of(plan):
        # Destructive changes come first, so that they are still shown if the list is cut.
        groups.sort(key=lambda group: not _is_destructive(group))
        total = sum(len(group.items) for group in groups)
        lines += _folded(
            "Changes", "diff", _blocks(groups), total, _CHANGES_BYTES - _LEFT_ALONE_BYTES * bool(left_alone)
        )
    if left_alone:
        blocks = (_Block(1, list(left_alone_lines(left))) for left in left_alone)
        lines += _folded("Left alone", "text", blocks, len(left_alone), _LEFT_ALONE_BYTES)
    if notes := [*plan.kept, *plan.notes]:
        lines += _folded("Notes", "text", (_Block(1, [note]) for note in notes), len(notes), _NOTES_BYTES)
    return [Styled(line) for line in lines]


def _is_destructive(group: Group) -> bool:
    first = group.items[0]
    return first.action in (Action.DELETE, Action.REPLACE) or Effect.LOSES_DATA in first.effects


class _Block(NamedTuple):
    """Lines that are shown together or not at all, and the number of changes or notes that they describe."""

    entries: int
    lines: list[str]


def _blocks(groups: Iterable[Group]) -> Iterator[_Block]:
    """Split large groups into blocks, so that a group that does not fit can be shown in part."""
    for group in groups:
        for start in range(0, len(group.items), _MAX_IN_A_BLOCK):
            part = Group.of(group.items[start : start + _MAX_IN_A_BLOCK])
            lines = list(group_lines(part, _WIDTH))
            if len(part.items) == 1 and len(lines) > _MAX_LINES:
                lines[_MAX_LINES:] = [f"    ... and {len(lines) - _MAX_LINES} more fields"]
            yield _Block(len(part.items), lines)


def _folded(heading: str, language: str, blocks: Iterable[_Block], total: int, budget: int) -> list[str]:
    body: list[str] = []
    shown = 0
    for block in blocks:
        lines = [inert(line) for line in block.lines]
        if (budget := budget - sum(len(line.encode()) + 1 for line in lines)) < 0:
            break
        body += lines
        shown += block.entries
    rest = (
        [f"{total - shown} more do not fit here; the plan in a terminal shows them all.", ""] if shown < total else []
    )
    return [
        "",
        f"<details><summary>{heading} ({total})</summary>",
        "",
        f"```{language}",
        *body,
        "```",
        "",
        *rest,
        "</details>",
    ]


def inert(text: str) -> str:
    text = masked(uncoloured(printable(text)))
    text = text if len(text) <= _MAX_LINE_LENGTH else text[:_MAX_LINE_LENGTH] + "..."
    # Zero-width spaces keep a fence, a tag or a mention harmless even for a tool that cuts the comment short.
    return re.sub(r"`(?=`)|<(?=[/!A-Za-z])|(?<!\w)@(?=\w)", lambda match: match[0] + "\u200b", text)
