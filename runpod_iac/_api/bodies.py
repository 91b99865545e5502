"""Reading the body of a response within its deadline and its size limit, however it is compressed."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator

import httpx

from runpod_iac._api.deadline import Deadline

MIB = 1024 * 1024
_CHUNK_BYTES = 64 * 1024
_COMPRESSIONS = ("gzip", "x-gzip", "deflate")
_MAX_COMPRESSIONS = 2


class BodyTooLargeError(Exception):
    """A body is over its limit. The client turns this into an error for the user."""

    def __init__(self, limit: float) -> None:
        size = f"{limit / MIB:g} MiB" if limit >= MIB else f"{limit:,.0f} bytes"
        super().__init__(f"larger than the limit of {size}")


def limit_body(response: httpx.Response, deadline: Deadline, max_bytes: float) -> None:
    """Make every way of reading `response` raise DeadlineError, StoppedError or BodyTooLargeError."""
    if response.is_closed:
        # A transport in this process has handed over the whole body already.
        if len(response.content) > max_bytes:
            raise BodyTooLargeError(max_bytes)
        return
    assert isinstance(response.stream, httpx.SyncByteStream)
    # The header is removed so that httpx does not decompress too: it puts no bound on what one chunk expands to.
    names = [name.strip() for name in response.headers.pop("content-encoding", "").lower().split(",")]
    response.stream = _LimitedBody(response.stream, [name for name in names if name], deadline, max_bytes)


class _LimitedBody(httpx.SyncByteStream):
    """The decompressed body. The size limit and the deadline are checked for each piece."""

    def __init__(
        self, source: httpx.SyncByteStream, encodings: list[str], deadline: Deadline, max_bytes: float
    ) -> None:
        self._source = source
        self._encodings = encodings
        self._deadline = deadline
        self._max_bytes = max_bytes

    def __iter__(self) -> Iterator[bytes]:
        compressions = sum(name in _COMPRESSIONS for name in self._encodings)
        if compressions > _MAX_COMPRESSIONS:
            raise httpx.DecodingError(f"the answer is compressed {compressions} times over")
        pieces = self._within_limits(self._source)
        for _ in range(compressions):
            pieces = self._within_limits(_decompressed(pieces))
        return pieces

    def _within_limits(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        size = 0
        self._deadline.restart_idle_time()
        for piece in pieces:
            self._deadline.restart_idle_time()
            self._deadline.check()
            size += len(piece)
            if size > self._max_bytes:
                raise BodyTooLargeError(self._max_bytes)
            yield piece
            # The time that the reader spent on the piece is not the server's silence.
            self._deadline.restart_idle_time()

    def close(self) -> None:
        self._source.close()


def _decompressed(pieces: Iterable[bytes]) -> Iterator[bytes]:
    inflater = None
    for piece in pieces:
        if not piece or (inflater and inflater.eof):
            continue
        inflater = inflater or zlib.decompressobj(_window_bits(piece[0]))
        try:
            while output := inflater.decompress(piece, _CHUNK_BYTES):
                yield output
                piece = b"" if inflater.eof else inflater.unconsumed_tail
        except zlib.error:
            raise httpx.DecodingError("the answer is not compressed in the way that it says") from None
    if inflater and not inflater.eof:
        raise httpx.DecodingError("the compressed answer breaks off")


def _window_bits(first_byte: int) -> int:
    """Servers send "deflate" both with and without zlib's header, so the data decides the format."""
    has_header = first_byte == 0x1F or first_byte & 0x0F == 8
    return zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS
