"""Checks what one run adds to its task: the words after `--`, or a function's input."""

from __future__ import annotations

import json
import os
import stat
import sys
from collections.abc import Sequence

from runpod_iac import _advice as advice
from runpod_iac._api.client import Json
from runpod_iac._apply.tasks.wrapper import Request
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.job_input import arguments_in
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._kinds.shared.code_fields import FUNCTION
from runpod_iac._stack.model import Resource
from runpod_iac._terminal import terminal

_MAX_CREATE_BYTES = 102_400
_ROOM_FOR_HARDWARE = 500


def returns_value(task: Resource) -> bool:
    return FUNCTION.path in task.options


def request_for(task: Resource, words: Sequence[str], input: str | None, *, is_detached: bool) -> Request:
    """`input` is the argument of --input."""
    if returns_value(task) and words:
        remedy = """Give its arguments as JSON, such as --input '{"epochs": 3}'."""
        raise RpctlError(f"{task.address} is a function, so it takes no words after --.", remedy)
    if input is not None and not returns_value(task):
        remedy = "Put its arguments after --, or give the task a `function`."
        raise RpctlError(f"{task.address} runs a command, so it takes no --input.", remedy)
    for position, word in enumerate(words, 1):
        if word.encode(errors="replace").decode() != word:
            raise RpctlError(f"Word {position} after -- is not UTF-8 text.", "Runpod takes nothing else.")
    return Request(words, _input(input) if returns_value(task) else None, is_detached)


def _input(argument: str | None) -> Json:
    """A function may need no input. So standard input, which CI leaves open and a loop needs, is read only if named."""
    from runpod_iac._terminal.payload import given_input

    if argument is None:
        if _is_stdin_redirected():
            terminal.err("The function gets no input. To give it standard input, pass --input -")
        return {}
    try:
        return arguments_in(*given) if (given := given_input(argument)) else {}
    except BadValueError as error:
        raise RpctlError(f"{error.message}.", error.remedy) from None


def _is_stdin_redirected() -> bool:
    """Whether it is a pipe or a file, and not a terminal or the null device."""
    try:
        return not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError, AttributeError):
        return False


def refuse_if_too_large(kind: Kind, wrapped: Values, request: Request) -> None:
    """The input and the words travel in the request that creates the pod, with the code."""
    if not (request.input or request.arguments):
        return
    body = kind.body(wrapped, wrapped.keys(), None)
    size = len(json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode(errors="replace"))
    if (excess := size + _ROOM_FOR_HARDWARE - _MAX_CREATE_BYTES) > 0:
        what = "input is" if request.input else "words after -- are"
        raise RpctlError(
            f"The {what} {excess:,} bytes too large. Runpod takes {_MAX_CREATE_BYTES:,} for a whole pod.",
            f"Copy the data to a volume of the task with {advice.quoted('cp')}, and pass its path.",
        )
