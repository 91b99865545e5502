from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from runpod_iac import _advice as advice
from runpod_iac._cli import terminal
from runpod_iac._cli.options import Json
from runpod_iac._cli.terminal import line, paint

if TYPE_CHECKING:
    from runpod_iac._engine.session import Settings

_MOST_MOVES_SHOWN = 30


def init(
    settings: Settings,
    code: Annotated[bool, Option("--code", help="Start from a Python function in main.py, with no image.")] = False,
) -> None:
    """Write a starter stack, and the schema for your editor.

    Example: rpctl init -f infra/
    """
    from runpod_iac._engine import authoring
    from runpod_iac._engine.code_starter import init_with_code

    path, main = init_with_code(settings.file) if code else (authoring.init(settings.file), None)
    advice.set_options(settings.as_options(None))
    apply = advice.command("apply", "--sandbox")
    if not code:
        terminal.out(f"Wrote {path}. Try it with no account: {apply}")
    elif main:
        invoke = advice.command("invoke", "endpoint.api", "--sandbox", "--input", '{"name": "Ada"}')
        terminal.out(f"Wrote {path} and {main}. Try them with no account:", f"  {apply}", f"  {invoke}")
    else:
        terminal.out(f"Wrote {path}, and kept your main.py. Set `function` to a function in it, and try: {apply}")


def lock(
    settings: Settings,
    upgrade: Annotated[bool, Option("--upgrade", help="Take the newest versions that the requirements allow.")] = False,
) -> None:
    """Pin the requirements of the stack's code in its lock file.

    A plan does this too when requirements change. Without --stage, every declared stage is locked.

    Example: rpctl lock --upgrade
    """
    from runpod_iac._engine import locking
    from runpod_iac._engine.session import Session
    from runpod_iac._stack.files import display

    locked = locking.lock(Session(settings), upgrade=upgrade)
    if not locked.has_code:
        terminal.out("There is nothing to lock: no resource has `code`.")
        return
    # A first lock adds a hundred packages for the SDK alone. A version that moved is always worth a line.
    is_long = len(locked.moves) > _MOST_MOVES_SHOWN
    shown = [move for move in locked.moves if not is_long or (move.before and move.after)]
    for name, before, after in shown:
        terminal.out(
            f"~ {name} {before} -> {after}" if before and after else f"{'+' if after else '-'} {name} {before or after}"
        )
    name = display(locked.path)
    if not locked.was_written:
        terminal.out(f"{name} is up to date." if locked.path.exists() else "There are no requirements to lock.")
    else:
        more = f" It adds or removes {len(locked.moves) - len(shown)} more pins." if is_long and shown else ""
        terminal.out(f"Wrote {name}.{more} Commit it with the stack.")


def validate(settings: Settings, json: Json = False) -> None:
    """Check the stack offline, with no key and no secrets.

    Without --stage, every stage is checked.

    Example: rpctl validate -f infra/
    """
    from runpod_iac._engine import authoring
    from runpod_iac._engine.session import Session

    if json:
        from runpod_iac._cli.views.problems import errors_as_json, show_problems

        with errors_as_json():
            show_problems(authoring.validate(Session(settings))[1], is_valid=True)
        return
    stack, warnings = authoring.validate(Session(settings))
    for warning in warnings:
        terminal.err(line(paint("Warning: ", "yellow"), str(warning._replace(remedy=""))), f"  {warning.remedy}")
    count = len(stack.resources) + len(stack.tasks)
    terminal.out(paint(f"{stack.name} is valid: {count} resource{'' if count == 1 else 's'}.", "green"))


def schema(module: Annotated[bool, Option("--module", help="That of a module's file instead.")] = False) -> None:
    """Print the JSON Schema of a stack file.

    Example: rpctl schema > stack.schema.json
    """
    from runpod_iac._engine import authoring

    terminal.out(*authoring.schema_text(of_module=module).splitlines())
