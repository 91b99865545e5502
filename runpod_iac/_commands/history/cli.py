"""The arguments of `rpctl history`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def history(
    settings: Settings,
    revision: Annotated[int | None, Argument(help="Show what this revision changed.")] = None,
    diff: Annotated[
        tuple[int, int] | None, Option("--diff", metavar="A B", help="Show how revision B differs from revision A.")
    ] = None,
    all: Annotated[bool, Option("--all", help="Also list failed applies and restarts.")] = False,
    json: Json = False,
) -> None:
    """List the applies that changed something, or show what one changed.

    Example: rpctl history --stage prod --diff 3 5
    """
    from runpod_iac._commands.history.view_list import history_json, history_lines
    from runpod_iac._terminal.opening import stored_state

    if (revision is not None) + (diff is not None) + all > 1:
        raise RpctlError("A revision, --diff and --all cannot be combined.", "Choose one.")
    if revision is not None or diff:
        _compare(settings, revision or 0, diff, as_json=json)
        return
    state = stored_state(settings)
    entries = history_json(state, with_attempts=all)
    if json:
        terminal.out_json(entries)
    elif entries:
        terminal.out(*history_lines(entries))
    else:
        terminal.err("Nothing has been applied to this stage yet.")
    last = state.history[-1].number if state.history else 0
    if not (json or all) and any(each.failed for each in state.attempts if each.after == last):
        terminal.err(f"An apply has failed since the last revision. {advice.quoted('history', '--all')} lists it.")


def _compare(settings: Settings, revision: int, diff: tuple[int, int] | None, *, as_json: bool) -> None:
    from runpod_iac._commands.history import view_revision
    from runpod_iac._commands.history.comparison import History
    from runpod_iac._deploy.session import Session

    kept = History(Session(settings))
    found = kept.between(*diff) if diff else kept.of(revision)
    if as_json:
        terminal.out_json(view_revision.diff_json(found) if diff else view_revision.one_json(found))
    else:
        terminal.out(*(view_revision.diff_lines(found) if diff else view_revision.one_lines(found)))
