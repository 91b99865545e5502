"""Sockets, name look-ups and TLS that never wait longer than a deadline allows."""

from __future__ import annotations

import errno
import ipaddress
import os
import selectors
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, Protocol, TypeVar

import httpcore

from runpod_iac._api.deadline import CHECK_INTERVAL, Deadline

T = TypeVar("T")
Destination = tuple[int, Any]
"""An address family, and an address in the form that sockets of that family take."""

_CHUNK_BYTES = 64 * 1024
_MAX_ADDRESSES = 16
_IN_PROGRESS = (0, errno.EINPROGRESS, errno.EWOULDBLOCK)


class Stream(Protocol):
    """A connection that carries bytes both ways."""

    def read(self, deadline: Deadline, max_bytes: int = _CHUNK_BYTES) -> bytes:
        """Return at least one byte, or none once the other side has closed."""

    def write(self, data: bytes, deadline: Deadline) -> None: ...

    def is_silent(self) -> bool:
        """Whether nothing waits to be read. An idle connection that is not silent has been closed by the server."""

    def close(self) -> None: ...


class SocketStream:
    """A connected socket."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        connected.settimeout(CHECK_INTERVAL)

    def read(self, deadline: Deadline, max_bytes: int = _CHUNK_BYTES) -> bytes:
        return _retry_on_timeout(self._socket.recv, max_bytes, deadline)

    def write(self, data: bytes, deadline: Deadline) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[_retry_on_timeout(self._socket.send, rest, deadline) :]

    def is_silent(self) -> bool:
        self._socket.setblocking(False)
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self._socket.settimeout(CHECK_INTERVAL)
        return False

    def close(self) -> None:
        self._socket.close()


def _retry_on_timeout(call: Callable[[Any], T], argument: object, deadline: Deadline) -> T:
    while True:
        deadline.check()
        try:
            return call(argument)
        except TimeoutError as error:
            # Our own short timeout has no errno. One that has an errno means that the system gave up the connection.
            if error.errno:
                raise


class TlsStream:
    """TLS over any stream, which may itself be TLS to a proxy. Creating one performs the handshake."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, host: str, deadline: Deadline) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host.rstrip("."))
        self._run(self._tls.do_handshake, deadline)

    def _run(self, step: Callable[[], T], deadline: Deadline) -> T:
        while True:
            try:
                result = step()
            except ssl.SSLWantReadError:
                self._flush(deadline)
                if received := self._inner.read(deadline):
                    self._incoming.write(received)
                else:
                    self._incoming.write_eof()
            else:
                self._flush(deadline)
                return result

    def _flush(self, deadline: Deadline) -> None:
        if self._outgoing.pending:
            self._inner.write(self._outgoing.read(), deadline)

    def read(self, deadline: Deadline, max_bytes: int = _CHUNK_BYTES) -> bytes:
        # Many servers close without saying so in TLS. HTTP's own framing shows whether the answer was whole.
        with suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return self._run(lambda: self._tls.read(max_bytes), deadline)
        return b""

    def write(self, data: bytes, deadline: Deadline) -> None:
        rest = memoryview(data)

        def write_some() -> int:
            return self._tls.write(rest[:_CHUNK_BYTES])

        while rest:
            rest = rest[self._run(write_some, deadline) :]

    def is_silent(self) -> bool:
        return not (self._incoming.pending or self._tls.pending()) and self._inner.is_silent()

    def close(self) -> None:
        self._inner.close()


class HttpStream(httpcore.NetworkStream):
    """A stream in the form that httpcore uses. The deadline takes the place of httpcore's timeouts."""

    def __init__(self, stream: Stream, deadline: Deadline) -> None:
        self.stream = stream
        self.deadline = deadline
        self.has_ended = False

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        received = self.stream.read(self.deadline, max_bytes)
        self.has_ended = not received
        return received

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self.stream.write(buffer, self.deadline)

    def close(self) -> None:
        self.stream.close()


def resolve(host: str, port: int, deadline: Deadline) -> list[Destination]:
    """Look up the host's addresses. IPv4 and IPv6 alternate, so that a broken IPv6 route costs only a moment."""
    with suppress(ValueError):
        if ipaddress.ip_address(host).version == 4:
            return [(socket.AF_INET, (host, port))]
    found: Future[Sequence[Any]] = Future()

    def look_up() -> None:
        try:
            found.set_result(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        except UnicodeError:
            found.set_exception(socket.gaierror(socket.EAI_NONAME, "not a valid host name"))
        except Exception as error:
            found.set_exception(error)

    # Nothing can interrupt the system's resolver, so it runs in a thread that can be left behind. That is one thread
    # for each new connection, not for each request.
    threading.Thread(target=look_up, daemon=True).start()
    while not wait([found], CHECK_INTERVAL).done:
        deadline.check()
    families: dict[int, list[Destination]] = {}
    for family, _, _, _, address in found.result():
        families.setdefault(family, []).append((family, address))
    return [each for each in chain(*zip_longest(*families.values())) if each][:_MAX_ADDRESSES]


def connect(destinations: Sequence[Destination], deadline: Deadline) -> SocketStream:
    """Connect to the first address that accepts. While one is slow to answer, the next is tried as well."""
    untried, failure = list(destinations), OSError("the host has no address")
    with selectors.DefaultSelector() as selector:
        try:
            while untried or selector.get_map():
                deadline.check()
                try:
                    if untried:
                        attempt = _start_connecting(*untried.pop(0))
                        selector.register(attempt, selectors.EVENT_WRITE, attempt)
                    for key, _ in selector.select(2 * CHECK_INTERVAL):
                        selector.unregister(key.data)
                        _raise_if_failed(key.data, key.data.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
                        return SocketStream(key.data)
                except OSError as error:
                    failure = error
        finally:
            for key in selector.get_map().values():
                key.data.close()
    raise failure


def _start_connecting(family: int, address: Any) -> socket.socket:
    attempt = socket.socket(family, socket.SOCK_STREAM)
    attempt.setblocking(False)
    if family in (socket.AF_INET, socket.AF_INET6):
        attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _raise_if_failed(attempt, attempt.connect_ex(address))
    return attempt


def _raise_if_failed(attempt: socket.socket, code: int) -> None:
    if code not in _IN_PROGRESS:
        attempt.close()
        raise OSError(code, os.strerror(code))
