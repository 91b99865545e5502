"""Turning the bytes of an answer into JSON that is safe to work with, or into an error."""

from __future__ import annotations

import gc
import json
import math
import re
from typing import Any

import httpx

from runpod_iac._api.errors import TRY_AGAIN, ApiError, UnclearError, refusal
from runpod_iac._redaction import Redactor

Json = dict[str, Any]

DEEPEST = 100
TOO_DEEP = "(nested too deeply)"
_CONTAINER_WEIGHT = 32
_FEW_CONTAINERS = 50_000
_MAX_QUANTITY = 2.0**64
_MAX_QUANTITY_DIGITS = 20
_MAX_INTEGER_DIGITS = 4000  # Python refuses to read or print one of over 4,300 digits.
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])', re.DOTALL)
_NEXT_STRING_WITH_BRACKETS = re.compile(rb'(?:[^"]++|"(?:[^"\\\[{]++|\\.)*+")*+("(?:[^"\\]++|\\.)*+"?)?', re.DOTALL)

_MAX_ERROR_BYTES = 256 * 1024
_MAX_DETAIL_LENGTH = 600
# A script that is never closed runs to the end, so that the rest of the page is not searched again for each one.
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.DOTALL | re.IGNORECASE)


def weight(content: bytes) -> int:
    """Return the size that counts against a limit. A list or an object takes far more memory than its two brackets."""
    containers = _containers(content)
    # A bracket inside a string takes no more memory than a letter. Telling them apart is slow, and seldom matters.
    if containers > _FEW_CONTAINERS:
        containers -= sum(_containers(match[1] or b"") for match in _NEXT_STRING_WITH_BRACKETS.finditer(content))
    return len(content) + _CONTAINER_WEIGHT * containers


def _containers(content: bytes) -> int:
    return content.count(b"{") + content.count(b"[")


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


_DATA = json.JSONDecoder(
    parse_constant=_finite,
    parse_float=_finite,
    parse_int=lambda text: int(text) if len(text) <= _MAX_INTEGER_DIGITS else None,
)
_QUANTITIES = json.JSONDecoder(
    parse_constant=_finite,
    parse_float=lambda text: number if abs(number := float(text)) <= _MAX_QUANTITY else None,
    parse_int=lambda text: int(text) if len(text) <= _MAX_QUANTITY_DIGITS else None,
)


def json_object(content: bytes, *, is_data: bool = False) -> Json | None:
    """The JSON object in `content`, or None if it holds none.

    One odd value must not lose the rest of an answer, or crash later code. So NaN, infinity and numbers too large to be
    a count or a price become null, and values that are nested too deeply become a short text. Large numbers are kept in
    a job's result (`is_data`), which is only passed on.
    """
    decoder = _DATA if is_data else _QUANTITIES
    text = content.decode("utf-8-sig", errors="replace")
    try:
        try:
            parsed = decoder.decode(text)
            is_too_deep = _is_too_deep(parsed)
        except RecursionError:
            is_too_deep = True
        if is_too_deep:
            parsed = decoder.decode(_without_deep_values(text))
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        # This collects the items of a level's lists and objects, many times as fast as a loop.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(item, dict | list) for item in level)


def _without_deep_values(text: str) -> str:
    kept, depth, keep_from = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token.lastgroup == "opens":
            depth += 1
            if depth == DEEPEST + 1:
                kept += [text[keep_from : token.start()], f'"{TOO_DEEP}"']
                keep_from = len(text)
        elif token.lastgroup == "closes":
            depth -= 1
            if depth == DEEPEST:
                keep_from = token.end()
    return "".join([*kept, text[keep_from:]])


def error_of(response: httpx.Response, sent: Any, redact: Redactor) -> ApiError:
    """The error that a failed response stands for. `sent` is the request's body. Only the answer's start is read."""
    status, content = response.status_code, bytearray()
    for piece in response.iter_bytes():
        content += piece
        if len(content) >= _MAX_ERROR_BYTES:
            break
    if problem := json_object(bytes(content)):
        detail = str(problem.get("detail") or problem.get("error") or problem.get("title") or "")
        if isinstance(problem.get("errors"), list):
            detail += " " + "; ".join(map(str, problem["errors"]))
    else:
        detail = content[:_MAX_ERROR_BYTES].decode(errors="replace")
    # Removing markup and spaces can split a secret or join one, so the text is masked both before and after.
    redact = redact.including(_private_parts(sent))
    detail = redact(detail) if problem else f"HTTP {status} {_MARKUP.sub(' ', redact(detail))}"
    detail = redact(" ".join(detail.split()))[:_MAX_DETAIL_LENGTH] or f"HTTP {status}"
    if status >= 500 or status == 408:
        return UnclearError(f"{detail} (HTTP {status})" if problem else detail, TRY_AGAIN, status)
    return refusal(status, detail, is_json=bool(problem))


def _private_parts(body: Any) -> list[str]:
    """Return the parts of a request to mask if an error echoes it.

    They may hold secrets that the stack does not know.
    """
    if not isinstance(body, dict):
        return []
    env = body.get("env")
    values = [*(env.values() if isinstance(env, dict) else ()), body.get("args")]
    return [text for text in map(str, values) if len(text) >= 8]
