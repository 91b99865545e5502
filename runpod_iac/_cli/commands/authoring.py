from __future__ import annotations

from typing import TYPE_CHECKING

from runpod_iac import _advice as advice
from runpod_iac._cli import terminal
from runpod_iac._cli.terminal import line, paint

if TYPE_CHECKING:
    from runpod_iac._engine.session import Settings


def init(settings: Settings) -> None:
    """Write a starter stack, and the schema for your editor.

    Example: rpctl init -f infra/
    """
    from runpod_iac._engine import authoring

    path = authoring.init(settings.file)
    advice.set_options(settings.as_options(None))
    terminal.out(f"Wrote {path}. Try it with no account: {advice.command('apply', '--sandbox')}")


def validate(settings: Settings) -> None:
    """Check the stack offline, with no key and no secrets.

    Without --stage, every stage is checked.

    Example: rpctl validate -f infra/
    """
    from runpod_iac._engine import authoring
    from runpod_iac._engine.session import Session

    stack, warnings = authoring.validate(Session(settings))
    for warning in warnings:
        terminal.err(line(paint("Warning: ", "yellow"), str(warning._replace(remedy=""))), f"  {warning.remedy}")
    count = len(stack.resources) + len(stack.tasks)
    terminal.out(paint(f"{stack.name} is valid: {count} resource{'' if count == 1 else 's'}.", "green"))


def schema() -> None:
    """Print the JSON Schema of a stack file.

    Example: rpctl schema > stack.schema.json
    """
    from runpod_iac._engine import authoring

    terminal.out(*authoring.schema_text().splitlines())
