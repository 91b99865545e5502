"""The arguments of `rpctl lock`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from runpod_iac._terminal import terminal

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


_MAX_CHANGES_SHOWN = 30


def lock(
    settings: Settings,
    upgrade: Annotated[
        bool, Option("--upgrade", help="Take the newest versions and commits that the stack allows.")
    ] = False,
) -> None:
    """Pin the stack's requirements and weights in its lock file.

    A plan does this too when they change. Without --stage, every declared stage is locked.

    Example: rpctl lock --upgrade
    """
    from runpod_iac._commands.lock import update
    from runpod_iac._deploy.session import Session
    from runpod_iac._files import display_path

    locked = update.lock(Session(settings), upgrade=upgrade)
    if not locked.has_anything:
        terminal.out("There is nothing to lock: no resource has `code` or `weights`.")
        return
    # A first lock adds a hundred packages for the SDK alone, so a long list shows only the changed versions.
    is_long = len(locked.changes) > _MAX_CHANGES_SHOWN
    shown = [change for change in locked.changes if not is_long or change.is_model or (change.before and change.after)]
    for name, before, after, _ in shown:
        terminal.out(
            f"~ {name} {before} -> {after}" if before and after else f"{'+' if after else '-'} {name} {before or after}"
        )
    name = display_path(locked.path)
    if not locked.was_written:
        terminal.out(f"{name} is up to date." if locked.path.exists() else "There are no requirements to lock.")
    else:
        more = f" It adds or removes {len(locked.changes) - len(shown)} more pins." if is_long and shown else ""
        terminal.out(f"Wrote {name}.{more} Commit it with the stack.")
        for note in locked.notes:
            terminal.out(f"Note: {note}")
