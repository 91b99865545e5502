"""The history of a stage, as JSON or as a table."""

from __future__ import annotations

from typing import Any

from runpod_iac._cli.terminal import table
from runpod_iac._cli.views.outcome import output_text
from runpod_iac._redaction.shapes import without_secrets
from runpod_iac._state.document import Attempt, Revision, State

_ENDINGS = {"rolled-back": " (rolled back)", "incomplete": " (not wholly undone)"}
_MOST_ADDRESSES = 2
_MOST_FIELDS = 3


def history_json(state: State, *, with_attempts: bool) -> list[dict[str, Any]]:
    """Oldest first. A failed apply or a restart has no revision number."""
    placed = [((each.number, 0), revision_json(each)) for each in state.history]
    if with_attempts:
        placed = [(place, entry | {"status": "applied", "failed": []}) for place, entry in placed]
        placed += [
            ((each.after, 1), {"revision": None, **_facts(each), "status": each.status, "failed": each.failed})
            for each in state.attempts
        ]
    return [entry for _, entry in sorted(placed, key=lambda pair: pair[0])]


def revision_json(revision: Revision) -> dict[str, Any]:
    return {"revision": revision.number, **_facts(revision)}


def _facts(entry: Revision | Attempt) -> dict[str, Any]:
    return {
        "time": entry.time,
        "who": entry.who,
        "author": entry.author or entry.who,
        "commit": entry.commit,
        "dirty": entry.dirty,
        "vars": {name: without_secrets(name, value) for name, value in entry.vars.items()},
        "summary": entry.summary,
        "changed": [{"address": each.address, "action": each.action, "fields": each.fields} for each in entry.changes],
        "more_changed": entry.more,
    }


def history_lines(entries: list[dict[str, Any]]) -> list[str]:
    rows = (
        (
            entry["revision"],
            entry["time"],
            entry["author"],
            entry["commit"] and entry["commit"][:8] + ("-dirty" if entry["dirty"] else ""),
            entry["summary"] + _ENDINGS.get(entry.get("status", ""), ""),
            _changed(entry["changed"], entry["more_changed"]) or None,
            " ".join(f"{name}={output_text(value)}" for name, value in entry["vars"].items()),
        )
        for entry in entries
    )
    return table(("REVISION", "WHEN", "WHO", "COMMIT", "SUMMARY", "CHANGED", "VARS"), rows)


def _changed(changes: list[dict[str, Any]], more: int) -> str:
    shown = [each["address"] + _fields(each["fields"]) for each in changes[:_MOST_ADDRESSES]]
    more += len(changes) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _fields(paths: list[str]) -> str:
    shown = [*paths[:_MOST_FIELDS], *(["..."] if len(paths) > _MOST_FIELDS else [])]
    return f" ({', '.join(shown)})" if shown else ""
