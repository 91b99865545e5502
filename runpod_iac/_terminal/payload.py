"""Reads the data that `invoke` and `run` send, from an argument, a file or standard input."""

from __future__ import annotations

import select
import sys
from pathlib import Path
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types import job_input as inputs
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._terminal import terminal

_MAX_BYTES = 32 << 20
_EXAMPLE = """Write it like --input '{"prompt": "hello"}', or put it in a file and pass --input @FILE."""
_STDIN_WAIT_SECONDS = 1.0


def job_input(argument: str | None) -> Json:
    if (given := given_input(argument)) is None:
        raise RpctlError("A job needs input.", _EXAMPLE)
    try:
        return inputs.job_input(*given)
    except BadValueError as error:
        raise RpctlError(f"{error.message}.", error.remedy) from None


def json_body(argument: str | None, method: str | None) -> Any:
    """Return the JSON body, or None. Scripts often leave standard input open, and a GET must not wait for it."""
    needs_body = (method or "").upper() in ("POST", "PUT", "PATCH")
    if argument is None and not needs_body and (method or not _is_stdin_ready()):
        return None
    try:
        return None if (given := given_input(argument)) is None else inputs.parse_json(*given)
    except BadValueError as error:
        remedy = "To send bytes as they are, use --data @FILE. To upload a file, use --form NAME=@FILE."
        raise RpctlError(f"{error.message}.", remedy) from None


def read_file(path: str) -> bytes:
    """Read a file, or standard input if the path is `-`."""
    try:
        if path == "-":
            return within_limit(_standard_input(), "Standard input")
        with Path(path).expanduser().open("rb") as file:
            return within_limit(file.read(_MAX_BYTES + 1), path)
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RpctlError(f"Couldn't read {path}: {reason}.", "Check the path after the @.") from None


def within_limit(data: bytes, what: str) -> bytes:
    if len(data) > _MAX_BYTES:
        raise RpctlError(f"{what} is larger than Runpod takes.", "Put the data in storage, and send its URL.")
    return data


def given_input(argument: str | None) -> tuple[bytes, str] | None:
    """Return the bytes of `--input`, and the name of their source for error messages."""
    if argument is None:
        if sys.stdin is not None and not _is_stdin_ready():
            terminal.err("Waiting for the input on standard input. To give it here instead, pass --input.")
        data = b"" if sys.stdin is None or sys.stdin.isatty() else read_file("-")
        return (data, "Standard input") if data.strip() else None
    if argument in ("-", "@-"):
        return read_file("-"), "Standard input"
    if argument.startswith("@"):
        return read_file(argument[1:]), argument[1:]
    if argument.endswith(".json") and not argument.lstrip().startswith(("{", "[", '"')):
        raise RpctlError("--input takes JSON, and this is the name of a file.", "Put an @ before it: --input @FILE.")
    return argument.encode(errors="surrogateescape"), "--input"


def _is_stdin_ready() -> bool:
    try:
        return sys.stdin.isatty() or bool(select.select([sys.stdin], [], [], _STDIN_WAIT_SECONDS)[0])
    except (OSError, ValueError, AttributeError):
        return True


def _standard_input() -> bytes:
    try:
        return sys.stdin.buffer.read(_MAX_BYTES + 1)
    except (OSError, ValueError, AttributeError):
        return b""
