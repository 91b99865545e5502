"""A cost report, for an issue or a job summary.

Nothing that a user or Runpod wrote appears outside code, where it can neither format the page nor mention anyone.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from runpod_iac._commands.cost import view_rows
from runpod_iac._commands.cost.report import Report
from runpod_iac._commands.cost.view_chart import chart
from runpod_iac._terminal.plan.markdown import inert
from runpod_iac._terminal.terminal import masked, printable, uncoloured

_CHART_WIDTH = 80
_MAX_NAME_LENGTH = 100


def cost_markdown(report: Report) -> Iterator[str]:
    yield from ["### Runpod cost", "", f"**{_prose(view_rows.headline(report))}** {_prose(view_rows.outlook(report))}"]
    if bars := chart(report.days, _CHART_WIDTH, blocks=False):
        yield from _fenced("text", map(uncoloured, bars))
    if report.items:
        yield from ["", f"| {' | '.join(view_rows.header(report))} |", "|---|---|---|--:|--:|"]
        for row in view_rows.rows(report):
            label, spent = _cell(row.label), _prose(view_rows.money(row.cents))
            label, spent = (f"**{label}**", f"**{spent}**") if row.is_heading else (f"&emsp;{label}", spent)
            yield f"| {label} | {_cell(row.id)} | {row.status} | {spent} | {_prose(row.monthly)} |"
    for headline, findings, footnotes in view_rows.sections(report):
        yield from ["", f"**{_prose(headline)}**"]
        for waste in findings:
            yield from ["", f"{_prose(view_rows.waste_price(waste))}: {view_rows.waste_sentences(waste, _code)}"]
            if waste.command:
                yield from _fenced("sh", [masked(printable(waste.command))])
        if footnotes:
            yield from ["", inert(footnotes)]
    if report.notes:
        yield from ["", "Notes:", *_fenced("text", map(inert, report.notes))]


def _prose(text: str) -> str:
    """GitHub reads what is between two dollar signs as a formula."""
    return text.replace("$", "\\$")


def _code(text: str) -> str:
    text = inert(text)
    text = text if len(text) <= _MAX_NAME_LENGTH else text[:_MAX_NAME_LENGTH] + "..."
    # `inert` has separated adjacent backticks, so two are enough to enclose the text.
    return f"`` {text} ``" if "`" in text else f"`{text}`" if text else ""


def _cell(text: str) -> str:
    """A bar ends a table's cell even inside code, and a backslash before it would undo its escape."""
    return _code(text).replace("\\|", "\\\u200b|").replace("|", "\\|")


def _fenced(language: str, lines: Iterable[str]) -> list[str]:
    """A command must stay as it is, so the fence is made longer than any backticks in it."""
    lines = list(lines)
    fence = "`" * max([3, *(len(run) + 1 for text in lines for run in re.findall("`+", text))])
    return ["", fence + language, *lines, fence]
