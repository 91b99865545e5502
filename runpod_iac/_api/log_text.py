"""Turning what a program drew on its terminal into plain lines."""

from __future__ import annotations

import re

from runpod_iac._redaction.matching import TERMINAL_CODE

_BACK_TO_THE_MARGIN = re.compile(r"\x1b\[(?:[01]?G|[0-9]*+[DEF])|\x08")


def plain_lines(text: str) -> list[str]:
    """Return at least one line. Each redraw of a progress bar is a line, unless it only erases.

    Other control characters stay, for the terminal module to spell out. Mask secrets after this step, because
    a colour code can stand in the middle of one.
    """
    text = TERMINAL_CODE.sub("", _BACK_TO_THE_MARGIN.sub("\r", text))
    lines = []
    for row in text.rstrip("\r\n").split("\n"):
        draws = row.split("\r")
        lines += draws if len(draws) == 1 else [draw for draw in draws if draw.strip()] or [""]
    return lines
