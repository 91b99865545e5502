"""The input of a job. Checks and `invoke` parse it in the same way."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.scalars import BadValueError

_REQUEST_KEYS = {"input", "webhook", "policy", "s3Config"}
_EXAMPLE = 'Give the handler\'s arguments, such as {"prompt": "hello"}.'
_MIN_SECRET_LENGTH = 8


class NotAnObjectError(BadValueError):
    """The input is not a JSON object. `syntax` says why, if it is not JSON at all."""

    def __init__(self, message: str, syntax: json.JSONDecodeError | None = None) -> None:
        super().__init__(message, _EXAMPLE)
        self.syntax = syntax


def job_input(given: Any, what: str) -> Json:
    """The object that the handler gets, from a table or from JSON text. `what` names the source in an error.

    Runpod's examples wrap the input in {"input": ...}, so text in that form is unwrapped. A table is taken as it is.
    """
    if not (arguments := arguments_in(given, what)):
        raise BadValueError(
            f"{what} is empty. Runpod drops an empty input on the way to the worker, so the job would only time out",
            'Give it at least one key, even one that the handler ignores, such as {"ping": true}.',
        )
    return arguments


def arguments_in(given: Any, what: str) -> Json:
    """Like `job_input`, but the object may be empty, as a task's input passes through no queue."""
    if isinstance(given, bytes) or (isinstance(given, str) and given.lstrip("\ufeff \t\r\n").startswith("{")):
        given = _unwrapped(parse_json(given, what), what)
    if not isinstance(given, dict):
        raise NotAnObjectError(f"{what} is not a JSON object, and Runpod takes nothing else")
    return given


def _unwrapped(given: Any, what: str) -> Any:
    if not (isinstance(given, dict) and isinstance(given.get("input"), dict) and given.keys() <= _REQUEST_KEYS):
        return given
    if others := sorted(given.keys() - {"input"}):
        raise BadValueError(
            f"{what} looks like a whole request, and rpctl does not send its {', '.join(others)}",
            'Remove that, or, if it is meant for the handler, wrap it all in {"input": ...}.',
        )
    return given["input"]


def parse_json(data: str | bytes, what: str) -> Any:
    """Bytes may be UTF-8 or UTF-16, with or without a byte order mark."""
    try:
        text = data.removeprefix("\ufeff") if isinstance(data, str) else data
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except UnicodeDecodeError:
        raise BadValueError(f"{what} is not UTF-8 or UTF-16 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        syntax = error if isinstance(error, json.JSONDecodeError) else None
        raise NotAnObjectError(f"{what} is not JSON: {error}", syntax) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no {number}")
    return number


def disguised_json(text: str, disguise: Callable[[str], str]) -> str | None:
    """Return the JSON object with each string that could be a secret replaced. None if the text is no JSON object."""

    def disguised(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: disguised(item) for key, item in value.items()}
        if isinstance(value, list):
            return [disguised(item) for item in value]
        return disguise(value) if isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH else value

    try:
        parsed = parse_json(text, "")
        return json.dumps(disguised(parsed)) if isinstance(parsed, dict) else None
    except (BadValueError, RecursionError):
        return None
