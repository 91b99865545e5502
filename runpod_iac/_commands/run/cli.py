"""The arguments of `rpctl run`."""

from __future__ import annotations

import errno
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import exiting_on_interrupt, open_stack
from runpod_iac._terminal.options import AFTER_DASHES, Raw

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def run(
    settings: Settings,
    context: typer.Context,
    address: Annotated[str, Argument(help="task.KEY")],
    words: Annotated[list[str] | None, Argument(help="After --: appended to the task's command.")] = None,
    input: Annotated[
        str | None, Option("--input", metavar="JSON", help="A function's arguments: JSON, @FILE, or - for stdin.")
    ] = None,
    detach: Annotated[bool, Option("--detach", "-d", help="Return once the command has started.")] = False,
    stop: Annotated[bool, Option("--stop", help="Start nothing, but end the run that is going on.")] = False,
    pod: Annotated[str | None, Option("--pod", metavar="ID", help="With --stop: which of several runs.")] = None,
    raw: Raw = False,
) -> None:
    """Run a task in a pod of its own, and remove the pod.

    It streams the log and exits with the command's exit code: 124 after the task's timeout, 130 after Ctrl-C.
    If the terminal closes or rpctl is killed, the task goes on, and its pod removes itself at the end.

    Example: rpctl run task.train --detach -- --epochs 3
    """
    words = words or []
    if words and len(words) > context.meta[AFTER_DASHES]:
        remedy = "Name one task. Words for its command go after --, and a variable after --var."
        raise RpctlError(f"Got an unexpected extra argument ({words[0]}).", remedy)
    if pod and not stop:
        raise RpctlError("--pod chooses the run that --stop ends.", "Add --stop, or leave --pod out.")
    if stop and (words or detach or input is not None):
        raise RpctlError("--stop starts nothing.", "Leave out --detach, --input and the words after --.")
    with exiting_on_interrupt():
        if stop:
            _stop(settings, address, pod)
        else:
            _start(settings, address, words, input, detach=detach, raw=raw)


def _has_lost_terminal() -> bool:
    """Under nohup no signal says so. A reader that closes a pipe, as `head` does, still gets the exit code."""
    return bool(terminal.lost.error and terminal.lost.error.errno == errno.EIO)


def _stop(settings: Settings, address: str, pod_id: str | None) -> None:
    from runpod_iac._commands.run.stopping import stop_run

    with open_stack(settings) as (session, stack, api):
        stop_run(session, api, stack, address, pod_id)


def _start(settings: Settings, typed: str, words: list[str], input: str | None, *, detach: bool, raw: bool) -> None:
    from runpod_iac._commands.run.pod import load_task
    from runpod_iac._commands.run.request import request_for, returns_value
    from runpod_iac._commands.run.task import run_task
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.logs import show_task_line
    from runpod_iac._terminal.outcome import show_failures_and_leftovers
    from runpod_iac._terminal.progress import Progress
    from runpod_iac._terminal.results import Results

    with Session(settings, Progress()) as session:
        stack, address = load_task(session, typed)
        task, results = stack.tasks[address], Results(raw=raw)
        request = request_for(task, words, input, is_detached=detach)
        # What a pipe gets is the function's result, or the id of the detached pod, and nothing else.
        show = partial(show_task_line, None if detach or returns_value(task) else results)
        result = run_task(session, stack, address, request, show, has_lost_terminal=_has_lost_terminal)
    if result.has_value:
        results.value(result.value)
    if detach and result.pod_left_running:
        terminal.out(result.pod_left_running)
    removal = advice.command("destroy", "--target", result.address)
    show_failures_and_leftovers(result.failures, result.leftovers, f"To remove it, run: {removal}")
    raise typer.Exit(result.exit_code)
