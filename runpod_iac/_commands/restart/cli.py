"""The arguments of `rpctl restart`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import open_stack
from runpod_iac._terminal.options import Yes

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def restart(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Endpoints and pods: addresses or globs.")] = None,
    stale: Annotated[bool, Option("--stale", help="Only those that hold an old secret. It needs no address.")] = False,
    hard: Annotated[bool, Option("--hard", help="Scale endpoints to zero and back, which stops them serving.")] = False,
    yes: Yes = False,
) -> None:
    """Make workers pick up a rotated secret or a moved image tag.

    An endpoint is rolled by a new release and keeps serving, and the command ends once no old worker serves. A pod
    loses its container disk, so it asks first if a glob or --stale chose one.

    Example: rpctl restart --stale --stage prod
    """
    from runpod_iac._commands.restart.restart import RestartOptions
    from runpod_iac._commands.restart.restart import restart as restart_workloads
    from runpod_iac._commands.restart.view import restart_lines
    from runpod_iac._terminal.flow import confirm
    from runpod_iac._terminal.outcome import show_failures_and_leftovers

    if not (addresses or stale):
        raise RpctlError("Name what to restart.", "Give addresses such as endpoint.api, globs, or --stale.")
    options = RestartOptions(
        stale,
        hard,
        show=lambda targets: terminal.out(*restart_lines(targets, hard=hard)),
        confirm=None if yes else lambda: confirm("Restart these?"),
    )
    with open_stack(settings) as (session, stack, api):
        outcome = restart_workloads(session, stack, api, addresses or (), options)
    if outcome.summary:
        terminal.out(terminal.paint(outcome.summary, "green"))
    show_failures_and_leftovers(
        outcome.failures, outcome.leftovers, f"To see how it is now, run: {advice.command('status')}"
    )
    raise typer.Exit(outcome.exit_code)
