"""Giving a function or a handler to Runpod's SDK, in a form that answers every job."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from . import sdk
from .channel import Supervisor, end_with_parent
from .loading import Entry
from .reporting import StartError
from .results import as_json

_END = object()


def serve_jobs(settings: dict[str, Any], supervisor: Supervisor) -> None:
    entry, is_handler = Entry(settings["entry"]), settings["run"] == "handler"
    start_sdk: Any = None

    def start(config: dict[str, Any]) -> None:
        if not callable(config.get("handler")):
            raise StartError("Runpod's SDK was started without a `handler` that can be called.")
        caller = _Caller(config["handler"], settings, supervisor)
        config = {**config, "handler": caller.stream if caller.is_generator else caller.answer}
        if settings["concurrency"] > 1:
            config["concurrency_modifier"] = lambda current: settings["concurrency"]
        entry.register()
        sdk.adjust(uses_torch=any(name in sys.modules or name in entry.words for name in ("torch", "cupy")))
        supervisor.ready()
        # The SDK forks a heartbeat before the first job, which would outlive a crash and keep the worker listed.
        os.register_at_fork(after_in_child=lambda: None if caller.has_had_job else end_with_parent())
        start_sdk(config)

    def take_over(serverless: Any) -> None:
        nonlocal start_sdk
        # An existing worker starts the SDK itself, and its handler and settings then hold.
        start_sdk, serverless.start = serverless.start, start if is_handler else lambda config: None

    sdk.on_import(take_over)
    is_script = is_handler and entry.is_script
    if not is_script:
        # Its author has never run it with the SDK, so the user's modules must not hide those that the SDK needs.
        __import__("runpod.serverless")
    entry.load(as_main=is_script)
    if supervisor.is_told_ready:
        return
    if not entry.attribute:
        raise StartError(
            f"{entry.text} ended without starting Runpod's SDK. Call `runpod.serverless.start` in it, "
            f'or name its function, as in handler = "{entry.text}:handler".'
        )
    if not start_sdk:
        __import__("runpod.serverless")
    start({"handler": entry.find(), "return_aggregate_stream": True})


class _Caller:
    """Calls the user's function for a job."""

    def __init__(self, function: Any, settings: dict[str, Any], supervisor: Supervisor) -> None:
        self._function, self._supervisor = function, supervisor
        self._takes_job, self._concurrency = settings["run"] == "handler", settings["concurrency"]
        # One job at a time stays in the main thread, where the module has set up such things as torch's modes.
        self._threads = ThreadPoolExecutor(self._concurrency) if self._concurrency > 1 else None
        forms = (function, inspect.unwrap(function), type(function).__call__)
        self.is_generator = any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms)
        self.has_had_job = False

    async def answer(self, job: dict[str, Any]) -> Any:
        with self._running(job):
            return await (self._pack(job) or self.result(job))

    async def stream(self, job: dict[str, Any]) -> AsyncIterator[Any]:
        with self._running(job):
            if pack := self._pack(job):
                yield await pack
            else:
                async for chunk in self.chunks(job):
                    yield chunk

    async def result(self, job: dict[str, Any]) -> Any:
        with _reporting_exits():
            result = await self._call(job)
            if inspect.isgenerator(result) or inspect.isasyncgen(result):
                result = [chunk async for chunk in self._chunks(result)]
            return _checked(result)

    async def chunks(self, job: dict[str, Any]) -> AsyncIterator[Any]:
        with _reporting_exits():
            async for chunk in self._chunks(await self._call(job)):
                yield _checked(chunk)

    def abandon_threads(self) -> None:
        """Later calls get new threads, because one of these may hang for ever."""
        self._threads = self._threads and ThreadPoolExecutor(self._concurrency)

    def _pack(self, job: dict[str, Any]) -> Any:
        if self._takes_job or not (isinstance(job["input"], dict) and "rpctl.pack" in job["input"]):
            return None
        from . import packs

        return packs.run(job, self)

    async def _call(self, job: dict[str, Any]) -> Any:
        call = functools.partial(self._function, job) if self._takes_job else self._with_arguments(job["input"])
        result = await self._run(call)
        return await result if inspect.isawaitable(result) else result

    def _with_arguments(self, given: Any) -> Any:
        if not isinstance(given, (dict, type(None))):
            raise TypeError("The job's input must be an object, whose keys name the function's arguments.")
        # Runpod drops a job whose input is empty, so a function with no parameters has to be sent something.
        is_plain = inspect.isfunction(self._function) or inspect.ismethod(self._function)
        takes_none = is_plain and not inspect.signature(self._function).parameters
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
        finally:
            self._supervisor.tell("finished", job["id"])


@contextmanager
def _reporting_exits() -> Iterator[None]:
    try:
        yield
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        # The SDK reports none of these. It cancels a job's task itself when the job is cancelled.
        if isinstance(error, asyncio.CancelledError) and getattr(asyncio.current_task(), "cancelling", lambda: 1)():
            raise
        raise RuntimeError(f"The function ended with {error!r}.") from error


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
    result = as_json(result)
    if not isinstance(result, dict):
        return result
    # The SDK takes keys out of the dict that it is given, and Runpod accepts only text as an error.
    reason = result.get("error")
    return {**result, "error": json.dumps(reason)} if reason and not isinstance(reason, str) else dict(result)
