"""Reading the few facts that a store needs from a state's bytes, which is far cheaper than parsing the state."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

_LIVE_PARTS = ("resources", "retired", "tasks", "pending", "outputs", "borrowed")


def holds_nothing(data: bytes) -> bool:
    """Whether the data is the state of a destroyed stage. False for a damaged state, which may hold anything."""
    document = _document(data)
    return document.get("resources") == {} and not any(document.get(part) for part in _LIVE_PARTS)


def stack_name_in(data: bytes) -> str | None:
    name = _document(data).get("stack")
    return name if isinstance(name, str) else None


def _document(data: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(data), dict):
            return document
    return {}
