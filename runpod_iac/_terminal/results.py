"""Prints results: an endpoint's answer, a task's output, and the outputs of a stack.

A result is data that another program may read. So only credentials, and secrets that are too long to match by
chance, are masked. A note on stderr says when that has happened.
"""

from __future__ import annotations

import codecs
import io
import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any, Self

from runpod_iac._redaction.matching import Matcher
from runpod_iac._redaction.streamed import StreamedText
from runpod_iac._terminal import terminal

if TYPE_CHECKING:
    import httpx

_Path = tuple[str, ...]
_NOTHING = Matcher(())
_TEXT_TYPE = re.compile(r"text/|[^;]*(json|xml)", re.IGNORECASE)
_MAX_CHUNKS_HELD = 256
_MIN_PIN_LENGTH = 4


class Results:
    """Prints the results of one command. Use it in `with`, so that the end of a stream is printed too."""

    def __init__(self, *, raw: bool = False) -> None:
        """With `raw`, nothing is masked."""
        self._raw = raw
        self._has_warned = False
        self._chunks: deque[Any] = deque()
        self._texts: dict[_Path, StreamedText] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release_chunks(everything=True)

    def value(self, value: Any, is_chunk: bool = False) -> None:
        """Print a job's output as JSON.

        A chunk takes one line, and is held back if a secret may continue in the next.
        """
        if not is_chunk:
            _show_json(self._masked_json(value), indent=2)
            return
        added: dict[_Path, list[str]] = {}
        for path, text in _strings(value):
            added.setdefault(path, []).append(text)
        for path in self._texts.keys() - added.keys():
            self._texts[path].end()
        for path, texts in added.items():
            self._texts.setdefault(path, StreamedText(self._matcher)).add("".join(texts))
        self._chunks.append(value)
        self._release_chunks(everything=len(self._chunks) > _MAX_CHUNKS_HELD)

    def record(self, fields: dict[str, Any]) -> None:
        """Print one line of JSON. Only `output` is masked, so that a short secret cannot spoil a key or an index."""
        _show_json(fields | ({"output": self._masked_json(fields["output"])} if "output" in fields else {}), None)

    def would_mask(self, text: str) -> bool:
        return bool(self._matcher.spans(text))

    def lines(self, *lines: str) -> None:
        """Print lines of text, with control characters shown as escapes."""
        terminal.out_result(self._masked(terminal.as_shown(lines, sys.stdout)))

    def text(self, text: str) -> None:
        """Print exactly this text and a line end. On a terminal, control characters are escaped."""
        if terminal.is_terminal(sys.stdout):
            self.lines(*text.split("\n"))
        else:
            terminal.out_result(self._masked(text) + "\n")

    def reply(self, response: httpx.Response, *, streaming: bool) -> None:
        """Print the body of a load balancer's reply. The body of an error goes to stderr."""
        if streaming and response.is_success:
            self._stream(response)
            return
        body, encoding = response.read(), response.encoding or "utf-8"
        if not response.is_success:
            text = f"The reply is {len(body):,} bytes that are not text."
            terminal.err(*_split(text if _is_binary(body, encoding) else terminal.redactor()(response.text)))
        elif _is_binary(body, encoding) or self._is_exact(response):
            self._bytes([body])
        else:
            self._body(response.text)

    @property
    def _matcher(self) -> Matcher:
        return _NOTHING if self._raw else terminal.redactor().in_data

    def _is_exact(self, response: httpx.Response) -> bool:
        """Whether the body is passed on byte for byte, though it could be read as text."""
        is_media = response.headers.get("content-type", "").startswith(("audio/", "video/", "font/"))
        return (self._raw or is_media) and not terminal.is_terminal(sys.stdout) and hasattr(sys.stdout, "buffer")

    def _masked(self, text: str) -> str:
        if (masked := self._matcher(text)) != text:
            self._warn()
        return masked

    def _masked_json(self, value: Any) -> Any:
        value = _map_strings(value, lambda path, text: self._masked(text), self._masked)
        pins = {each for each in terminal.redactor().short_passwords if each.isdigit() and len(each) >= _MIN_PIN_LENGTH}
        return self._without_numbers(value, pins) if pins else value

    def _without_numbers(self, value: Any, pins: set[str]) -> Any:
        if isinstance(value, dict):
            return {key: self._without_numbers(item, pins) for key, item in value.items()}
        if isinstance(value, list):
            return [self._without_numbers(item, pins) for item in value]
        return self._masked(str(value)) if isinstance(value, int) and str(value) in pins and not self._raw else value

    def _body(self, text: str) -> None:
        """Print a text body. JSON that holds a secret is masked value by value, so that it stays valid."""
        if self._matcher.spans(text):
            with suppress(ValueError, RecursionError):
                _show_json(self._masked_json(json.loads(text)), indent=None)
                return
        self.lines(*_split(text))

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            terminal.err("Note: A secret in the result is masked. To print the result as it is, pass --raw.")

    def _release_chunks(self, *, everything: bool) -> None:
        while self._chunks and (everything or self._is_ready(self._chunks[0])):
            chunk = _map_strings(self._chunks.popleft(), lambda path, text: self._take(self._texts[path], len(text)))
            _show_json(self._masked_json(chunk), indent=None)
        if not self._chunks and len(self._texts) > _MAX_CHUNKS_HELD:
            self._texts.clear()

    def _is_ready(self, chunk: Any) -> bool:
        needed: dict[_Path, int] = {}
        for path, text in _strings(chunk):
            needed[path] = needed.get(path, 0) + len(text)
        return all(self._texts[path].ready >= count for path, count in needed.items())

    def _take(self, streamed: StreamedText, count: int) -> str:
        text = streamed.take(count)
        if streamed.has_masked:
            self._warn()
        return text

    def _stream(self, response: httpx.Response) -> None:
        rest, encoding = takewhile(lambda chunk: not terminal.lost, response.iter_bytes()), response.encoding or "utf-8"
        first = next(rest, b"")
        is_text = _TEXT_TYPE.match(response.headers.get("content-type", "")) or not _is_binary(first, encoding, False)
        if is_text and not self._is_exact(response):
            self._stream_text(codecs.iterdecode(chain([first], rest), encoding, "replace"))
        else:
            self._bytes(chain([first], rest))

    def _stream_text(self, chunks: Iterable[str]) -> None:
        streamed, last = StreamedText(self._matcher), "\n"
        try:
            for chunk in _with_plain_line_ends(chunks):
                streamed.add("\n".join(map(terminal.printable, chunk.split("\n"))))
                terminal.out_result(self._take(streamed, streamed.ready))
                last = chunk[-1:] or last
        finally:
            streamed.end()
            terminal.out_result(self._take(streamed, streamed.ready) + ("" if last == "\n" else "\n"))

    def _bytes(self, chunks: Iterable[bytes]) -> None:
        """Write binary data. It is never masked, because one changed byte can ruin the whole file."""
        if terminal.is_terminal(sys.stdout):
            terminal.err(f"The reply is {sum(map(len, chunks)):,} bytes that are not text. Redirect it to a file.")
            return
        for chunk in chunks:
            terminal.out_result(chunk)


