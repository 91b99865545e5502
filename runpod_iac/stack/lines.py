"""The line of each key in a valid TOML text, which the parser does not keep."""

from __future__ import annotations

import re

import tomli

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|\'[^\']*\'|#[^\n]*|[\w+:-]+|[^ \t]', re.DOTALL
)


def key_lines(text: str) -> dict[tuple[str, ...], int]:
    lines: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    opened: list[tuple[str, tuple[str, ...]]] = []
    line, in_key, in_header = 1, True, False
    for token in _TOKEN.findall(text):
        if token == "\n":
            if not opened:
                table = path if in_header else table
                path, in_key, in_header = table, True, False
        elif token.startswith("#"):
            pass
        elif token == "[" and in_key and not opened:
            path, in_header = (), True
        elif token in "{[":
            opened.append((token, path))
            in_key = token == "{"
        elif token in "}]":
            path, in_key = opened.pop()[1] if opened else path, False
        elif token == ",":
            path, in_key = opened[-1][1], opened[-1][0] == "{"
        elif token == "=":
            in_key = False
        elif in_key and token != ".":
            path = (*path, next(iter(tomli.loads(f"{token} = 0"))) if token[0] in "\"'" else token)
            lines.setdefault(path, line)
        line += token.count("\n")
    return lines
