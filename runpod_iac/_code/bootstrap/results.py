"""Turning what a function returns into JSON."""

from __future__ import annotations

import base64
import json
from typing import Any


def as_json(result: Any) -> Any:
    """Return the result as plain values, or raise a TypeError that tells its author what is allowed."""
    try:
        try:
            encoded(result)
        except TypeError:
            encoded(result := _plain(result))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"The result is not JSON: {error}. Return dicts, lists, text and finite numbers.") from None
    return result


def encoded(result: Any) -> bytes:
    return json.dumps(result, allow_nan=False, ensure_ascii=False).encode()


def _plain(value: Any) -> Any:
    """Turn bytes into base64, and the arrays and numbers of numpy and its like into lists and numbers."""
    if isinstance(value, (bytes, bytearray, memoryview)):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value
