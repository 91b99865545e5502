"""The HTTP client for Runpod's REST v2 API."""

from __future__ import annotations

import copy
import json
import random
import re
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import quote

import httpx

from runpod_iac._api.credentials import may_carry_key
from runpod_iac._api.errors import ApiError, UnclearError, refusal
from runpod_iac._api.pacing import Pacer
from runpod_iac._clock import Clock
from runpod_iac._errors import StoppedError
from runpod_iac._redaction import Redactor
from runpod_iac._version import __version__

Json = dict[str, Any]

POD_URL = "https://{id}-{port}.proxy.runpod.net"
READ_ATTEMPTS = 4
_RATE_LIMITED_ATTEMPTS = 10
_LARGEST_PAGE = 1000
_LONGEST_DETAIL = 600
_LONGEST_PAGE_READ = 20_000
_MARKUP = re.compile(r"<(script|style)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)


def backoff(attempt: int) -> float:
    """Seconds to wait after the given attempt, counted from 1, with jitter."""
    return min(0.25 * 2.0 ** (attempt - 1), 4.0) * random.uniform(0.5, 1.0)


def item_path(collection: str, id: str) -> str:
    return f"{collection}/{quote(id, safe='')}"


@cache
def _ssl_context(secure: bool) -> ssl.SSLContext:
    # Loading the trust store is slow, so it is done once, and not at all for loopback.
    return httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Api:
    """Safe to share between threads. Reads are retried here; a write is sent once, and its caller settles doubt."""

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
        self.redact = redact.knowing([key])
        self.request_timeout = request_timeout
        self.wait_timeout = wait_timeout
        self.pod_url = pod_url
        self.say = say
        self.stop: threading.Event | None = None
        self._before_write: Callable[[], None] = lambda: None
        self._key = key
        self._transport = transport
        self._trace = trace
        self._pacer = Pacer(clock, wait_timeout, say)
        self._clients: dict[tuple[int, bool], httpx.Client] = {}
        self._opening = threading.Lock()

    def stopped_by(self, stop: threading.Event | None) -> Api:
        """The same client, whose waits end and whose writes are withheld once `stop` is set."""
        view = copy.copy(self)
        view.stop = stop
        return view

    def guarded_by(self, before_write: Callable[[], None]) -> Api:
        """The same client, which calls `before_write` at the last moment before each write."""
        view = copy.copy(self)
        view._before_write = before_write
        return view

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(seconds, self.stop)

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()

    def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        attempt = 0
        while True:
            attempt += 1
            try:
                if (answer := self.send("GET", path, params=params)) is None:
                    raise UnclearError(f"Runpod's answer to GET {path} is not a JSON object", _TRY_AGAIN)
                return answer
            except UnclearError:
                if attempt == READ_ATTEMPTS:
                    raise
                self.sleep(backoff(attempt))

    def find(self, path: str) -> Json | None:
        """Like `get`, but None for a 404, and for nothing else."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def listing(self, path: str, key: str) -> list[Any]:
        """Every page, or an error: part of a listing would make the rest look deleted."""
        items: list[Any] = []
        params: dict[str, str] = {}
        cursors: set[str] = set()
        while True:
            try:
                page = self.get(path, params)
            except ApiError as error:
                limit = int(params.get("limit", _LARGEST_PAGE))
                if error.status != 413 or limit == 1:
                    raise
                # A cursor is only good for the parameters that issued it, so start again.
                items, params, cursors = [], {"limit": str(max(limit // 4, 1))}, set()
                continue
            found, paging = page.get(key), page.get("pagination") or {}
            if not (isinstance(found, list | None) and isinstance(paging, dict) and (key in page or paging)):
                raise ApiError(f"Runpod's answer to GET {path} holds no list of {key}", _TRY_AGAIN)
            items += found or []
            cursor = paging.get("nextCursor")
            if not paging.get("hasNextPage", cursor):
                return items
            if not cursor or cursor in cursors:
                raise ApiError(f"Runpod's listing of {path} broke off before its last page", _TRY_AGAIN)
            cursors.add(cursor)
            params = {**params, "cursor": cursor}

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        params: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Json | None:
        """One request to a path of the API or to a job URL. None if it succeeded without a JSON object."""
        with self.stream(method, path, body, params=params, timeout=timeout) as response:
            return _json_object(response.read())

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
    ) -> Iterator[httpx.Response]:
        """A successful response whose body is still to be read. A 429 had no effect, so any method is resent."""
        paced = path.startswith("/")
        for attempt in range(1, _RATE_LIMITED_ATTEMPTS + 1):
            url = self.origin + path if paced else path
            with self.exchange(
                method, url, body, params=params, headers=headers, timeout=timeout, paced=paced
            ) as response:
                if response.is_success:
                    yield response
                    return
                response.read()
            if response.status_code != 429 or attempt == _RATE_LIMITED_ATTEMPTS:
                raise self._error(response, body)
            retry_after = response.headers.get("retry-after", "").strip()
            seconds = max(int(retry_after), 0.25) if retry_after.isdecimal() else 2 * backoff(attempt + 1)
            if paced:
                self._pacer.hold(seconds)
            else:
                self.sleep(min(seconds, self.wait_timeout / _RATE_LIMITED_ATTEMPTS))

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
        paced: bool = False,
        with_key: bool = True,
    ) -> Iterator[httpx.Response]:
        """The response to one request, whatever its status."""
        if with_key and not may_carry_key(url):
            raise ApiError("The endpoint's URL is not https, so the API key was not sent to it", _TRY_AGAIN)
        sent = {"Authorization": f"Bearer {self._key}"} if with_key else {}
        try:
            client = self._client(secure=url.startswith("https:") and not self._transport)
            request = client.build_request(
                method,
                url,
                json=body,
                params=params or None,
                headers={**sent, **(headers or {})},
                timeout=timeout or self.request_timeout,
            )
        except (httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            raise ApiError(
                f"Couldn't prepare a request: {self.redact(str(error))}",
                "Check the URL, and the proxy and certificate variables of this shell.",
            ) from None
        try:
            response = self._transmit(client, request, paced)
            try:
                yield response
            finally:
                response.close()
        except httpx.RequestError as error:
            cause = self.redact(f"{type(error).__name__}: {error}".rstrip(": "))
            raise UnclearError(f"no answer from {request.url.host} ({cause})", _TRY_AGAIN) from None

    def _transmit(self, client: httpx.Client, request: httpx.Request, paced: bool) -> httpx.Response:
        if paced:
            self._pacer.acquire(self.stop)
        headers: Mapping[str, str] = {}
        try:
            if request.method != "GET":
                if self.stop and self.stop.is_set():
                    raise StoppedError
                self._before_write()
            response = client.send(request, stream=True)
            headers = response.headers
        except httpx.RequestError:
            self._trace(f"{request.method} {request.url.path} no answer")
            raise
        finally:
            if paced:
                self._pacer.release(headers)
        self._trace(f"{request.method} {request.url.path} {response.status_code}")
        return response

    def _client(self, secure: bool) -> httpx.Client:
        # A client per thread is faster than one pool that every thread contends for.
        slot = (threading.get_ident(), secure)
        if slot not in self._clients:
            with self._opening:
                self._clients[slot] = httpx.Client(
                    transport=self._transport,
                    verify=_ssl_context(secure),
                    trust_env=secure,
                    headers={"User-Agent": f"rpctl/{__version__}"},
                )
        return self._clients[slot]

    def _error(self, response: httpx.Response, sent: Json | None) -> ApiError:
        status = response.status_code
        if problem := _json_object(response.content):
            detail = str(problem.get("detail") or problem.get("error") or problem.get("title") or "")
            if isinstance(problem.get("errors"), list):
                detail += " " + "; ".join(map(str, problem["errors"]))
        else:
            detail = response.text
        detail = self.redact.knowing(_private_parts(sent or {}))(detail)
        if not problem:
            detail = f"HTTP {status} {_MARKUP.sub(' ', detail[:_LONGEST_PAGE_READ])}"
        detail = " ".join(detail.split())[:_LONGEST_DETAIL] or f"HTTP {status}"
        if status >= 500 or status == 408:
            return UnclearError(f"{detail} (HTTP {status})" if problem else detail, _TRY_AGAIN, status)
        return refusal(status, detail)


_TRY_AGAIN = "Check the network and Runpod's status page, then try again."


def _private_parts(body: Json) -> list[str]:
    """An error may echo the request, whose env and command may have come from Runpod and not from the stack."""
    env = body.get("env")
    values = [*(env.values() if isinstance(env, dict) else ()), str(body.get("args"))]
    return [value for value in values if len(value) >= 8]


def _json_object(content: bytes) -> Json | None:
    try:
        parsed = json.loads(content)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
