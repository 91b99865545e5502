"""The history of a stage, as JSON or as a table."""

from __future__ import annotations

from typing import Any

from runpod_iac._cli.terminal import table
from runpod_iac._cli.views.outcome import output_text
from runpod_iac._state.document import State

_KEYS = ("time", "who", "commit", "vars", "summary")
_ENDINGS = {"rolled-back": " (rolled back)", "incomplete": " (not wholly undone)"}


def history_json(state: State, *, with_attempts: bool) -> list[dict[str, Any]]:
    """Oldest first. A failed apply or a restart has no revision number."""
    placed = [((each.number, 0), {"revision": each.number, **_facts(each)}) for each in state.history]
    if with_attempts:
        placed = [(place, entry | {"status": "applied"}) for place, entry in placed]
        placed += [
            ((each.after, 1), {"revision": None, **_facts(each), "status": each.status}) for each in state.attempts
        ]
    return [entry for _, entry in sorted(placed, key=lambda pair: pair[0])]


def _facts(entry: object) -> dict[str, Any]:
    return {key: getattr(entry, key) for key in _KEYS}


def history_lines(entries: list[dict[str, Any]]) -> list[str]:
    rows = (
        (
            entry["revision"],
            entry["time"],
            entry["who"],
            entry["commit"] and entry["commit"][:8],
            entry["summary"] + _ENDINGS.get(entry.get("status", ""), ""),
            " ".join(f"{name}={output_text(value)}" for name, value in entry["vars"].items()),
        )
        for entry in entries
    )
    return table(("REVISION", "WHEN", "WHO", "COMMIT", "SUMMARY", "VARS"), rows)
