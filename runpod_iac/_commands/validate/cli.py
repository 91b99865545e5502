"""The arguments of `rpctl validate`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Json
from runpod_iac._terminal.terminal import line, paint
from runpod_iac._wording import counted

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def validate(settings: Settings, json: Json = False) -> None:
    """Check the stack offline, with no key and no secrets.

    Without --stage, every stage is checked.

    Example: rpctl validate -f infra/
    """
    from runpod_iac._commands.validate.validation import validate_stack
    from runpod_iac._deploy.session import Session

    if json:
        from runpod_iac._commands.validate.view import errors_as_json, show_problems

        with errors_as_json():
            show_problems(validate_stack(Session(settings))[1], is_valid=True)
        return
    stack, warnings = validate_stack(Session(settings))
    for warning in warnings:
        terminal.err(line(paint("Warning: ", "yellow"), str(warning._replace(remedy=""))), f"  {warning.remedy}")
    count = len(stack.resources) + len(stack.tasks)
    terminal.out(paint(f"{stack.name} is valid: {counted(count, 'resource')}.", "green"))
