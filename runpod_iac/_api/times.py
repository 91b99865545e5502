"""Times as Runpod and HTTP write them."""

from __future__ import annotations

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

_MAX_LENGTH = 64


def parse_datetime(text: Any) -> datetime | None:
    """Parse an ISO 8601 time or an HTTP date, or return None. A time with no zone is in UTC."""
    try:
        time = parsedate_to_datetime(text[:_MAX_LENGTH]) if text[0].isalpha() else datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (TypeError, ValueError, OverflowError, LookupError, AttributeError):
        return None


def parse_time(text: Any) -> float | None:
    """Like `parse_datetime`, in seconds since the epoch."""
    return time.timestamp() if (time := parse_datetime(text)) else None


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
