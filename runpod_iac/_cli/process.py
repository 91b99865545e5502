"""The start and the end of the real process: its streams, its signals and its exit."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from runpod_iac._cli import app, lost_signals
from runpod_iac._deploy import signals
from runpod_iac._terminal import streams, terminal

# These commands fail if their output is lost. For the others, the exit code reports only what happened on Runpod.
_ONLY_PRINT = ("plan", "schema", "output", "history", "catalog", "status", "logs", "doctor", "cost", "ls")


def run_as_process(arguments: Sequence[str]) -> NoReturn:
    streams.take_over(terminal.masked)
    # After the command has finished, a signal only stops the wait for its output to be read.
    signals.only_record()
    lost_signals.redeliver()
    try:
        code = app.run(arguments)
    except SystemExit as ending:
        # Typer raises SystemExit after it has answered a request for shell completion.
        code = ending.code if isinstance(ending.code, int) else 1
    only_prints = bool(arguments) and arguments[0] in _ONLY_PRINT
    streams.drain(patient=only_prints, was_signalled=signals.was_received)
    if reason := _why_output_was_lost():
        terminal.error(f"Couldn't write the output: {reason}", "Send it somewhere else.")
        streams.drain(patient=False, was_signalled=signals.was_received)
        code = 1 if only_prints else code
    if not (only_prints and signals.was_received()):
        streams.hand_over(was_signalled=signals.was_received())
    if signals.was_received():
        # An ordinary exit would wait for every worker thread to finish its request.
        os._exit(code)
    gc.freeze()
    sys.exit(code)


def _why_output_was_lost() -> str | None:
    """Return why output was lost, if it was. A reader that closed the pipe, as `head` does, is not a loss."""
    if dropped := streams.dropped():
        return f"its reader was too far behind, so {dropped:,} bytes were dropped"
    error = terminal.lost.error
    return None if error is None or isinstance(error, ConnectionError) else error.strerror