def _show_json(value: Any, indent: int | None) -> None:
    """Print JSON. Non-ASCII letters are kept as they are, unless something in the text needs escaping."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    is_utf8 = (sys.stdout.encoding or "utf-8").lower() == "utf-8"
    if not (is_utf8 and all(terminal.printable(line) == line for line in text.split("\n"))):
        text = json.dumps(value, indent=indent)
    terminal.out_result(text + "\n")


def _map_strings(
    value: Any, convert: Callable[[_Path, str], str], convert_key: Callable[[str], str] = str, path: _Path = ()
) -> Any:
    """Convert every string in a value. The items of a list share one path, since they are often tokens of one text."""
    if isinstance(value, dict):
        return {convert_key(key): _map_strings(item, convert, convert_key, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, convert, convert_key, path) for item in value]
    return convert(path, value) if isinstance(value, str) else value


def _strings(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, path)
    elif isinstance(value, str):
        yield path, value


def _split(text: str) -> list[str]:
    return re.split(r"\r?\n", text.removesuffix("\n")) if text else []


def _with_plain_line_ends(chunks: Iterable[str]) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(decoder.decode, chunks)
    yield decoder.decode("", final=True)


def _is_binary(data: bytes, encoding: str, is_whole: bool = True) -> bool:
    try:
        return "\0" in codecs.getincrementaldecoder(encoding)().decode(data, is_whole)
    except UnicodeError:
        return True
