"""The arguments of `rpctl graph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac._terminal import terminal

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def graph(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Only these addresses or globs, and what they need.")] = None,
    dot: Annotated[bool, Option("--dot", help="Print DOT, for Graphviz.")] = False,
) -> None:
    """Print what needs what, as a Mermaid diagram.

    An arrow points to what a resource needs. It works offline, with no key and no secrets.

    Example: rpctl graph --dot | dot -Tsvg > stack.svg
    """
    from runpod_iac._commands.graph.dependencies import graph_of
    from runpod_iac._commands.graph.view import dot_lines, mermaid_lines
    from runpod_iac._deploy.session import Session

    found = graph_of(Session(settings), addresses or ())
    terminal.out(*(dot_lines if dot else mermaid_lines)(found))
    if not found.is_complete:
        terminal.err("A required variable is not set, so what depends on it may be missing. Set it with --var.")
