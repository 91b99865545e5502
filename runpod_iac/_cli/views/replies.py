"""What an endpoint answered."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

import httpx

from runpod_iac._cli import terminal
from runpod_iac._redaction import Redactor


def show_value(value: Any, on_one_line: bool) -> None:
    """Always JSON. Other scripts are kept as they are, unless something in the text needs escaping."""
    indent = None if on_one_line else 2
    lines = json.dumps(value, indent=indent, ensure_ascii=False).split("\n")
    is_utf8 = (sys.stdout.encoding or "utf-8").lower() == "utf-8"
    if is_utf8 and all(terminal.printable(line) == line for line in lines):
        terminal.out(*lines)
    else:
        terminal.out_json(value, indent=indent)


def show_reply(response: httpx.Response, redact: Redactor, *, streaming: bool) -> None:
    show = terminal.out if response.is_success else terminal.err
    if streaming:
        for line in response.iter_lines():
            show(redact(line))
            if terminal.lost:
                break
    elif not _is_binary(response):
        show(*re.split(r"\r?\n", redact(response.text).removesuffix("\n")) if response.content else ())
    elif response.is_success and not terminal.is_terminal(sys.stdout):
        terminal.out_bytes(response.content)
    else:
        terminal.err(f"The reply is {len(response.content):,} bytes that are not text. Redirect it to a file.")


def _is_binary(response: httpx.Response) -> bool:
    try:
        return "\0" in response.read().decode(response.encoding or "utf-8")
    except UnicodeDecodeError:
        return True
