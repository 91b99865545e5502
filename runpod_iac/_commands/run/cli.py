"""The arguments of `rpctl run`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from runpod_iac import _advice as advice
from runpod_iac._terminal.opening import exiting_on_interrupt
from runpod_iac._terminal.options import Raw

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def run(settings: Settings, address: Annotated[str, Argument(help="task.KEY")], raw: Raw = False) -> None:
    """Run a task in a pod of its own, and remove the pod.

    It streams the log and exits with the command's exit code: 124 after the task's timeout, 130 after Ctrl-C.
    If rpctl is killed, the pod removes itself when the command ends or times out.

    Example: rpctl run task.train --var epochs=3
    """
    from runpod_iac._commands.run.task import run_task
    from runpod_iac._terminal.logs import show_task_line
    from runpod_iac._terminal.outcome import show_failures_and_leftovers
    from runpod_iac._terminal.progress import Progress
    from runpod_iac._terminal.results import Results

    with exiting_on_interrupt():
        result = run_task(settings, address, Progress(), partial(show_task_line, Results(raw=raw)))
    removal = advice.command("destroy", "--target", result.address)
    show_failures_and_leftovers(result.failures, result.leftovers, f"To remove it, run: {removal}")
    raise typer.Exit(result.exit_code)
