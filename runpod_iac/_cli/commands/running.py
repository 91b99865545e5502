from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._cli.commands.operating import exiting_on_interrupt
from runpod_iac._cli.options import Raw, Yes

if TYPE_CHECKING:
    from runpod_iac._engine.session import Settings


def run(settings: Settings, address: Annotated[str, Argument(help="task.KEY")], raw: Raw = False) -> None:
    """Run a task in a pod of its own, and remove the pod.

    It streams the log and exits with the command's exit code: 124 after the task's timeout, 130 after Ctrl-C.
    If rpctl is killed, the pod removes itself when the command ends or times out.

    Example: rpctl run task.train --var epochs=3
    """
    from runpod_iac._cli.views.logs import show_task_line
    from runpod_iac._cli.views.outcome import show_trouble
    from runpod_iac._cli.views.progress import Progress
    from runpod_iac._cli.views.replies import Results
    from runpod_iac._operate.task import run_task

    with exiting_on_interrupt():
        ending = run_task(settings, address, Progress(), partial(show_task_line, Results(raw=raw)))
    removal = advice.command("destroy", "--target", ending.address)
    show_trouble(ending.failures, ending.leftovers, f"To remove it, run: {removal}")
    raise typer.Exit(ending.exit_code)


def dev(
    settings: Settings,
    yes: Yes = False,
    keep: Annotated[bool, Option("--keep", help="Leave the stage running on exit.")] = False,
) -> None:
    """Develop live on a private stage, dev-USER.

    It applies the stack, streams its logs, and applies again whenever the stack, an included file or an env file is
    saved. On exit it destroys what it created, except what is protected.

    Example: rpctl dev --env-file .env
    """
    from runpod_iac._cli.views.dev import DevConsole
    from runpod_iac._operate.dev import Development

    raise typer.Exit(Development(settings, DevConsole(yes=yes, keep=keep)).run(keep=keep))
