"""Reading the times in Runpod's answers."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any


def moment_of(text: Any) -> float | None:
    """Seconds since the epoch, or None for what is not a time."""
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None
