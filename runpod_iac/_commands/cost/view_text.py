"""A cost report, for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from runpod_iac._commands.cost import view_rows
from runpod_iac._commands.cost.report import Report
from runpod_iac._commands.cost.view_chart import chart, has_blocks
from runpod_iac._terminal.layout import note_lines, padded, screen_of, width_for, width_of, wrapped
from runpod_iac._terminal.terminal import line, masked, paint, printable

_GAP = "  "
_MIN_LABEL_WIDTH = 24


def cost_lines(report: Report) -> Iterator[str]:
    out = sys.stdout
    yield from (paint(text, bold=True) for text in wrapped(view_rows.headline(report), out))
    yield from wrapped(view_rows.outlook(report), out)
    if bars := chart(report.days, width_for(out), blocks=has_blocks(out)):
        yield from ["", *bars]
    if report.items:
        screen = screen_of(out)
        yield from ["", *_table(report, screen.columns if screen else sys.maxsize)]
    for headline, findings, footnotes in view_rows.sections(report):
        yield from ["", paint(headline, "yellow" if findings else "green", bold=True)]
        for waste in findings:
            price = paint(f"{view_rows.waste_price(waste)}: ", bold=True)
            yield from ["", *wrapped(view_rows.waste_sentences(waste), out, price)]
            if waste.command:
                yield line("  ", paint(waste.command, "cyan"))
        if footnotes:
            yield from ["", *wrapped(footnotes, out)]
    if report.notes:
        yield from ["", *note_lines(report.notes, out)]


def _table(report: Report, width: int) -> Iterator[str]:
    """On a narrow terminal long names are shortened, and then the ids are left out."""
    rows = list(view_rows.rows(report))
    texts = [[title.upper() for title in view_rows.header(report)]]
    for row in rows:
        label = row.label if row.is_heading else f"  {row.label}"
        texts.append(
            [masked(printable(text)) for text in (label, row.id, row.status, view_rows.money(row.cents), row.monthly)]
        )
    widths = {at: max(width_of(each[at]) for each in texts) for at in range(5) if any(each[at] for each in texts[1:])}

    def room() -> int:
        return width - sum(size + len(_GAP) for at, size in widths.items() if at)

    for optional in (1, 4):
        if room() < min(widths[0], _MIN_LABEL_WIDTH):
            widths.pop(optional, None)
    widths[0] = min(widths[0], max(room(), len("RESOURCE")))
    for each, is_bold in zip(texts, [True, *(row.is_heading for row in rows)], strict=True):
        cells = (
            padded(_shortened(each[at], size), size) if at < 3 else each[at].rjust(size) for at, size in widths.items()
        )
        text = _GAP.join(cells).rstrip()
        yield paint(text, bold=True) if is_bold else text


def _shortened(text: str, width: int) -> str:
    """Cut out the middle of the text, because addresses differ at their ends."""
    kept = width - len("...")
    shown = text
    while width_of(shown) > width:
        shown = f"{text[: kept - kept // 2]}...{text[len(text) - kept // 2 :]}"
        kept -= 1
    return shown
