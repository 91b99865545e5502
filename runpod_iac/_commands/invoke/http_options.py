"""The request that `invoke` sends to a load balancer. `--data`, `--form` and `--header` follow curl."""

from __future__ import annotations

import json
import mimetypes
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import httpx
from msgspec import Struct

from runpod_iac._errors import RpctlError
from runpod_iac._terminal.payload import json_body, read_file, within_limit
from runpod_iac._text import encoding_of

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)(?::([^\x00-\x08\x0a-\x1f\x7f]*)|;)", re.ASCII)
_FORM_OPTION = re.compile(r";\s{0,8}(type|filename)=")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_CONTENT_TYPE = "content-type"
_BYTES = "application/octet-stream"


class Request(NamedTuple):
    """One request, ready to be sent any number of times."""

    method: str
    path: str
    headers: dict[str, str]
    body: Any
    """Bytes are sent as they are, None is no body, and anything else is sent as JSON."""


class HttpOptions(Struct, frozen=True):
    """The options of `invoke` that only a load balancer takes, as they were typed."""

    path: str | None = None
    method: str | None = None
    data: Sequence[str] = ()
    form: Sequence[str] = ()
    header: Sequence[str] = ()

    @property
    def given(self) -> list[str]:
        return [f"--{name}" for name in ("path", "method", "data", "form", "header") if getattr(self, name)]

    def request(self, input: str | None) -> Request:
        if self.method and not re.fullmatch("[A-Za-z]+", self.method):
            raise RpctlError(f'"{self.method}" is not an HTTP method.', "Write it like --method POST.")
        if re.match("(?i)https?://", self.path or ""):
            raise RpctlError("--path takes a path, not a whole URL.", "Start it with a /, as in --path /generate.")
        if sum([input is not None, bool(self.data), bool(self.form)]) > 1:
            raise RpctlError("A request has one body.", "Use one of --input, --data and --form.")
        headers = _headers(self.header)
        body: Any
        if self.form:
            body, boundary = _multipart(self.form)
            # People copy `Content-Type: multipart/form-data` from examples, and that is useless without the boundary.
            headers[_CONTENT_TYPE] = f"{headers.get(_CONTENT_TYPE) or 'multipart/form-data'}; {boundary}"
        elif self.data:
            body = within_limit(b"&".join(map(_data, self.data)), "--data")
            headers.setdefault(_CONTENT_TYPE, _content_type(self.data[0], body))
        else:
            body = json_body(input, self.method)
        method = (self.method or ("GET" if body is None else "POST")).upper()
        sent = {name: value for name, value in headers.items() if value is not None}
        return Request(method, "/" + (self.path or "").lstrip("/"), sent, body)


def _headers(arguments: Sequence[str]) -> dict[str, str | None]:
    """Parse the --header arguments. As in curl, `Name:` removes a header (None here) and `Name;` sends it empty."""
    headers: dict[str, str | None] = {}
    for line in _header_lines(arguments):
        if not (match := _HEADER.fullmatch(line.strip())):
            # The line is not quoted, because it may hold a token.
            raise RpctlError("A --header is not a name and a value on one line.", 'Write it like "Accept: audio/wav".')
        name, value = match[1].lower(), "" if match[2] is None else match[2].strip() or None
        if name in ("content-length", "transfer-encoding"):
            raise RpctlError(f"rpctl sets the header {match[1]} itself.", "Leave that --header out.")
        headers[name] = f"{headers[name]}, {value}" if value and headers.get(name) else value
    return headers


def _header_lines(arguments: Sequence[str]) -> Iterator[str]:
    for argument in arguments:
        if argument.startswith("@"):
            data = read_file(argument[1:])
            yield from filter(str.strip, data.decode(encoding_of(data), "replace").split("\n"))
        else:
            yield argument


def _data(argument: str) -> bytes:
    return read_file(argument[1:]) if argument.startswith("@") else argument.encode(errors="surrogateescape")


def _content_type(argument: str, body: bytes) -> str:
    """Guess the content type. curl sends every body as a form, but here only typed text that is not JSON is one."""
    is_file = argument.startswith("@")
    if is_file and (by_name := _type_of_file(argument[1:])):
        return by_name
    try:
        if isinstance(json.loads(body), dict | list):
            return "application/json"
    except (ValueError, RecursionError):
        pass
    return _BYTES if is_file else "application/x-www-form-urlencoded"


def _type_of_file(path: str) -> str | None:
    # Only the last suffix counts, as `a.json.gz` does not hold JSON.
    suffix = PurePath(path).suffix.lower()
    return "audio/wav" if suffix == ".wav" else mimetypes.guess_type(f"file{suffix}")[0]


def _multipart(fields: Sequence[str]) -> tuple[bytes, str]:
    """Return the body, and the `boundary=` parameter that its content type needs."""
    try:
        request = httpx.Request("POST", "/", files=[_form_part(field) for field in fields])
        body = within_limit(request.read(), "--form")
    except UnicodeError:
        raise RpctlError("A name in --form is not UTF-8.", "Give another with ;filename=NAME.") from None
    return body, request.headers[_CONTENT_TYPE].partition("; ")[2]


def _form_part(field: str) -> tuple[str, tuple[str | None, bytes, str | None]]:
    """Parse one --form argument.

    It is `NAME=TEXT`, `NAME=@FILE` to upload a file, or `NAME=<FILE` to send a file's text. The options `;type=` and
    `;filename=` may follow.
    """
    name, equals, rest = field.partition("=")
    if not (name and equals):
        raise RpctlError("--form takes NAME=VALUE or NAME=@FILE.", "Write it like --form file=@speech.wav.")
    source = rest[:1] if rest[:1] in ("@", "<") else ""
    rest = rest[len(source) :]
    quoted = _QUOTED.match(rest)
    start = quoted.end() if quoted else 0
    value, *pairs = _FORM_OPTION.split(rest[start:])
    value = _unquoted(rest[:start] + value)
    options = dict(zip(pairs[::2], map(_unquoted, pairs[1::2]), strict=True))
    content = read_file(value) if source else value.encode(errors="surrogateescape")
    if source == "@":
        options = {"filename": PurePath(value).name, "type": _type_of_file(value) or _BYTES} | options
    return name, (options.get("filename"), content, options.get("type"))


def _unquoted(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", quoted[1]) if (quoted := _QUOTED.fullmatch(text)) else text
