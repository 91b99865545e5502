"""Calls the function of a task once, and leaves its result in a file for the task's wrapper to pass on."""

from __future__ import annotations

import asyncio
import base64
import faulthandler
import inspect
import json
import os
import site
import sys
import zlib
from typing import Any

from .loading import Entry
from .reporting import StartError, job_traceback, notes, say
from .results import as_json

# The wrapper prints the file in blocks of this size, so that no other output can land in the middle of a line.
_LINE_LENGTH = 2000
_MAX_LINES = 25_000
_SHOWN_LENGTH = 2000


def main() -> None:
    settings = json.loads(sys.argv[2])
    del sys.argv[1:]
    notes.extend(settings["notes"])
    token, path = os.environ.pop("RPCTL_TASK_RESULT").split(" ", 1)
    given = json.loads(os.environ.pop("RPCTL_TASK_INPUT"))
    faulthandler.enable()
    site.addsitedir(settings["packages"])
    try:
        entry = Entry(settings["entry"])
        entry.load()
        function = entry.find()
    except Exception as error:
        sys.exit("rpctl: " + StartError.of(error).text)
    try:
        result = _call(function, given)
    except SystemExit as ending:
        sys.exit(ending.code or "rpctl: The function called sys.exit, so it returned nothing.")
    except BaseException:
        sys.exit(job_traceback())
    try:
        _save(as_json(result), token, path)
    except (TypeError, OSError) as error:
        # The run may have taken hours, so what it found is at least in the log.
        say(f"The function returned: {_start_of(result)}")
        sys.exit(f"rpctl: Couldn't keep the result. {error}")


def _call(function: Any, given: dict[str, Any]) -> Any:
    result = function(**given)
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        result = asyncio.run(_awaited(result))
    return list(result) if inspect.isgenerator(result) else result


async def _awaited(result: Any) -> Any:
    result = await result if inspect.isawaitable(result) else result
    return [chunk async for chunk in result] if inspect.isasyncgen(result) else result


def _start_of(result: Any) -> str:
    """Cut at a space, because half of a secret would not be masked."""
    text = repr(result)
    return text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH].rpartition(" ")[0] + " ..."


def _save(result: Any, token: str, path: str) -> None:
    """Each line has its number and the count of lines, and zlib adds a checksum."""
    text = base64.b64encode(zlib.compress(json.dumps(result).encode())).decode()
    line = "RPCTL_TASK_RESULT " + token + " {:05} {:05} {}\n"
    room = _LINE_LENGTH - len(line.format(0, 0, ""))
    starts = range(0, len(text), room)
    if len(starts) > _MAX_LINES:
        raise OSError("It is too large. Write the data to a volume, and return its path.")
    with open(path, "w") as file:
        file.writelines(line.format(at // room, len(starts), text[at : at + room]) for at in starts)
