"""The arguments of `rpctl cost`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def cost(
    settings: Settings,
    since: Annotated[str, Option(metavar="WHEN", help="A duration such as 7d, or a date such as 2026-06-01.")] = "30d",
    json: Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown, for an issue or a job summary.")] = False,
) -> None:
    """Show what the account has spent, and what looks wasted.

    It covers the whole account and every stage, whatever --stage says. It only reads, and needs no secrets.

    Example: rpctl cost --since 7d
    """
    from runpod_iac._commands.cost.report import read_report
    from runpod_iac._commands.cost.view_json import cost_json
    from runpod_iac._commands.cost.view_markdown import cost_markdown
    from runpod_iac._commands.cost.view_text import cost_lines
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    if json and markdown:
        raise RpctlError("--json and --markdown cannot be combined.", "Choose one.")
    with Session(settings, Progress()) as session:
        report = read_report(session, since)
    if json:
        terminal.out_json(cost_json(report))
    else:
        terminal.out(*(cost_markdown(report) if markdown else cost_lines(report)))
