"""Reading the times in Runpod's answers."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any


def parse_time(text: Any) -> float | None:
    """Parse an ISO 8601 time into seconds since the epoch, or return None. A time with no zone is in UTC."""
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None
