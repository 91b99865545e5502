"""The arguments of `rpctl import`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import repeatable

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def import_(
    settings: Settings,
    address: Annotated[str | None, Argument(help="KIND.KEY, the address to give it.")] = None,
    id: Annotated[str | None, Argument(help="Its id on Runpod, or its name.")] = None,
    all: Annotated[bool, Option("--all", help="Import everything that is not in the state yet.")] = False,
    kind: Annotated[list[str] | None, repeatable("--kind", "KIND", "With --all: only this kind.")] = None,
    match: Annotated[list[str] | None, repeatable("--match", "GLOB", "With --all: only names like this.")] = None,
) -> None:
    """Take over what is already on Runpod.

    It appends to the stack file, or starts one, and records the state, so that the next plan is empty. Nothing is
    written to Runpod, and credentials stay out of the file.

    Example:
    rpctl import --all --match 'chat-*'
    rpctl import endpoint.api ku3jultxavac2v
    """
    from runpod_iac._commands.importing.importer import import_resources
    from runpod_iac._deploy.session import Session
    from runpod_iac._drafts.selection import ImportAll, ImportOne
    from runpod_iac._terminal.progress import Progress

    if all == bool(address) or bool(address) != bool(id):
        raise RpctlError(
            "Give an address and an id, or --all.", f"Write it like {advice.quoted('import', 'endpoint.api', 'ID')}."
        )
    if (kind or match) and not all:
        raise RpctlError("--kind and --match narrow --all.", "Leave them out, or use --all instead of an address.")
    request = ImportOne.of(address, id) if address and id else ImportAll.of(kind or [], match or [])
    with Session(settings, Progress()) as session:
        report = import_resources(session, request)
    if report.rows:
        terminal.out(*terminal.table(("ADDRESS", "ID", "NAME", "AS"), report.rows), "")
    terminal.out(*(f"Note: {note}" for note in report.notes), report.summary)
