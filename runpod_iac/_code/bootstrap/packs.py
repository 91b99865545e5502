"""Running a pack, which is one job that holds several inputs of a function.

The job's input is `{"rpctl.pack": {"inputs", "seconds", "timeout"}}`. No input starts after `seconds`, and `timeout`
is the endpoint's limit for a job. The answer is `{"rpctl.results": [...], "seconds"}`, with an entry for each input
that started: `{"output"}`, `{"error"}`, or `{"error", "again"}` if the pack may be to blame for that error.

Each entry also goes to a file at once, so that the supervisor can answer if this process dies.
"""

from __future__ import annotations

import asyncio
import faulthandler
import json
import os
import time
from typing import Any

from .reporting import StartError, job_traceback
from .results import encoded

# Runpod takes a result of 10 MB. A pack stops well before that, since the size of the next result is not known.
_ENOUGH_BYTES, _MAX_BYTES = 2_000_000, 8_000_000
_MAX_ERROR_BYTES = 200_000
_LATE = {"error": "executionTimeout exceeded", "again": "late"}

_deadlines: dict[str, float] = {}
_failures_owed = 0.0


async def run(job: dict[str, Any], caller: Any) -> dict[str, Any]:
    pack, began, size, refresh = job["input"]["rpctl.pack"], time.monotonic(), 0, False
    timeout, is_shared = pack["timeout"], len(pack["inputs"]) > 1
    # The results so far must be sent before Runpod gives up on the job. A lone input has none, and gets all the time.
    deadline = began + (timeout - min(timeout / 5, 10) if is_shared else timeout + 2)
    give_up_at = deadline - min(timeout / 10, 1)
    path = _path(job["id"])
    try:
        with open(path, "wb", buffering=0) as file:
            file.write(b"%f\n" % deadline)
            _deadlines[path] = deadline
            _watch()
            for given in pack["inputs"] if _failures_owed < 1 else []:
                task = asyncio.ensure_future(_entry(caller, given))
                try:
                    await asyncio.wait([task], timeout=give_up_at - time.monotonic())
                finally:
                    if task.cancel() and time.monotonic() > began + timeout / 2:
                        caller.abandon_threads()
                entry = task.result() if task.done() and not task.cancelled() else _LATE
                refresh = bool(entry.pop("refresh_worker", None))
                line = encoded(entry)
                size += len(line)
                if size > _MAX_BYTES and is_shared:
                    line = encoded({"error": "", "again": "large"})
                file.write(line + b"\n")
                if refresh or entry is _LATE or size > _ENOUGH_BYTES or time.monotonic() > began + pack["seconds"]:
                    break
        answer = _answer(_read(path)[1:], time.monotonic() - began)
        return {**answer, "refresh_worker": True} if refresh else answer
    finally:
        _deadlines.pop(path, None)
        _watch()
        os.remove(path)


def salvage(job_id: str, error: StartError, was_alone: bool) -> dict[str, Any] | None:
    """What to post for a job whose process has died, or None if it was no pack."""
    try:
        deadline, *entries = _read(_path(job_id))
        os.remove(_path(job_id))
    except (OSError, ValueError):
        return None
    last: dict[str, Any] = {"error": {"error_message": error.message, "error_traceback": error.report}}
    if time.monotonic() >= deadline:
        last = _LATE
    elif not was_alone:
        last["again"] = "crash"
    answer = _answer([*entries, last], 0)
    return answer if "error" in answer else {"output": answer}


async def _entry(caller: Any, given: Any) -> dict[str, Any]:
    """Call the function, and treat what comes of it as Runpod's SDK would if this input had a job of its own."""
    job = {"input": given}
    try:
        if caller.is_generator:
            chunks = []
            async for chunk in caller.chunks(job):
                if isinstance(chunk, dict) and chunk.get("error"):
                    return {"error": chunk["error"]}
                chunks.append(chunk)
            return {"output": chunks}
        result = await caller.result(job)
    except Exception as error:
        message, trace = (text.encode(errors="replace").decode() for text in (str(error), job_traceback()))
        if caller.is_generator:
            return {"error": f"handler: {message} \ntraceback: {trace}"}
        return {"error": {"error_message": message, "error_traceback": trace}}
    if not isinstance(result, dict):
        return {"output": result}
    reason, refresh = result.pop("error", None), result.pop("refresh_worker", None)
    return {**({"error": reason} if reason else {"output": result or None}), "refresh_worker": refresh}


def _answer(entries: list[Any], seconds: float) -> dict[str, Any]:
    """Runpod counts jobs, and releases are judged by its counts. So about as large a share of packs fails as of inputs.

    Runpod may keep only a part of a failed job, so a pack with a good result never fails. A later pack fails in its
    place before it has run anything, and the client sends that one again.
    """
    global _failures_owed
    answer = {"rpctl.results": entries, "seconds": seconds}
    good = sum("output" in entry for entry in entries)
    text = json.dumps({"error_message": "Packed inputs failed.", **answer})
    if good or len(text) > _MAX_ERROR_BYTES:
        _failures_owed = min(_failures_owed + (len(entries) - good) / (good or 0.5), 2)
        return answer
    _failures_owed -= not entries
    return {"error": text}


def _watch() -> None:
    """End this process at the first deadline. This timer needs no GIL, so it also ends a function that holds it."""
    if _deadlines:
        faulthandler.dump_traceback_later(max(min(_deadlines.values()) - time.monotonic(), 0.01), file=2, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _path(job_id: str) -> str:
    return f"{os.path.dirname(__file__)}/{job_id.encode().hex()[-200:]}"


def _read(path: str) -> list[Any]:
    with open(path, "rb") as file:
        return [json.loads(line) for line in file if line.endswith(b"\n")]
