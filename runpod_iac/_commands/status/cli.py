"""The arguments of `rpctl status`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import open_stack
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def status(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Only these addresses or globs.")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False,
    all: Annotated[bool, Option("--all", help="Show every row and column, even if they do not fit.")] = False,
    json: Json = False,
    detailed_exitcode: Annotated[
        bool, Option("--detailed-exitcode", help="Exit 2 if anything has drifted or is missing.")
    ] = False,
) -> None:
    """Show the health, cost and drift of everything deployed.

    Trouble comes first. It also lists running tasks and what unfinished runs have left. It takes no lock and writes
    nothing, and needs none of the stack's secrets.

    Example: rpctl status --stage prod 'endpoint.*'
    """
    from functools import cache

    from runpod_iac._commands.status.status import watch_status
    from runpod_iac._commands.status.view import StatusView, is_stage_empty
    from runpod_iac._deploy.owners import owner_finder

    if watch and detailed_exitcode:
        raise RpctlError("--watch runs until Ctrl-C, so it has no exit code for drift.", "Leave one of the two out.")
    view = StatusView(addresses or (), as_json=json, in_full=all, watching=watch)
    with open_stack(settings, real_time=watch) as (session, stack, api):
        elsewhere = cache(lambda: owner_finder(session, stack, session.ledger(stack)).in_use())
        with suppress(*([KeyboardInterrupt] if watch else [])):
            for round, report in enumerate(watch_status(session, stack, api)):
                if not round:
                    view = view.resolved(report, stack.tasks)
                view.show(report, elsewhere() if is_stage_empty(report) else ())
                if not watch or terminal.lost:
                    break
    if detailed_exitcode:
        raise typer.Exit(view.selected(report).exit_code())
