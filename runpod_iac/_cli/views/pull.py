"""A pull, for a person at a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from runpod_iac._cli.terminal import paint
from runpod_iac._cli.views.layout import note_lines
from runpod_iac._engine.pulling.puller import Pull

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def proposal_lines(pull: Pull) -> Iterator[str]:
    if pull.pulled:
        yield paint("Changed outside rpctl:", bold=True)
        yield from (f"  {address}: {', '.join(paths)}" for address, paths in pull.pulled.items())
        yield ""
    for lines in pull.diffs.values():
        yield from (paint(text, bold=True) for text in lines[:2])
        yield from (paint(text.expandtabs(4), _COLOURS.get(text[:1])) for text in lines[2:])
        yield ""
    if pull.notes:
        yield from (*note_lines(pull.notes, sys.stdout), "")
    if pull.left:
        yield paint("Cannot be pulled:", "yellow", bold=True)
        for address, path, reason in pull.left:
            yield f"  {address}{f' ({path})' if path else ''}: {reason.rstrip('.')}."
        yield ""


def summary(pull: Pull) -> str:
    if not pull.pulled:
        return "Nothing was pulled." if pull.left else paint("Nothing to pull.", "green")
    count = sum(map(len, pull.pulled.values()))
    changes = f"{count} change{'s' * (count > 1)}"
    rest = f", and left {len(pull.left)}" if pull.left else ""
    return paint(f"Pulled {changes} into {', '.join(pull.diffs)}{rest}. Nothing was changed on Runpod.", bold=True)
