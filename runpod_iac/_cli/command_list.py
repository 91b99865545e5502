"""The list of commands in `rpctl --help`, grouped by the job that they do."""

from __future__ import annotations

from typing import Any

from typer.core import TyperGroup

JOBS = {
    "Get started": ("init", "import", "login", "doctor"),
    "Write a stack": ("validate", "catalog", "lock", "graph", "schema"),
    "Deploy": ("plan", "apply", "pull", "history", "rollback", "destroy"),
    "Use what is deployed": ("invoke", "output", "run", "ssh"),
    "Keep it running": ("status", "logs", "restart", "cost", "state"),
    "Try things out": ("dev", "sandbox"),
}
_OTHERS = "Other commands"


class CommandsByJob(TyperGroup):
    """Typer groups commands only when it prints with Rich, which is slow to import."""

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
