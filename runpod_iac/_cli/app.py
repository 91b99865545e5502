"""The table of commands, and how an error becomes a message and an exit code."""

from __future__ import annotations

import importlib
import inspect
import io
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from runpod_iac import _advice as advice
from runpod_iac._cli.help import CommandsByJob, OwnOptionsFirst
from runpod_iac._cli.suggestions import refuse_unknown_command, usage_remedy
from runpod_iac._deploy.signals import INTERRUPTED, interrupting
from runpod_iac._errors import RpctlError
from runpod_iac._redaction import looks_like_credential
from runpod_iac._redaction.masker import Masker, masking
from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import with_settings
from runpod_iac._version import __version__

# Each command's module under _commands/, and its function. Only the command that runs is imported.
COMMANDS = {
    "init": "init.cli.init",
    "validate": "validate.cli.validate",
    "schema": "schema.schema",
    "graph": "graph.cli.graph",
    "lock": "lock.cli.lock",
    "plan": "plan.plan",
    "apply": "apply.apply",
    "destroy": "destroy.destroy",
    "history": "history.cli.history",
    "rollback": "rollback.cli.rollback",
    "import": "importing.cli.import_",
    "pull": "pull.cli.pull",
    "status": "status.cli.status",
    "cost": "cost.cli.cost",
    "invoke": "invoke.cli.invoke",
    "logs": "logs.logs",
    "ssh": "ssh.cli.ssh",
    "ls": "volume_files.cli.ls",
    "cp": "volume_files.cli.cp",
    "restart": "restart.cli.restart",
    "run": "run.cli.run",
    "dev": "dev.cli.dev",
    "output": "output.output",
    "catalog": "catalog.cli.catalog",
    "login": "login.cli.login",
    "doctor": "doctor.cli.doctor",
    "state list": "state.cli.list_",
    "state show": "state.cli.show",
    "state rm": "state.cli.rm",
    "state mv": "state.cli.mv",
    "state rename": "state.cli.rename",
    "state stages": "state.cli.stages",
    "state migrate": "state.cli.migrate",
    "sandbox serve": "sandbox.serve",
    "sandbox reset": "sandbox.reset",
}
_GROUPS = {
    "state": ("Look at the state, or move it.", "rpctl state list"),
    "sandbox": ("The simulated Runpod.", "rpctl sandbox serve --port 8787"),
}


def _print_version(asked: bool) -> None:
    if asked:
        terminal.out(f"rpctl {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Infrastructure as code for Runpod. Options follow the command."""


def _example(text: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line.strip()}" for line in text.strip().splitlines())


def build(only: str | None = None) -> typer.Typer:
    """Build the command line, or only the command named `only`.

    A command's docstring is its help text, and must end with `Example:`.
    """
    app = typer.Typer(
        cls=CommandsByJob,
        # The options for shell completion come before any command, so a named command does not need them.
        add_completion=only is None,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
        epilog=_example("rpctl init\nrpctl apply --sandbox"),
    )
    app.callback()(_root)
    groups: dict[str, typer.Typer] = {}
    for name, place in COMMANDS.items():
        first, _, second = name.partition(" ")
        if only not in (None, first):
            continue
        module, _, function = place.rpartition(".")
        command = getattr(importlib.import_module(f"runpod_iac._commands.{module}"), function)
        text, _, example = inspect.cleandoc(command.__doc__).partition("Example:")
        if second and first not in groups:
            groups[first] = typer.Typer(
                help=_GROUPS[first][0], epilog=_example(_GROUPS[first][1]), rich_markup_mode=None
            )
            app.add_typer(groups[first], name=first)
        takes_settings = next(iter(inspect.signature(command).parameters), None) == "settings"
        register = groups.get(first, app).command(
            second or first,
            cls=OwnOptionsFirst,
            help=text,
            short_help=text.partition("\n")[0],
            epilog=_example(example),
        )
        register(with_settings(command) if takes_settings else command)
    return app


def run(arguments: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    advice.set_options(())
    with masking() as masker:
        terminal.use_masker(masker)
        return _run(list(arguments) or ["--help"], masker)


def _run(arguments: list[str], masker: Masker) -> int:
    only = arguments[0] if arguments[0] in {name.partition(" ")[0] for name in COMMANDS} else None
    try:
        with interrupting():
            refuse_unknown_command(arguments, COMMANDS)
            code = build(only)(arguments, prog_name="rpctl", standalone_mode=False)
        return code if isinstance(code, int) else 0
    except typer.TyperException as error:
        # The message may quote an argument, and no stack has been loaded yet to say which values are secrets.
        masker.learn(value for name, value in os.environ.items() if _may_be_secret(name, value))
        terminal.error(error.format_message(), usage_remedy(only))
    except RpctlError as error:
        terminal.report(error)
    except typer.Abort:
        terminal.error("Interrupted.")
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        # Python turns an interruption into this error if it lands in a class statement or between the steps of a wait.
        if isinstance(error, RuntimeError) and isinstance(error.__context__, KeyboardInterrupt):
            return INTERRUPTED
        # The exception's text could hold a secret that is not known yet, so only its type and location are shown.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
        terminal.error(f"Unexpected {type(error).__name__} at {where}.", "This is a bug in rpctl; please report it.")
    return 1


def _may_be_secret(name: str, value: str) -> bool:
    return not value.startswith("/") and looks_like_credential(name, value)
