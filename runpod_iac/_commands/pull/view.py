"""Shows a pull in the terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from runpod_iac import _advice as advice
from runpod_iac._commands.pull.puller import Pull
from runpod_iac._terminal.layout import note_lines, wrapped
from runpod_iac._terminal.terminal import paint
from runpod_iac._wording import counted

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
    if pull.skipped:
        yield paint("Cannot be pulled:", "yellow", bold=True)
        for address, path, reason, remedy in pull.skipped:
            text = f"{address}{f' ({path})' if path else ''}: {reason.rstrip('.')}. {remedy}"
            yield from wrapped(text.rstrip(), sys.stdout, "- ")
        yield ""


def summary_lines(pull: Pull) -> Iterator[str]:
    if count := sum(map(len, pull.pulled.values())):
        changes = counted(count, "change")
        yield paint(f"Pulled {changes} into {', '.join(pull.diffs)}. Nothing was changed on Runpod.", bold=True)
        # Do not advise an apply while drift remains, because it would overwrite that drift.
        if not pull.leaves_drift:
            yield from wrapped(f"Commit it, and run {advice.quoted('apply')} to record it.", sys.stdout)
    elif not pull.skipped:
        yield paint("Nothing to pull.", "green")
    if skipped := len(pull.skipped):
        rest = f" Drift remains. {advice.quoted('plan')} shows what an apply would do about it." * pull.leaves_drift
        yield paint(f"{counted(skipped, 'change')} could not be pulled.{rest}", "yellow", bold=True)
