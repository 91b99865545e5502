"""The forms that a secret takes on its way through JSON, a URL, a shell or a web page."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote

from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH, INVISIBLE

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]*")
_USER_INFO = re.compile(r"://([^/\s:@]*):([^\s/]+)@")
_MAX_FIELD_LENGTH = 256
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
# These are the escapes of `html.escape`. Importing that module would slow down every plan.
_HTML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;"})


def spellings(secret: str, *, is_data: bool) -> set[str]:
    """Return the forms to search for. For data, other letter cases and parts of longer base64 are left out."""
    found = _escaped(secret)
    data = secret.encode(errors="replace")
    parts = {INVISIBLE.sub("", secret), " ".join(secret.split()), base64.b64encode(data).decode()}
    for part in {secret.strip(), *url_passwords(secret)} - {secret}:
        parts |= _escaped(part) if len(part) >= DISTINCTIVE_LENGTH else set()
    # A program may log one line of a file. A row of dashes says nothing about the file.
    for line in set(map(str.strip, secret.splitlines())):
        if len(line) >= DISTINCTIVE_LENGTH and any(map(str.isalnum, line)):
            parts |= {line, json.dumps(line)[1:-1], repr(line)[1:-1]}
    if not is_data and len(secret) >= DISTINCTIVE_LENGTH:
        parts.update(_inside_base64(data))
        # Some fields change the case of their value, as that of a data centre does.
        if len(secret) <= _MAX_FIELD_LENGTH:
            parts |= _escaped(secret.upper()) | _escaped(secret.lower())
    return found | {part for part in parts if len(part) >= DISTINCTIVE_LENGTH}


def _escaped(text: str) -> set[str]:
    found = {text}
    if _NEVER_ESCAPED.fullmatch(text):
        return found
    # A command is JSON text inside a JSON body, so its escapes can be escaped again.
    for _ in range(2):
        found |= {form[1:-1] for s in found for form in (json.dumps(s), json.dumps(s, ensure_ascii=False), repr(s))}
    data, as_json = text.encode(errors="replace"), json.dumps(text, ensure_ascii=False)[1:-1]
    return found | {
        as_json.translate(_GO_ESCAPES),
        json.dumps(text)[1:-1].replace("/", "\\/"),
        repr(data)[2:-1],
        text.replace("'", "'\"'\"'"),
        text.translate(_HTML_ESCAPES),
        quote(data),
        quote(data, safe=""),
        quote(data, safe="!$%&'()*+,/:;=?@[]"),
        quote_plus(data),
    }


def url_passwords(text: str) -> Iterator[str]:
    """A program that is given a URL often reports the password in it alone."""
    for match in _USER_INFO.finditer(text):
        yield from (match[2], unquote(match[2]))


def _inside_base64(data: bytes) -> Iterator[str]:
    """For each of the three alignments, yield the characters that do not depend on the surrounding bytes."""
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + data).decode()
        yield encoded[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]
