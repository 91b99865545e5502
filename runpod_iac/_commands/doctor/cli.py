"""The arguments of `rpctl doctor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def doctor(
    settings: Settings,
    probe: Annotated[
        bool, typer.Option("--probe", help="Also test how Runpod behaves, with writes that cost nothing.")
    ] = False,
    json: Json = False,
) -> None:
    """Check the key, the account, the network and the state.

    It needs no stack file, and only reads. --probe also makes secrets, registry credentials, templates and endpoints
    with no workers, and deletes them again. The exit code is 1 if a check fails. The report holds no secret, so the
    output of --json can be attached to a bug.

    Example:
    rpctl doctor
    rpctl doctor --probe --json > report.json
    """
    from runpod_iac._commands.doctor import view
    from runpod_iac._commands.doctor.run import run_checks
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    with Session(settings, Progress()) as session:
        report = run_checks(session, with_probe=probe, show=(lambda check: None) if json else view.show)
    if json:
        terminal.out_json(view.as_json(report))
    else:
        terminal.out("", view.summary(report))
    if not report.ok:
        raise typer.Exit(1)
