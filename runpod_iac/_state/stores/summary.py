"""The little that a store needs to know about a state's bytes. It is far cheaper than parsing the state."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

_LIVE_PARTS = ("resources", "retired", "tasks", "pending", "outputs", "borrowed")


def holds_nothing(data: bytes) -> bool:
    """Whether it is the state of a destroyed stage. A state that is damaged may hold anything."""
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
