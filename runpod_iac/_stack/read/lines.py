"""The line of each key and list item in a valid TOML text, which the parser does not keep."""

from __future__ import annotations

import re
from collections import Counter

import tomli

KeyPath = tuple[str | int, ...]

_TOKEN = re.compile(
    r'"""(?:[^\\"]++|\\.|"(?!""))*+"{3,5}|\'\'\'.*?\'{3,5}|"(?:[^"\\]++|\\.)*+"|\'[^\']*\'|#[^\n]*|[\w+:-]+|[^ \t]',
    re.DOTALL,
)


def key_lines(text: str) -> dict[KeyPath, int]:
    lines: dict[KeyPath, int] = {}
    items: Counter[KeyPath] = Counter()
    opened: list[tuple[str, KeyPath]] = []
    table: KeyPath = ()
    path: KeyPath = ()
    line, header_brackets, in_key, awaits_item = 1, 0, True, False

    def next_item(of: KeyPath) -> KeyPath:
        item = (*of, items[of])
        items[of] += 1
        lines[item] = line
        return item

    for token in _TOKEN.findall(text):
        if token[0] in "\n#":
            if not opened:
                table = next_item(path) if header_brackets == 2 else path if header_brackets else table
                path, in_key, header_brackets = table, True, 0
            line += token == "\n"
            continue
        if awaits_item and token != "]":
            path = next_item(path)
        awaits_item = False
        if token == "[" and in_key and not opened:
            path, header_brackets = (), header_brackets + 1
        elif token in ("{", "[", ","):
            if token != ",":
                opened.append((token, path))
            bracket, path = opened[-1]
            in_key, awaits_item = bracket == "{", bracket == "["
        elif token in ("}", "]"):
            path, in_key = opened.pop()[1] if opened else path, False
        elif token == "=":
            in_key = False
        elif in_key and token != ".":
            path = (*path, next(iter(tomli.loads(f"{token} = 0"))) if token[0] in "\"'" else token)
            lines.setdefault(path, line)
        line += token.count("\n")
    return lines
