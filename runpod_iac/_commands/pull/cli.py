"""The arguments of `rpctl pull`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Yes

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings

_EXIT_DRIFT_REMAINS = 4


def pull(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Only these. Each may hold * and ?.")] = None,
    yes: Yes = False,
) -> None:
    """Write what was changed in the console into the stack file.

    It shows a diff and asks. Comments and layout stay, and no other resource or stage changes. Nothing is written to
    Runpod or the state, and credentials stay out of the file. It exits 4 if drift remains.

    Example:
    rpctl pull
    rpctl pull 'endpoint.*' --stage prod --yes
    """
    from runpod_iac._commands.pull import puller
    from runpod_iac._commands.pull.view import proposal_lines, summary_lines
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.flow import confirm
    from runpod_iac._terminal.progress import Progress

    def approve(proposal: puller.Pull) -> None:
        terminal.out(*proposal_lines(proposal))
        if proposal.pulled and not yes:
            confirm("Write this?")

    with Session(settings, Progress()) as session:
        terminal.out(*summary_lines(result := puller.pull(session, addresses or (), approve)))
    raise Exit(_EXIT_DRIFT_REMAINS if result.leaves_drift else 0)
