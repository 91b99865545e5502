"""Calls endpoints for the Python API."""

from __future__ import annotations

import contextvars
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any, TypeVar

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import UnclearError
from runpod_iac._api.jobs import Job, Queue
from runpod_iac._commands.invoke.batch.model import Item, Result, encoded
from runpod_iac._commands.invoke.endpoints import recent_queue
from runpod_iac._commands.invoke.job import Call, run_job, start_job
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.job_input import job_input
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._redaction import masker
from runpod_iac._stack.model import Stack
from runpod_iac._terminal.payload import within_limit
from runpod_iac._workloads.dev_progress import wait_for_dev
from runpod_iac._workloads.lookup import Deployed

T = TypeVar("T")


def call(session: Session, stack: Stack, address: str, input: Mapping[str, Any]) -> Any:
    """Send one job, and return its output."""
    body, api = _as_json(input), session.api(stack)
    _wait_for_dev(session, stack)
    endpoint = recent_queue(api, stack, session.ledger(stack), address)
    outputs: list[Any] = []
    run_job(api, endpoint, body, lambda output, is_chunk: outputs.append(output), streaming=False)
    return outputs[0]


def spawn(session: Session, stack: Stack, address: str, input: Mapping[str, Any]) -> Handle:
    body, connection = _as_json(input), _connect(session, stack)
    _wait_for_dev(session, stack)
    endpoint = recent_queue(connection.api, stack, session.ledger(stack), address)
    return Handle(connection, start_job(connection.api, endpoint, body))


def find_job(session: Session, stack: Stack, address: str, id: str) -> Handle:
    if not (isinstance(id, str) and id.strip(". ")):
        raise RpctlError(f"{id!r} is not the id of a job.", "Give the `id` of a job that `spawn` returned.")
    connection = _connect(session, stack)
    endpoint = recent_queue(connection.api, stack, session.ledger(stack), address, may_be_paused=True)
    return Handle(connection, Call(connection.api, endpoint, Queue(connection.api, endpoint.live.raw), Job.of({}, id)))


def map_inputs(
    session: Session, stack: Stack, address: str, inputs: Iterable[Mapping[str, Any]], return_exceptions: bool
) -> Generator[Any, None, None]:
    if isinstance(inputs, Mapping | str | bytes):
        raise RpctlError("`map` takes many inputs, and this is one value.", "Give a list or a generator of dicts.")
    connection = _connect(session, stack)
    _wait_for_dev(session, stack)
    endpoint = recent_queue(connection.api, stack, session.ledger(stack), address)
    return _outputs(connection, endpoint, iter(inputs), return_exceptions)


def _outputs(
    connection: _Connection, endpoint: Deployed, inputs: Iterator[Mapping[str, Any]], return_exceptions: bool
) -> Generator[Any, None, None]:
    from runpod_iac._commands.invoke.batch.running import Batch, Shelf

    api, notes = connection.api, deque[str]()
    remedy = f"See {connection.run(lambda: advice.quoted('logs', endpoint.address))}."
    with closing(Shelf()) as shelf:
        batch = connection.run(lambda: Batch(api, endpoint, _items(inputs), shelf, notes.append))
        try:
            with batch:
                for result in batch.in_order(shelf):
                    while notes:
                        warnings.warn(connection.masker.text(notes.popleft()), stacklevel=2)
                    if result and result.error is None:
                        yield result.output
                    elif result:
                        message = f"Input {result.number} failed: {api.redact(result.error or '')}"
                        connection.masker.mask_error(error := RpctlError(message, remedy))
                        if not return_exceptions:
                            raise error
                        yield error
        except RpctlError as error:
            connection.masker.mask_error(error)
            raise


def _items(inputs: Iterator[Mapping[str, Any]]) -> Iterator[Item | Result]:
    for index, input in enumerate(inputs):
        try:
            body = encoded(_as_json(input))
        except RpctlError as error:
            yield Result(index, error=str(error))
        else:
            yield Item(index, body)


class Handle:
    """What is behind a public `Job`."""

    def __init__(self, connection: _Connection, call: Call) -> None:
        self.id = call.job.id
        self._connection = connection
        self._call = call

    def status(self) -> str:
        return self._connection.run(self._call.refresh).status

    def result(self, timeout: float | None) -> Any:
        def wait() -> Any:
            with suppress(UnclearError):
                self._call.refresh()
            deque(self._call.follow(streaming=False, timeout=timeout), maxlen=0)
            return self._call.output()

        return self._connection.run(wait)

    def stream(self) -> Iterator[Any]:
        chunks, end = self._call.follow(streaming=True), object()
        while (chunk := self._connection.run(lambda: next(chunks, end))) is not end:
            yield chunk
        output = self._connection.run(self._call.output)
        if not self._call.last_chunks and output not in (None, []):
            yield output

    def cancel(self) -> None:
        if not self._call.job.has_ended and self._connection.run(self._call.cancel) is False:
            raise RpctlError(f"Job {self.id} could not be cancelled.", "Try again, or see its `status()`.")


class _Connection:
    """A session that stays open while a job or an iterator uses it. In the sandbox, it hosts their workers."""

    def __init__(self, session: Session, api: Api) -> None:
        self.api = api
        self.masker = masker.current()
        self._context = contextvars.copy_context()
        weakref.finalize(self, session.__exit__)

    def run(self, action: Callable[[], T]) -> T:
        """Run it as if within the call that made the connection: advice has its options, and errors are masked."""
        try:
            return self._context.copy().run(action)
        except Exception as error:
            self.masker.mask_error(error)
            raise


_connections: weakref.WeakValueDictionary[tuple[str, ...], _Connection] = weakref.WeakValueDictionary()
_connecting = threading.Lock()


def _connect(session: Session, stack: Stack) -> _Connection:
    """A thousand jobs share one connection, and so one set of sockets. A new one takes the session over."""
    # Opening the sandbox reads its whole account, and it has no key that could have changed.
    api = None if session.settings.sandbox else session.api(stack)
    key = (repr(session.settings), *((api.origin, api.key) if api else ()))
    with _connecting:
        if not (connection := _connections.get(key)):
            connection = _connections[key] = _Connection(session, api or session.api(stack))
        return connection


def _wait_for_dev(session: Session, stack: Stack) -> None:
    if warning := wait_for_dev(session, stack):
        warnings.warn(warning, stacklevel=4)


def _as_json(input: object) -> Json:
    try:
        # Text is not parsed here, as it is on the command line: a program has no reason to pass JSON as text.
        body = job_input(dict(input) if isinstance(input, Mapping) else None, "The input")
        within_limit(encoded(body), "The input")
    except BadValueError as error:
        raise RpctlError(f"{error.message}.", error.remedy) from None
    except (TypeError, ValueError, RecursionError) as error:
        remedy = "Use text, numbers, booleans, None, lists and dicts. Encode bytes with base64."
        raise RpctlError(f"The input cannot be sent as JSON: {error}.", remedy) from None
    return body
