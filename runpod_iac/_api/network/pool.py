"""HTTP/1.1 over connections that are kept for the next request."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import h11
import httpx

from runpod_iac._api.deadline import Deadline, DeadlineError
from runpod_iac._api.errors import NotSentError
from runpod_iac._api.network.dialing import Origin, dial
from runpod_iac._api.network.streams import Stream

# A write on a connection that the server is just closing would be in doubt, so none is kept for long.
_KEEP_SECONDS = 4.0
MOST_IDLE = 64
_LONGEST_HEADERS = 100 * 1024


class _Connection:
    """One stream, and how far HTTP has got on it."""

    def __init__(self, origin: Origin, stream: Stream) -> None:
        self.origin = origin
        self.stream = stream
        self.idle_since = 0.0
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_LONGEST_HEADERS)

    def ask(self, head: h11.Request, content: bytes, deadline: Deadline) -> h11.Response:
        events = [head, *([h11.Data(content)] if content else []), h11.EndOfMessage()]
        try:
            data = b"".join(self._http.send(event) or b"" for event in events)
        except h11.LocalProtocolError:
            raise _bad_headers() from None
        deadline.start_sending()
        # A server may refuse a large request and hang up before it has all arrived. Its answer can still be read.
        with suppress(OSError):
            self.stream.write(data, deadline)
        while not isinstance(event := self.next_event(deadline), h11.Response):
            deadline.check()
        return event

    def next_event(self, deadline: Deadline) -> object:
        received = None
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(received := self.stream.read(deadline))
        except h11.RemoteProtocolError:
            # h11's own message quotes the bytes, which can be anything.
            cause = "the connection closed before the answer was whole" if received == b"" else "not valid HTTP"
            raise httpx.RemoteProtocolError(cause) from None
        except OSError as error:
            raise httpx.ReadError(error.strerror or type(error).__name__) from None
        return event

    def reset(self) -> bool:
        """Get ready for another request. False if this connection cannot carry one."""
        http = self._http
        if http.our_state is not h11.DONE or http.their_state is not h11.DONE or any(http.trailing_data):
            return False
        http.start_next_cycle()
        self.idle_since = time.monotonic()
        return True


class _Body(httpx.SyncByteStream):
    """The body of a response as it arrives. Closing it gives the connection back."""

    def __init__(self, connection: _Connection, deadline: Deadline, give_back: Callable[[], None]) -> None:
        self._connection = connection
        self._deadline = deadline
        self._give_back = give_back

    def __iter__(self) -> Iterator[bytes]:
        while isinstance(event := self._connection.next_event(self._deadline), h11.Data):
            yield bytes(event.data)

    def close(self) -> None:
        self._give_back()


class Pool:
    """Sends requests over the network. Safe to share between threads."""

    def __init__(self) -> None:
        self._idle: list[_Connection] = []
        self._lock = threading.Lock()

    def send(self, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        """The response, up to its headers. NotSentError means that no byte of the request went out."""
        origin = Origin.of(request.url)
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
        except h11.LocalProtocolError:
            raise _bad_headers() from None
        connection = self._take(origin) or _Connection(origin, dial(origin, deadline))
        try:
            answer = connection.ask(head, request.content, deadline)
        except BaseException as error:
            connection.stream.close()
            if isinstance(error, DeadlineError) and not deadline.is_sent:
                raise NotSentError(f"no answer from {origin.host} ({error})", may_pass=True) from None
            raise
        return httpx.Response(
            answer.status_code,
            headers=answer.headers.raw_items(),
            stream=_Body(connection, deadline, partial(self._give_back, connection)),
            extensions={"reason_phrase": answer.reason},
        )

    def _take(self, origin: Origin) -> _Connection | None:
        while True:
            with self._lock:
                connection = next((each for each in reversed(self._idle) if each.origin == origin), None)
                if connection is None:
                    return None
                self._idle.remove(connection)
            if time.monotonic() - connection.idle_since < _KEEP_SECONDS and connection.stream.is_silent():
                return connection
            connection.stream.close()

    def _give_back(self, connection: _Connection) -> None:
        if not connection.reset():
            connection.stream.close()
            return
        with self._lock:
            self._idle.append(connection)
            # Each pod and load balancer is a host of its own, and a process may hold only so many sockets.
            if len(self._idle) > MOST_IDLE:
                self._idle.pop(0).stream.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stream.close()


def _bad_headers() -> NotSentError:
    return NotSentError(
        "Couldn't prepare a request: one of its headers is not valid HTTP",
        "A header's name is one word, its value has no line break, and Content-Length must fit the body.",
    )
