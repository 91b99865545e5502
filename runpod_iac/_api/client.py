"""The HTTP client for Runpod's REST v2 API. Every request of rpctl goes through it."""

from __future__ import annotations

import copy
import json
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from runpod_iac._api.answers import Json as Json
from runpod_iac._api.answers import error_of, json_object, weight
from runpod_iac._api.bodies import MIB, BodyTooLargeError, limit_body
from runpod_iac._api.credentials import may_carry_key
from runpod_iac._api.deadline import Deadline, DeadlineError, IdleTimeoutError
from runpod_iac._api.errors import TRY_AGAIN, ApiError, NotSentError, SilenceError, TooLargeError, UnclearError
from runpod_iac._api.network.pool import Pool
from runpod_iac._api.pacing import Pacer, retry_after, used_up
from runpod_iac._api.paging import Pages
from runpod_iac._clock import Clock
from runpod_iac._errors import StoppedError
from runpod_iac._polling import Poller
from runpod_iac._redaction import Redactor
from runpod_iac._version import __version__

POD_URL = "https://{id}-{port}.proxy.runpod.net"
READ_ATTEMPTS = 4
WRITE_GRACE = 1.0
"""Seconds that a management write in flight still gets for its answer after a stop."""

MANAGEMENT_BYTES = 32 * MIB
REPLY_BYTES = 64 * MIB
_CONNECT_ATTEMPTS = 4
_RATE_LIMITED_ATTEMPTS = 10
_MAX_PAGE_SIZE = 1000
_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip, deflate", "User-Agent": f"rpctl/{__version__}"}


class Limits(NamedTuple):
    """The time and size limits of one request. Only streams and large replies need other values than the defaults."""

    seconds: float | None = None
    """The time from looking up the host to the last byte. It may be infinite. The default is the request timeout."""
    idle: float = math.inf
    """The time for the headers to arrive, and then for each piece of the body."""
    size: float | None = None
    """The size of the body after decompression. It may be infinite if the reader keeps only a bounded part."""
    grace: float | None = None
    """The time that a request in flight still gets after a stop. By default only a management write gets any."""


_DEFAULT_LIMITS = Limits()


def item_path(collection: str, id: str) -> str:
    return f"{collection}/{quote(id, safe='')}"


