"""The history of a stage, as JSON or as a table."""

from __future__ import annotations

import sys
from typing import Any

from runpod_iac._deploy.recording.recorder import MAX_LISTED
from runpod_iac._redaction.shapes import without_secrets
from runpod_iac._state.document import Attempt, Changed, Revision, State
from runpod_iac._terminal.layout import screen_of, width_of, wrapped
from runpod_iac._terminal.outcome import output_text
from runpod_iac._terminal.terminal import table

_ENDINGS = {"rolled-back": " (rolled back)", "incomplete": " (not wholly undone)"}
_HEADER = ("REVISION", "WHEN", "WHO", "COMMIT", "SUMMARY", "CHANGED", "VARS")
_SHORT_COLUMNS = 4
_MAX_ADDRESSES = 2
_MAX_FIELDS = 3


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
        # Scripts pass these back with --var, so a name such as `hf_secret` is no reason to mask a value.
        "vars": {name: without_secrets("", value) for name, value in entry.vars.items()},
        "summary": entry.summary,
        "changed": [_changed_json(each) for each in entry.changes[:MAX_LISTED]],
        "more_changed": entry.more + len(entry.changes[MAX_LISTED:]),
    }


def _changed_json(changed: Changed) -> dict[str, Any]:
    overwritten = {"overwritten": changed.overwritten} if changed.overwritten else {}
    return {"address": changed.address, "action": changed.action, "fields": changed.fields[:MAX_LISTED], **overwritten}


def history_lines(entries: list[dict[str, Any]]) -> list[str]:
    """On a terminal that is too narrow for the table, the long cells go on lines of their own."""
    rows = [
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
    ]
    whole, screen = table(_HEADER, rows), screen_of(sys.stdout)
    if not screen or max(map(width_of, whole)) <= screen.columns:
        return whole
    header, *starts = table(_HEADER[:_SHORT_COLUMNS], (row[:_SHORT_COLUMNS] for row in rows))
    lines = [header]
    for start, (*_, summary, changed, variables) in zip(starts, rows, strict=True):
        texts = [f"{summary}: {changed}" if changed else summary, *([f"with {variables}"] if variables else [])]
        lines += [start, *(line for text in texts for line in wrapped(text, sys.stdout, "  "))]
    return lines


def _changed(changes: list[dict[str, Any]], more: int) -> str:
    shown = [each["address"] + _fields(each["fields"]) for each in changes[:_MAX_ADDRESSES]]
    more += len(changes) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _fields(paths: list[str]) -> str:
    shown = [*paths[:_MAX_FIELDS], *(["..."] if len(paths) > _MAX_FIELDS else [])]
    return f" ({', '.join(shown)})" if shown else ""
