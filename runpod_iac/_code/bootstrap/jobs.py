"""Giving a function or a handler to Runpod's SDK, in a form that answers every job."""

from __future__ import annotations

import asyncio
import functools
import gc
import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from .loading import Entry
from .worker import Supervisor, end_with_parent

_END = object()
# A result above this size that cannot be sent is taken to be too large. Runpod's own limit is several times as high.
_LARGE_RESULT = 1_000_000


def serve_jobs(settings: dict[str, Any], supervisor: Supervisor) -> None:
    # Importing makes many objects and little garbage, so looking for it then is a tenth of the time wasted.
    gc.disable()
    serverless = __import__("runpod").serverless
    gc.enable()
    start_sdk, entry, is_handler = serverless.start, Entry(settings["entry"]), settings["run"] == "handler"

    def start(config: dict[str, Any]) -> None:
        caller = _Caller(entry.find(config.get("handler")), settings, supervisor)
        config = {**config, "handler": caller.stream if caller.is_generator else caller.answer}
        if settings["concurrency"] > 1:
            config["concurrency_modifier"] = lambda current: settings["concurrency"]
        _fail_jobs_with_refused_results()
        supervisor.ready()
        # The SDK forks a heartbeat before the first job, which would outlive a crash and keep the worker listed.
        os.register_at_fork(after_in_child=lambda: None if caller.has_had_job else end_with_parent())
        start_sdk(config)
        sys.exit(0)

    # An existing worker starts the SDK itself, and its settings then hold.
    serverless.start = start if is_handler else lambda config: None
    entry.load(may_be_script=is_handler)
    start({"return_aggregate_stream": True})


def _fail_jobs_with_refused_results() -> None:
    """The SDK only logs a result that Runpod does not take, and the job then waits until it times out."""
    sdk: Any = sys.modules.get("runpod.serverless.modules.rp_http")
    if not (hasattr(sdk, "_transmit") and hasattr(sdk, "JOB_DONE_URL")):
        return
    transmit, results_url = sdk._transmit, sdk.JOB_DONE_URL.partition("$ID")[0]

    async def transmit_or_fail(session: Any, url: str, body: str, *more: Any, **named: Any) -> None:
        try:
            await transmit(session, url, body, *more, **named)
        except Exception:
            if len(body) < _LARGE_RESULT or not url.startswith(results_url) or "status" in json.loads(body):
                raise
            size = len(body.encode()) / 1e6
            reason = f"Runpod did not take the result, which is {size:.1f} MB. Store it, and return its address."
            await transmit(session, url, json.dumps({"error": reason}), *more, **named)

    sdk._transmit = transmit_or_fail


class _Caller:
    """Calls the user's function for a job."""

    def __init__(self, function: Any, settings: dict[str, Any], supervisor: Supervisor) -> None:
        self._function, self._supervisor = function, supervisor
        self._takes_job = settings["run"] == "handler"
        # One job at a time stays in the main thread, where the module has set up such things as torch's modes.
        self._threads = ThreadPoolExecutor(settings["concurrency"]) if settings["concurrency"] > 1 else None
        forms = (function, inspect.unwrap(function), type(function).__call__)
        self.is_generator = any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms)
        self.has_had_job = False

    async def answer(self, job: dict[str, Any]) -> Any:
        with self._running(job):
            result = await self._call(job)
            if inspect.isgenerator(result) or inspect.isasyncgen(result):
                result = [chunk async for chunk in self._chunks(result)]
            return _checked(result)

    async def stream(self, job: dict[str, Any]) -> AsyncIterator[Any]:
        with self._running(job):
            async for chunk in self._chunks(await self._call(job)):
                yield _checked(chunk)

    async def _call(self, job: dict[str, Any]) -> Any:
        call = functools.partial(self._function, job) if self._takes_job else self._with_arguments(job["input"])
        result = await self._run(call)
        return await result if inspect.isawaitable(result) else result

    def _with_arguments(self, given: Any) -> Any:
        if not isinstance(given, (dict, type(None))):
            raise TypeError("The job's input must be an object, whose keys name the function's arguments.")
        # Runpod drops a job whose input is empty, so a function with no parameters has to be sent something.
        takes_none = inspect.isfunction(self._function) and not inspect.signature(self._function).parameters
        return functools.partial(self._function, **({} if takes_none else given or {}))

    async def _chunks(self, source: Any) -> AsyncIterator[Any]:
        if hasattr(source, "__aiter__"):
            async for chunk in source:
                yield chunk
        else:
            # What the decorator of a generator returns may be a list, or any other value.
            chunks = iter(source if isinstance(source, (Iterator, list)) else [source])
            while (chunk := await self._run(functools.partial(next, chunks, _END))) is not _END:
                yield chunk

    async def _run(self, call: Any) -> Any:
        if self._threads:
            return await asyncio.get_running_loop().run_in_executor(self._threads, _without_stop_iteration, call)
        # A handler is called as the SDK calls it.
        return call() if self._takes_job else await _outside_the_loop(call)

    @contextmanager
    def _running(self, job: dict[str, Any]) -> Iterator[None]:
        self.has_had_job = True
        self._supervisor.tell("took", job["id"])
        try:
            yield
        except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
            # The SDK reports none of these. It cancels a job's task itself when the job is cancelled.
            if isinstance(error, asyncio.CancelledError) and getattr(asyncio.current_task(), "cancelling", lambda: 1)():
                raise
            raise RuntimeError(f"The function ended with {error!r}.") from error
        finally:
            self._supervisor.tell("finished", job["id"])


def _outside_the_loop(call: Any) -> asyncio.Future[Any]:
    """Call it in this thread with the SDK's loop out of sight, so that it may use `asyncio.run` as any script can."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def run() -> None:
        if done.cancelled():
            return
        asyncio._set_running_loop(None)
        try:
            done.set_result(_without_stop_iteration(call))
        except BaseException as error:
            done.set_exception(error)
        finally:
            asyncio._set_running_loop(loop)

    loop.call_soon(run)
    return done


def _without_stop_iteration(call: Any) -> Any:
    """A future cannot hold this one exception, and would never finish."""
    try:
        return call()
    except StopIteration as error:
        raise RuntimeError("The function raised StopIteration.") from error


def _checked(result: Any) -> Any:
    """The SDK only logs a result that it cannot send, and the job then waits until it times out."""
    try:
        json.dumps(result, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"The result is not JSON: {error}. Return dicts, lists, text and finite numbers.") from None
    if not isinstance(result, dict):
        return result
    # The SDK takes keys out of the dict that it is given, and Runpod accepts only text as an error.
    reason = result.get("error")
    return {**result, "error": json.dumps(reason)} if reason and not isinstance(reason, str) else dict(result)
