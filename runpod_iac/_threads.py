"""Runs calls in parallel."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class ThreadPool(ThreadPoolExecutor):
    """A thread pool for calls that only read. Ctrl-C does not wait for those that are still running."""

    def submit(self, call: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> Future[T]:
        # The context holds the options that advised commands repeat.
        context = contextvars.copy_context()
        return super().submit(lambda: context.run(call, *arguments, **keywords))

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> Literal[False]:
        is_interrupted = kind is not None and not issubclass(kind, Exception)
        self.shutdown(wait=not is_interrupted, cancel_futures=kind is not None)
        return False
