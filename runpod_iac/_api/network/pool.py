"""Sending requests through httpcore's connection pool, with a network backend that obeys deadlines."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import httpcore
import httpx

from runpod_iac._api.deadline import Deadline, DeadlineError
from runpod_iac._api.errors import NotSentError
from runpod_iac._api.network.dialing import Origin, dial
from runpod_iac._api.network.streams import HttpStream, Stream

# A write on a connection that the server is just closing would be in doubt, so no connection stays idle for long.
_KEEP_SECONDS = 4.0
# Each pod and load balancer is a host of its own, and a process may hold only so many sockets.
MAX_IDLE_CONNECTIONS = 64
# For each request, httpcore's work grows with the square of a pool's connections. So the threads share several pools.
_POOLS = 4
# A streamed body comes in pieces of at least this size, and each is sent at once.
_LARGE_PIECE_BYTES = 128 * 1024
_LARGE_READ_BYTES = 1024 * 1024

# httpcore does not tell its backend which request a call is for.
_current: ContextVar[_Exchange] = ContextVar("exchange")


class Pool:
    """Sends requests over the network. It is safe to share between threads."""

    def __init__(self) -> None:
        # This context is never used. Without one, httpcore would load certifi's bundle for every connection.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._pools = [
            httpcore.ConnectionPool(
                ssl_context=context,
                max_connections=None,
                max_keepalive_connections=MAX_IDLE_CONNECTIONS // _POOLS,
                keepalive_expiry=_KEEP_SECONDS,
                network_backend=_Backend(),
            )
            for _ in range(_POOLS)
        ]

    def send(self, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        """Return the response once its headers are in. NotSentError means that no byte of the request went out."""
        exchange = _Exchange(Origin.of(request.url), deadline)
        token = _current.set(exchange)
        try:
            return exchange.send(self._pools[threading.get_native_id() % _POOLS], request)
        except BaseException as error:
            exchange.close()
            if isinstance(error, DeadlineError | httpx.RequestError) and not deadline.is_sent:
                raise NotSentError(f"no answer from {exchange.origin.host} ({error})", is_transient=True) from None
            raise
        finally:
            _current.reset(token)

    def close(self) -> None:
        for pool in self._pools:
            pool.close()


class _Exchange(httpx.SyncByteStream):
    """One request and its response. Iterating it reads the body, and closing it gives the connection back."""

    def __init__(self, origin: Origin, deadline: Deadline) -> None:
        self.origin = origin
        self.deadline = deadline
        self.stream: _PooledStream | None = None
        self._response: httpcore.Response | None = None

    def send(self, connections: httpcore.ConnectionPool, request: httpx.Request) -> httpx.Response:
        url, body = request.url, request.stream
        assert isinstance(body, httpx.SyncByteStream)
        if isinstance(body, httpx.ByteStream):
            length = str(len(request.content))
            if request.headers.get("content-length", length).strip() != length:
                raise _bad_headers()
        target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        with self._translating_errors():
            response = self._response = connections.handle_request(
                httpcore.Request(request.method, target, headers=request.headers.raw, content=body)
            )
        if not self.deadline.is_sent:
            raise httpx.RemoteProtocolError("it answered an earlier request twice")
        extensions = {"reason_phrase": response.extensions["reason_phrase"]}
        return httpx.Response(response.status, headers=response.headers, stream=self, extensions=extensions)

    def __iter__(self) -> Iterator[bytes]:
        assert self._response
        with self._translating_errors():
            yield from self._response.iter_stream()

    def close(self) -> None:
        if self._response:
            self._response.close()
        if self.stream:
            self.stream.release(self)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """httpcore's own messages quote headers and the server's bytes, which could hold a secret."""
        try:
            yield
        except httpcore.LocalProtocolError:
            raise _bad_headers() from None
        except httpcore.RemoteProtocolError:
            has_ended = self.stream and self.stream.has_ended
            cause = "the connection closed before the answer was whole" if has_ended else "not valid HTTP"
            raise httpx.RemoteProtocolError(cause) from None
        except OSError as error:
            raise httpx.ReadError(error.strerror or type(error).__name__) from None


class _Backend(httpcore.NetworkBackend):
    """Opens httpcore's connections, with the proxy's tunnel and TLS already in place."""

    def connect_tcp(self, *arguments: Any, **options: Any) -> httpcore.NetworkStream:
        exchange = _current.get()
        return _PooledStream(dial(exchange.origin, exchange.deadline), exchange.deadline)


class _PooledStream(HttpStream):
    """A stream that carries one exchange after another.

    httpcore can give an idle connection to one thread while another thread closes it as expired or surplus. That would
    leave a write in doubt for no reason, so a stream is not really closed until its exchange has released it.
    """

    def __init__(self, stream: Stream, deadline: Deadline) -> None:
        super().__init__(stream, deadline)
        self._lock = threading.Lock()
        self._user: _Exchange | None = None
        self._unsent: list[bytes] = []
        self._is_new = True
        self._has_more = False
        self._is_closed = False

    def start_tls(self, *arguments: Any, **options: Any) -> httpcore.NetworkStream:
        """`dial` has done the handshake already, because it may have to reconnect to try more certificates."""
        return self

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Hold a small request back until httpcore reads, so that it goes out in one piece or not at all."""
        if (exchange := _current.get()) is not self._user:
            self._acquire(exchange)
        self._unsent.append(buffer)
        if len(buffer) >= _LARGE_PIECE_BYTES:
            self._flush()
            self.deadline.restart_idle_time()

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            self._flush()
        # httpcore asks for 64 KiB and accepts more. Each piece has a fixed cost, which would dominate a large download.
        received = super().read(_LARGE_READ_BYTES if self._has_more else max_bytes)
        self._has_more = len(received) >= max_bytes
        return received

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        self.deadline.start_sending()
        # A server may refuse a large request and hang up before it has all arrived. Its answer can still be read.
        with suppress(OSError):
            super().write(data)

    def _acquire(self, exchange: _Exchange) -> None:
        with self._lock:
            if self._is_closed or not (self._is_new or self.stream.is_silent()):
                # The pool responds by trying another connection.
                raise httpcore.ConnectionNotAvailable
            self._user, self._is_new, self.deadline = exchange, False, exchange.deadline
            exchange.stream = self

    def release(self, exchange: _Exchange) -> None:
        with self._lock:
            if self._user is exchange:
                self._user = None
                if self._is_closed:
                    super().close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._user is None:
                super().close()


def _bad_headers() -> NotSentError:
    return NotSentError(
        "Couldn't prepare a request: one of its headers is not valid HTTP",
        "A header's name is one word, its value has no line break, and Content-Length must fit the body.",
    )
