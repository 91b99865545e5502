"""What `invoke` sends: JSON from an argument, a file or standard input."""

from __future__ import annotations

import json
import select
import sys
from pathlib import Path
from typing import Any, NoReturn

from runpod_iac._errors import RpctlError

_LARGEST = 32 << 20
_ENVELOPE = {"input", "webhook", "policy", "s3Config"}
_EXAMPLE = """Write it like --input '{"prompt": "hello"}', or put it in a file and pass --input @FILE."""
_PATIENCE_FOR_A_PIPE = 1.0


def job_input(argument: str | None) -> Any:
    """The value of the job's `input`. Runpod's examples wrap it in {"input": ...}, so that form is taken too."""
    if (given := _read(argument)) is None:
        raise RpctlError("A job needs input.", _EXAMPLE)
    if not (isinstance(given, dict) and isinstance(given.get("input"), dict) and given.keys() <= _ENVELOPE):
        return given
    if others := sorted(given.keys() - {"input"}):
        raise RpctlError(
            f"The input looks like a whole request, and rpctl does not send its {', '.join(others)}.",
            'Remove that, or, if it is meant for the handler, wrap it all in {"input": ...}.',
        )
    return given["input"]


def request_body(argument: str | None, method: str | None) -> Any:
    """None for no body. Scripts often leave standard input open, and a plain GET must not hang on it."""
    needs_body = (method or "").upper() in ("POST", "PUT", "PATCH")
    if argument is None and not needs_body and (method or not _is_stdin_ready()):
        return None
    return _read(argument)


def _is_stdin_ready() -> bool:
    try:
        return sys.stdin.isatty() or bool(select.select([sys.stdin], [], [], _PATIENCE_FOR_A_PIPE)[0])
    except (OSError, ValueError, AttributeError):
        return True


def _read(argument: str | None) -> Any:
    if argument is None:
        data = b"" if sys.stdin is None or sys.stdin.isatty() else _standard_input()
        return _parse(data, "Standard input") if data.strip() else None
    if argument in ("-", "@-"):
        return _parse(_standard_input(), "Standard input")
    if not argument.startswith("@"):
        return _parse(argument.removeprefix("\ufeff"), "--input")
    try:
        with Path(argument[1:]).expanduser().open("rb") as file:
            return _parse(file.read(_LARGEST + 1), argument[1:])
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RpctlError(f"Couldn't read {argument[1:]}: {reason}.", "Check the path after the @.") from None


def _standard_input() -> bytes:
    try:
        return sys.stdin.buffer.read(_LARGEST + 1)
    except (OSError, ValueError, AttributeError):
        return b""


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"JSON has no {word}")


def _parse(data: str | bytes, what: str) -> Any:
    """Given bytes, `json` itself recognises a BOM and UTF-16."""
    if len(data) > _LARGEST:
        raise RpctlError(f"{what} is larger than Runpod takes.", "Put the data in storage, and send its URL.")
    try:
        return json.loads(data, parse_constant=_refuse_constant)
    except UnicodeDecodeError:
        raise RpctlError(f"{what} is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise RpctlError(f"{what} is not JSON: {error}.", _EXAMPLE) from None
