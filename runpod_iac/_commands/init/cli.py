"""The arguments of `rpctl init`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from runpod_iac import _advice as advice
from runpod_iac._terminal import terminal

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def init(
    settings: Settings,
    code: Annotated[bool, Option("--code", help="Start from a Python function in main.py, with no image.")] = False,
) -> None:
    """Write a starter stack, and the schema for your editor.

    Example: rpctl init -f infra/
    """
    from runpod_iac._commands.init.starters import write_stack, write_stack_and_code

    path, main = write_stack_and_code(settings.file) if code else (write_stack(settings.file), None)
    advice.set_options(settings.as_options(None))
    apply = advice.command("apply", "--sandbox")
    if not code:
        terminal.out(f"Wrote {path}. Try it with no account: {apply}")
    elif main:
        invoke = advice.command("invoke", "endpoint.api", "--sandbox", "--input", '{"name": "Ada"}')
        terminal.out(f"Wrote {path} and {main}. Try them with no account:", f"  {apply}", f"  {invoke}")
    else:
        terminal.out(f"Wrote {path}, and kept your main.py. Set `function` to a function in it, and try: {apply}")