class Api:
    """Sends requests to Runpod, each with a deadline and a size limit. Safe to share between threads.

    Reads are retried here. A write is sent once, and its caller finds out what happened after an UnclearError. After
    any other error, StoppedError included, a management write has had no effect.
    """

    def __init__(
        self,
        origin: str,
        key: str,
        *,
        clock: Clock,
        redact: Redactor,
        transport: httpx.BaseTransport | None = None,
        request_timeout: float = 60,
        wait_timeout: float = 900,
        pod_url: str = POD_URL,
        say: Callable[[str], None] = lambda message: None,
        trace: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.origin = origin
        self.clock = clock
        self.redact = redact.including([key])
        self.request_timeout = request_timeout
        self.wait_timeout = wait_timeout
        self.pod_url = pod_url
        self.say = say
        self.stop: threading.Event | None = None
        self._before_write: Callable[[], None] = lambda: None
        self.key = key
        self._transport = transport
        self._trace = trace
        self._pacer = Pacer(clock, wait_timeout, say)
        self._pool = Pool()

    def stopped_by(self, stop: threading.Event | None) -> Api:
        """Return a copy of the client whose waits and requests end once `stop` is set."""
        view = copy.copy(self)
        view.stop = stop
        return view

    def guarded_by(self, before_write: Callable[[], None]) -> Api:
        """Return a copy of the client that calls `before_write` just before it sends each write."""
        view = copy.copy(self)
        view._before_write = before_write
        return view

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(seconds, self.stop)

    def close(self) -> None:
        self._pool.close()

    def get(
        self,
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        timeout: float | None = None,
        on_unclear: Callable[[], None] | None = None,
    ) -> Json:
        """With `timeout`, all the attempts together get that long. `on_unclear` hears of each that gets no answer."""
        return self._read(path, params, timeout, on_unclear)[0]

    def _read(
        self,
        path: str,
        params: Mapping[str, str] | None,
        timeout: float | None = None,
        on_unclear: Callable[[], None] | None = None,
    ) -> tuple[Json, int]:
        poller = Poller(self, timeout or math.inf, first=0.35, jitter=True)
        while True:
            try:
                limits = Limits(seconds=min(self.request_timeout, poller.left))
                answer, size = self._fetch("GET", path, None, params, limits)
                if answer is None:
                    raise UnclearError(f"Runpod's answer to GET {path} is not a JSON object", TRY_AGAIN)
                return answer, size
            except UnclearError:
                if on_unclear:
                    on_unclear()
                if poller.turns + 1 == READ_ATTEMPTS or not poller.wait() or poller.is_over:
                    raise

    def find(self, path: str) -> Json | None:
        """Like `get`, but None for a 404, and for nothing else."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def listing(self, path: str, key: str, query: Mapping[str, str] | None = None) -> list[Any]:
        """Return the items of every page, or raise. A partial listing would make the missing objects look deleted.

        With a `query`, an answer that is too large is left to the caller, who can ask for less.
        """
        pages, page_size = Pages(path, key), _MAX_PAGE_SIZE
        give_up_at = self.clock.now() + max(self.wait_timeout, READ_ATTEMPTS * self.request_timeout)
        while self.clock.now() < give_up_at:
            params = dict(query or {}) if page_size == _MAX_PAGE_SIZE else {"limit": str(page_size)}
            try:
                pages.add(*self._read(path, params | ({"cursor": pages.cursor} if pages.cursor else {})))
            except ApiError as error:
                if not (error.status == 413 or isinstance(error, TooLargeError)) or page_size == 1 or query:
                    raise
                # A cursor is only good for the parameters that issued it, so start again.
                pages, page_size = Pages(path, key), max(page_size // 4, 1)
                continue
            if pages.cursor is None:
                return pages.items
        raise pages.endless("the time that --wait-timeout allows")

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        params: Mapping[str, str] | None = None,
        timeout: float | None = None,
        limits: Limits = _DEFAULT_LIMITS,
    ) -> Json | None:
        """One request to a path of the API or to a job URL. None if it succeeded without a JSON object."""
        return self._fetch(method, path, body, params, limits._replace(seconds=timeout) if timeout else limits)[0]

    def _fetch(
        self, method: str, path: str, body: Json | None, params: Mapping[str, str] | None, limits: Limits
    ) -> tuple[Json | None, int]:
        is_management = path.startswith("/")
        with self.stream(method, path, body, params=params, limits=limits) as response:
            content = response.read()
            if (size := weight(content)) > (max_bytes := _max_bytes(limits, is_management)):
                raise BodyTooLargeError(max_bytes)
        return json_object(content, is_data=not is_management), size

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        limits: Limits = _DEFAULT_LIMITS,
    ) -> Iterator[httpx.Response]:
        """Yield a successful response whose body is not read yet.

        A 429 has no effect, so any method is retried after it.
        """
        paced = path.startswith("/")
        url = self.origin + path if paced else path
        poller = Poller(self, self.wait_timeout, first=1, longest=8, jitter=True)
        while True:
            with self.exchange(
                method, url, body, params=params, headers=headers, timeout=timeout, limits=limits, paced=paced
            ) as response:
                if response.is_success:
                    yield response
                    return
                # A stream may have no deadline of its own, but its error page must end.
                response.extensions["deadline"].shorten(self.request_timeout)
                error = error_of(response, body, self.redact)
            pause, asked = poller.next_pause(), retry_after(response.headers)
            if error.status != 429 or poller.turns == _RATE_LIMITED_ATTEMPTS or poller.is_over:
                raise error
            if not paced:
                self.sleep(min(asked or pause, self.wait_timeout / _RATE_LIMITED_ATTEMPTS))
            elif asked and asked > poller.left:
                raise used_up(asked)
            else:
                self._pacer.hold(asked or pause)

    @contextmanager
    def exchange(
        self,
        method: str,
        url: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        limits: Limits = _DEFAULT_LIMITS,
        paced: bool = False,
        with_key: bool = True,
    ) -> Iterator[httpx.Response]:
        """The response to one request, whatever its status. Read it inside the `with`.

        A body of bytes is sent as it is, and so is a stream, which needs a Content-Length in `headers`. Any other
        body is sent as JSON. `timeout` is short for `Limits(seconds=...)`.
        """
        request = self._build(method, url, body, params, headers, with_key)
        is_read = method == "GET"
        try:
            response = self._transmit(request, limits._replace(seconds=timeout) if timeout else limits, paced)
            try:
                limit_body(response, response.extensions["deadline"], _max_bytes(limits, paced))
                yield response
            finally:
                response.close()
        except BodyTooLargeError as error:
            message = f"the answer from {request.url.host} is {error}"
            raise (TooLargeError if is_read else UnclearError)(message) from None
        except NotSentError as error:
            if is_read and error.is_transient:
                # For a read this error only means that asking again may help.
                raise UnclearError(error.message, error.remedy) from None
            raise
        except (DeadlineError, httpx.RequestError) as error:
            cause = self.redact(str(error))[:200] or type(error).__name__
            kind = SilenceError if isinstance(error, IdleTimeoutError | httpx.ReadTimeout) else UnclearError
            raise kind(f"no answer from {request.url.host} ({cause})", TRY_AGAIN) from None

    def _build(
        self,
        method: str,
        url: str,
        body: Any,
        params: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        with_key: bool,
    ) -> httpx.Request:
        if with_key and not url.startswith(self.origin + "/") and not may_carry_key(url):
            raise ApiError("The endpoint's URL is not https, so the API key was not sent to it", TRY_AGAIN)
        ours = _HEADERS | ({"Authorization": f"Bearer {self.key}"} if with_key else {})
        try:
            if not isinstance(body, bytes | httpx.SyncByteStream | None):
                text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
                # Half of a surrogate pair has no UTF-8, and its backslash form is its JSON escape.
                body, ours["Content-Type"] = text.encode(errors="backslashreplace"), "application/json"
            merged = httpx.Headers(ours, encoding="utf-8")
            if headers:
                merged.update(httpx.Headers(headers, encoding="utf-8"))
            return httpx.Request(method, url, params=params or None, headers=merged, content=body)
        except (httpx.InvalidURL, ValueError, RecursionError) as error:
            raise NotSentError(f"Couldn't prepare a request: {self.redact(str(error))}", "Check the URL.") from None

    def _transmit(self, request: httpx.Request, limits: Limits, paced: bool) -> httpx.Response:
        # A log sends no headers until it has a line, and must not hold up other requests meanwhile.
        is_counted = paced and limits.idle == math.inf
        if paced:
            self._pacer.acquire(self.stop)
            if not is_counted:
                self._pacer.release({})
        is_write = request.method != "GET"
        grace = (WRITE_GRACE if paced and is_write else 0) if limits.grace is None else limits.grace
        seconds = limits.seconds or self.request_timeout
        deadline = Deadline(seconds, connect=self.request_timeout, idle=limits.idle, stop=self.stop, grace=grace)
        # A transport in this process cannot be interrupted, so it is told how long it may block and how to see a stop.
        request.extensions |= {"timeout": {"read": min(seconds, limits.idle)}, "check_deadline": deadline.check}
        headers: Mapping[str, str] = {}
        sent_at = self.clock.now()
        try:
            response = self._send_write(request, deadline) if is_write else self._send_once(request, deadline)
            headers = response.headers
        except (DeadlineError, NotSentError, httpx.RequestError):
            self._trace(f"{request.method} {request.url.path} no answer")
            raise
        finally:
            if is_counted:
                self._pacer.release(headers, self.clock.now() - sent_at)
            elif paced:
                self._pacer.learn(headers, self.clock.now() - sent_at)
        self._trace(f"{request.method} {request.url.path} {response.status_code}")
        response.request, response.extensions["deadline"] = request, deadline
        return response

    def _send_write(self, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        """Retry a write that could not be sent, because callers do not repeat a write that has clearly failed."""
        poller = Poller(self, deadline.left, first=0.5, jitter=True)
        while True:
            if self.stop and self.stop.is_set():
                raise StoppedError
            self._before_write()
            try:
                return self._send_once(request, deadline)
            except NotSentError as error:
                if (
                    not error.is_transient
                    or poller.turns + 1 == _CONNECT_ATTEMPTS
                    or not poller.wait()
                    or poller.is_over
                ):
                    raise

    def _send_once(self, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        if self._transport is None:
            return self._pool.send(request, deadline)
        deadline.start_sending()
        return self._transport.handle_request(request)


def _max_bytes(limits: Limits, is_management: bool) -> float:
    return limits.size or (MANAGEMENT_BYTES if is_management else REPLY_BYTES)
