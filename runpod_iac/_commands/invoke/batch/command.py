"""`rpctl invoke --each`."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager

from runpod_iac._api.client import Api
from runpod_iac._commands.invoke.batch.input_lines import InputLines
from runpod_iac._commands.invoke.batch.model import Result, named
from runpod_iac._commands.invoke.batch.progress import BatchProgress
from runpod_iac._commands.invoke.batch.results_file import ResultsFile
from runpod_iac._commands.invoke.batch.running import Batch, Shelf
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError
from runpod_iac._terminal import streams, terminal
from runpod_iac._terminal.results import Results
from runpod_iac._workloads.lookup import Deployed

_TO_CONTINUE = "Run the same command again to continue."


def print_each(api: Api, endpoint: Deployed, path: str, printer: Results) -> None:
    """Print the result of each input, in order. Raises if any has failed."""
    with closing(InputLines(path)) as inputs, closing(Shelf()) as shelf:
        # A file is checked before anything is spent on it. A pipe may never end, so it is taken as it comes.
        total = sum(1 for _ in inputs) if inputs.can_be_reread else None
        source = iter(inputs) if inputs.can_be_reread else inputs.as_they_come()
        with (
            _showing(api, total) as (progress, stop),
            Batch(api, endpoint, source, shelf, progress.say) as batch,
        ):
            for result in batch.in_order(shelf):
                if result:
                    progress.make_way()
                    _print(printer, result, stop)
                progress.update(batch.outcomes.done, batch.outcomes.failed)
                if stop.is_set():
                    raise KeyboardInterrupt
                _require_reader()
    streams.catch_up()
    # A reader that has left after the last result, as `head` may, has cost nothing. A full disk has.
    if not isinstance(terminal.lost.error, ConnectionError):
        _require_reader()
    _report(batch.outcomes.done, batch.outcomes.failed, batch.outcomes.in_doubt)


def save_each(api: Api, endpoint: Deployed, name: str, path: str, out: str, printer: Results) -> None:
    """Save the result of each input that `out` lacks. `name` tells the endpoint from those of other stages."""
    with closing(InputLines(path)) as inputs, ResultsFile(out, inputs) as file:
        file.read_inputs()
        file.begin(name, endpoint.live.id, terminal.err)
        try:
            with _showing(api, file.total) as (progress, stop):
                file.prepare = _guarding_secrets(file, printer, progress.say)
                with Batch(api, endpoint, file.missing(), file, progress.say) as batch:
                    for _ in batch.ticks():
                        progress.update(file.done + batch.outcomes.done, file.failed + batch.outcomes.failed)
                        if stop.is_set():
                            raise KeyboardInterrupt
        except KeyboardInterrupt:
            terminal.err(f"The results so far are in {out}. {_TO_CONTINUE}")
            raise
        except RpctlError as error:
            raise RpctlError(error.message, f"{error.remedy}\n{_TO_CONTINUE}".strip()) from None
        file.finish()
        if not terminal.is_terminal(sys.stdout):
            for result in file:
                if terminal.lost:
                    break
                _print(printer, result, stop)
    remedy = f"To try them again, delete their lines from {out} and run the same command."
    _report(file.done, file.failed, file.in_doubt | batch.outcomes.in_doubt, f" The results are in {out}.", remedy)


@contextmanager
def _showing(api: Api, total: int | None) -> Iterator[tuple[BatchProgress, threading.Event]]:
    """Show progress, and turn a signal into an event, so that a second one from CI does not cut the cancels short."""
    stop = threading.Event()
    try:
        with closing(BatchProgress(total, api.clock.now)) as progress, stopping_on_signals(stop, progress.say):
            yield progress, stop
    except Abandoned:
        raise KeyboardInterrupt from None


def _guarding_secrets(file: ResultsFile, printer: Results, say: Callable[[str], None]) -> Callable[[Result], Result]:
    """The file is the only copy of its outputs, so a mask would destroy data. It is closed to other users instead."""
    is_private = False

    def prepare(result: Result) -> Result:
        nonlocal is_private
        if result.error is not None:
            return _with_masked_error(result)
        if not is_private and printer.would_mask(json.dumps(result.output, ensure_ascii=False)):
            is_private = True
            file.make_private()
            say(f"Note: The output of {named([result.number])} holds a secret, so only you may read {file.name}.")
        return result

    return prepare


def _with_masked_error(result: Result) -> Result:
    return result if result.error is None else result._replace(error=terminal.masked(terminal.redactor()(result.error)))


def _print(printer: Results, result: Result, stop: threading.Event) -> None:
    printer.record(_with_masked_error(result).as_json())
    streams.keep_pace(stop.is_set)


def _require_reader() -> None:
    if error := terminal.lost.error:
        raise RpctlError(f"The batch was stopped, because its results cannot be printed: {error.strerror}.")


def _report(done: int, failed: int, in_doubt: Collection[int], where: str = "", remedy: str = "") -> None:
    if in_doubt:
        terminal.err(f"In doubt, and so perhaps run more than once: {named(in_doubt)}.")
    if failed:
        raise RpctlError(f"{failed:,} of {done:,} inputs failed.{where}", remedy)
    terminal.err(f"{done:,} {'input' if done == 1 else 'inputs'} done.{where}")
