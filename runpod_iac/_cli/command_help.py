"""The layout of one command's `--help`."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand

from runpod_iac._cli.options import SHARED_NAMES


class OwnOptionsFirst(TyperCommand):
    """Keeps a command's few options apart from the many shared ones, and spells its arguments as the docs do."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if each.param_type_name == "argument")
        return ["[OPTIONS]", *(_spelt(each) if each.required else f"[{_spelt(each)}]" for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], "Shared options": []}
        has_shared = {each.name for each in self.params} >= SHARED_NAMES
        for parameter in self.get_params(ctx):
            if (row := parameter.get_help_record(ctx)) is None:
                continue
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((_spelt(parameter), row[1]))
            elif has_shared and (parameter.name in SHARED_NAMES or "--help" in parameter.opts):
                sections["Shared options"].append(row)
            else:
                sections["Options"].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _spelt(argument: Any) -> str:
    if choices := getattr(argument.type, "choices", None):
        return "|".join(choices)
    name: str = "ADDR" if argument.name in ("address", "addresses") else argument.name.upper()
    return name if argument.nargs == 1 else f"{name}..."
