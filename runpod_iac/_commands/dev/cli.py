"""The arguments of `rpctl dev`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from runpod_iac._terminal.options import Yes

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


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
    from runpod_iac._commands.dev.loop import Development
    from runpod_iac._commands.dev.view import DevConsole

    raise typer.Exit(Development(settings, DevConsole(yes=yes, keep=keep)).run(keep=keep))
