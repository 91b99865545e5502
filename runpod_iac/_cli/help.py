"""The layout of `--help`: the list of commands by their job, and one command's options."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand, TyperGroup

from runpod_iac._terminal.options import SHARED_NAMES


class OwnOptionsFirst(TyperCommand):
    """Lists a command's own options apart from the shared ones, and writes its arguments as the docs do."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["words after --"] = len(args) - args.index("--") - 1 if "--" in args else 0
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if each.param_type_name == "argument")
        return [
            "[OPTIONS]",
            *(_argument_name(each) if each.required else f"[{_argument_name(each)}]" for each in arguments),
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], "Shared options": []}
        has_shared = {each.name for each in self.params} >= SHARED_NAMES
        for parameter in self.get_params(ctx):
            if (row := parameter.get_help_record(ctx)) is None:
                continue
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((_argument_name(parameter), row[1]))
            elif has_shared and (parameter.name in SHARED_NAMES or "--help" in parameter.opts):
                sections["Shared options"].append(row)
            else:
                sections["Options"].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _argument_name(argument: Any) -> str:
    if choices := getattr(argument.type, "choices", None):
        return "|".join(choices)
    name: str = "ADDR" if argument.name in ("address", "addresses") else argument.name.upper()
    return name if argument.nargs == 1 else f"{name}..."


JOBS = {
    "Get started": ("init", "import", "login", "doctor"),
    "Write a stack": ("validate", "catalog", "lock", "graph", "schema"),
    "Deploy": ("plan", "apply", "pull", "history", "rollback", "destroy"),
    "Use what is deployed": ("invoke", "output", "run", "ssh", "ls", "cp"),
    "Keep it running": ("status", "logs", "restart", "cost", "state"),
    "Try things out": ("dev", "sandbox"),
}
_OTHERS = "Other commands"


class CommandsByJob(TyperGroup):
    """Lists the commands in groups. Typer can do that only with Rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        placed = {name for names in JOBS.values() for name in names}
        sections = JOBS | {_OTHERS: tuple(name for name in self.commands if name not in placed)}
        width = max(map(len, self.commands))
        for title, names in sections.items():
            # The names are padded so that the descriptions line up from one section to the next.
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(formatter.width))
                for name in names
                if name in self.commands
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
