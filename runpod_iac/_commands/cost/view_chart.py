"""A bar for each day, or for several days where there are more than fit."""

from __future__ import annotations

import locale
import os
from collections.abc import Mapping
from datetime import date
from typing import TextIO

from runpod_iac._commands.cost.view_rows import money
from runpod_iac._terminal.terminal import line, paint

_HEIGHT = 6
_MAX_BAR_WIDTH = 4
_BLOCKS, _PLAIN = " ▁▂▃▄▅▆▇█", " ..::::##"
"""The characters for a bar that fills none to eight eighths of a line."""
_DATE_WIDTH = len("Dec 25")


def has_blocks(stream: TextIO) -> bool:
    """Python writes UTF-8 in the C locale too, so the stream's encoding alone does not say what the terminal shows."""
    encodings = [stream.encoding or "utf-8", *([locale.getencoding()] if os.name == "posix" else [])]
    is_basic = os.environ.get("TERM") in ("dumb", "linux")
    return not is_basic and all(name.lower().replace("-", "") == "utf8" for name in encodings)


def chart(days: Mapping[date, int], width: int, *, blocks: bool) -> list[str]:
    """Draw the cents of each day. There is no chart if nothing was spent, or if there is only one day."""
    dates, amounts = list(days), [max(cents, 0) for cents in days.values()]
    if len(amounts) < 2 or not any(amounts):
        return []
    room = max(width - len(money(max(amounts))) - len(" |"), _DATE_WIDTH)
    each = -(-len(amounts) // room)
    # Bars show averages, so that a last bar with fewer days is comparable.
    parts = [amounts[at : at + each] for at in range(0, len(amounts), each)]
    bars = [sum(part) / len(part) for part in parts]
    top, slot = max(bars), min(room // len(bars), _MAX_BAR_WIDTH)
    # A day that cost anything is never blank.
    eighths = [max(round(bar / top * _HEIGHT * 8), bar > 0) for bar in bars]
    marks, (side, corner, base) = (_BLOCKS, "│└─") if blocks else (_PLAIN, "|+-")
    labels = {_HEIGHT: money(round(top)), _HEIGHT // 2: money(round(top / 2))}
    margin = len(labels[_HEIGHT])
    lines: list[str] = [paint("By day" if each == 1 else f"By day, averaged over {each} days", bold=True)]
    for level in range(_HEIGHT, 0, -1):
        cells = (marks[min(max(height - (level - 1) * 8, 0), 8)] * max(slot - 1, 1) for height in eighths)
        drawn = "".join(cell.ljust(slot) for cell in cells).rstrip()
        lines.append(line(f"{labels.get(level, ''):>{margin}} {side}", paint(drawn, "cyan")))
    lines.append(f"{'$0':>{margin}} {corner}{base * slot * len(bars)}")
    return [*lines, " " * (margin + 2) + _axis(dates[::each], slot, room)]


def _axis(dates: list[date], slot: int, room: int) -> str:
    """Each date starts under its bar. They are a week apart where bars are narrow."""
    least = -(-(_DATE_WIDTH + 2) // slot)
    step = max(least, 7) if len(dates) > 14 else least
    text = ""
    for at in range(0, len(dates), step):
        if at * slot + _DATE_WIDTH <= room:
            text = text.ljust(at * slot) + f"{dates[at]:%b} {dates[at].day}"
    return text
