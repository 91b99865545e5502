"""The gateway's XML."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any
from xml.sax.saxutils import escape

import httpx

Fields = Iterable[tuple[str, Any]]
"""The names and values of elements. A list stands for the elements inside one, and None for no element."""

_NOT_IN_XML = re.compile("[\x00-\x1f]")


class S3Error(Exception):
    """Ends a request with an error. Without a code it is the proxy's, which sends no XML."""

    def __init__(self, status: int, code: str = "") -> None:
        super().__init__(code)
        self.response = document("Error", [("Code", code)], status) if code else httpx.Response(status)


def document(root: str, fields: Fields, status: int = 200) -> httpx.Response:
    text = f'<?xml version="1.0" encoding="UTF-8"?>\n{_elements([(root, list(fields))])}'
    content = text.encode(errors="surrogateescape")
    return httpx.Response(status, content=content, headers={"Content-Type": "application/xml"})


def _elements(fields: Fields) -> str:
    return "".join(f"<{name}>{_content(value)}</{name}>" for name, value in fields if value is not None)


def _content(value: Any) -> str:
    if isinstance(value, list):
        return _elements(value)
    text = str(value).lower() if isinstance(value, bool) else escape(str(value))
    # S3 writes control characters in this way too, although XML parsers refuse most of them.
    return _NOT_IN_XML.sub(lambda found: f"&#x{ord(found[0]):x};", text)
