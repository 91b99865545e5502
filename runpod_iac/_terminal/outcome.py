"""Prints how a run ended."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._events import Failure, Leftover, Outcome
from runpod_iac._plan.context import Options
from runpod_iac._plan.model import Plan
from runpod_iac._state.stores.holder import NO_STATE_REMEDY
from runpod_iac._structs import as_json, evolve
from runpod_iac._terminal import terminal
from runpod_iac._terminal.layout import screen_of, width_of, wrapped
from runpod_iac._terminal.terminal import dollars, paint

_RECOVERED = "What the earlier run did is now recorded."
_SOMETHING_IS_LEFT = "Not everything is as it was:"


def output_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _output_lines(name: str, value: Any) -> list[str]:
    """A table that is too wide for the terminal gets a line for each key."""
    whole, screen = f"{name} = {output_text(value)}", screen_of(sys.stdout)
    if not (screen and isinstance(value, dict) and value and width_of(whole) > screen.columns):
        return [whole]
    return [f"{name}.{key} = {output_text(item)}" for key, item in value.items()]


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    return {"event": "outcome", "exit_code": outcome.exit_code, **as_json(outcome)}


def show_success(outcome: Outcome, plan: Plan) -> None:
    if outcome.status == "applied":
        message = (
            f"{'Destroyed' if plan.options.destroy else 'Applied'}: {outcome.summary}." if plan.changes else _RECOVERED
        )
        terminal.out(paint(message, "green", bold=True))
        terminal.out(*(text for kept in plan.kept for text in wrapped(kept, sys.stdout)))
        terminal.out(*(text for name, value in outcome.outputs.items() for text in _output_lines(name, value)))
    elif plan.has_caught_up:
        terminal.out("The stack now says what was already live. That is recorded as a revision.")
    elif plan.has_new_vars:
        terminal.out("The variables are remembered. That is recorded as a revision.")


def _logs_without_traceback(failure: Failure) -> Sequence[str]:
    """A worker also logs the traceback that it fails a job with, and the message already shows that one."""
    _, start, rest = failure.message.partition("Traceback (most recent call last):")
    if not start:
        return failure.logs
    shown = {line.strip() for line in (start + rest).splitlines()}
    # Runpod's SDK logs it as one line of JSON.
    return [line for line in failure.logs if line.strip() not in shown and '"error_traceback":' not in line]


def show_failures(failures: Sequence[Failure]) -> None:
    for failure in failures:
        if logs := _logs_without_traceback(failure):
            terminal.err(f"Last log lines of {failure.address}:", *(f"  | {line}" for line in logs))
    for failure in failures:
        terminal.error(failure.message, failure.remedy)


def show_failures_and_leftovers(failures: Sequence[Failure], leftovers: Sequence[Leftover], next_step: str) -> None:
    """Print the failures and leftovers of a command other than an apply."""
    show_failures(failures)
    if leftovers:
        terminal.err(paint(_SOMETHING_IS_LEFT, bold=True), *map(leftover_line, leftovers), next_step)


def show_failure(outcome: Outcome, options: Options, revision: int | None) -> None:
    """Print why an apply failed, and what to run next. For a rollback, `revision` is its target."""
    show_failures(outcome.failures)
    if outcome.status == "rolled-back":
        terminal.err("Changes rolled back.")
        return
    if outcome.status == "cleanup-incomplete":
        heading = "The destroy is not complete:" if options.destroy else "Deployed, but the clean-up is not complete:"
    else:
        heading = _SOMETHING_IS_LEFT
    if outcome.leftovers:
        terminal.err(paint(heading, bold=True), *map(leftover_line, outcome.leftovers))
    if any(failure.remedy == NO_STATE_REMEDY for failure in outcome.failures):
        adopt = advice.command("destroy" if options.destroy else "apply", *_selectors(evolve(options, adopt=True)))
        terminal.err(f"There is no state now, so nothing records this. To go on without a copy of it, run: {adopt}")
        return
    if revision:
        again = advice.command("rollback", str(revision), *_selectors(evolve(options, excludes=())))
    else:
        again = advice.command("destroy" if options.destroy else "apply", *_selectors(options))
    terminal.err(f"The state keeps track of this. To go on, run: {again}")


def _selectors(options: Options) -> list[str]:
    """Return the flags that limited the run. Without them, the advice after `destroy --target` would destroy all."""
    flags = {"--target": options.targets, "--exclude": options.excludes, "--allow-delete": options.allow_delete}
    words = [word for flag, patterns in flags.items() for pattern in patterns for word in (flag, pattern)]
    return [*words, *(["--adopt"] if options.adopt else [])]


def leftover_line(left: Leftover) -> str:
    costs = [f"{dollars(left.hourly_cost)} an hour"] if left.hourly_cost else []
    costs += [f"about {dollars(left.monthly_cost)} a month"] if left.monthly_cost else []
    cost = f" It costs {' and '.join(costs)}." if costs else ""
    return f"  {left.address}{f' ({left.id})' if left.id else ''} {left.message.rstrip('.')}.{cost}"
