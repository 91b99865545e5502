"""`rpctl schema`."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from runpod_iac._terminal import terminal


def schema(module: Annotated[bool, Option("--module", help="That of a module's file instead.")] = False) -> None:
    """Print the JSON Schema of a stack file.

    Example: rpctl schema > stack.schema.json
    """
    from runpod_iac._stack.schema import schema_text

    terminal.out(*schema_text(of_module=module).splitlines())
