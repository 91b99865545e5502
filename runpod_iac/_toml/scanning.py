"""Finds the position of each header, key and value in a valid TOML text. No parser keeps positions."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter

import tomli
from msgspec import Struct

Keys = tuple[str, ...]
_Path = tuple[str | int, ...]

BOM = "\ufeff"
LINE_END = re.compile(r"\r*\n|\r")
_TOKEN = re.compile(
    r'"""(?:[^\\"]++|\\.|"(?!""))*+"{3,5}|\'\'\'.*?\'{3,5}|"(?:[^"\\]++|\\.)*+"|\'[^\']*\''
    r"|#[^\r\n]*|[\w+:-]+|[^ \t\ufeff]",
    re.DOTALL,
)
_IN_A_LIST = "\0"
"""The first of the `keys` of anything in a list or under a `[[header]]`, so that no ordinary key path matches it."""


class Entry(Struct):
    """One `key = value`, with its offsets in the text."""

    keys: Keys
    """The full path, from the top of the document."""
    start: int
    key_end: int
    value_start: int
    end: int = 0
    comma: int | None = None
    """In an inline table, the offset of the comma that follows the entry."""


class Block(Struct):
    """A group of entries: the top of the file, the lines under a header, or an inline table."""

    keys: Keys
    start: int
    end: int
    """`start` and `end` enclose the header, or the braces."""
    is_inline: bool = False
    entries: list[Entry] = []


def comments_in(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if token.startswith("#")]


def key_lines(text: str) -> dict[_Path, int]:
    """Return the line on which each key and each list item first appears."""
    line_ends = [match.start() for match in LINE_END.finditer(text)]
    return {path: bisect_left(line_ends, offset) + 1 for path, offset in Layout(text).offsets.items()}


class Layout:
    """The positions in one text."""

    def __init__(self, text: str) -> None:
        block = Block((), 0, 0)
        self.blocks = [block]
        """In the order of the text, with the top of the file first."""
        self.offsets: dict[_Path, int] = {}
        """Where each key and each list item first appears. A number in a path is an index into a list."""
        self._tokens = (token for token in _TOKEN.finditer(text) if token[0][0] != "#")
        self._table_counts: Counter[Keys] = Counter()
        self._next = ""
        self._next_start = self._next_end = self._previous_end = 0
        self._advance()
        path: _Path = ()
        while self._next:
            if self._next in "\r\n":
                self._advance()
            elif self._next == "[":
                block, path = self._read_header()
                self.blocks.append(block)
            else:
                self._read_entry(block, path)

    def entries(self) -> list[tuple[Block, Entry]]:
        return [(block, entry) for block in self.blocks for entry in block.entries]

    def _advance(self) -> None:
        """Move to the next token. At the end of the text it is empty."""
        self._previous_end = self._next_end
        token = next(self._tokens, None)
        self._next = token[0] if token else ""
        if token:
            self._next_start, self._next_end = token.span()

    def _read_keys(self, parent: _Path) -> Keys:
        keys: list[str] = []
        while self._next not in ("=", "]", ""):
            if (token := self._next) != ".":
                keys.append(next(iter(tomli.loads(f"{token} = 0"))) if token[0] in "\"'" else token)
                self.offsets.setdefault((*parent, *keys), self._next_start)
            self._advance()
        return tuple(keys)

    def _read_header(self) -> tuple[Block, _Path]:
        start = self._next_start
        self._advance()
        if is_list := self._next == "[":
            self._advance()
        keys = self._read_keys(())
        self._advance()
        if not is_list:
            return Block(keys, start, self._previous_end), keys
        self._advance()
        path: _Path = (*keys, self._table_counts[keys])
        self._table_counts[keys] += 1
        self.offsets[path] = start
        return Block((_IN_A_LIST, *keys), start, self._previous_end), path

    def _read_entry(self, block: Block, parent: _Path) -> None:
        start = self._next_start
        keys = self._read_keys(parent)
        key_end = self._previous_end
        self._advance()
        entry = Entry((*block.keys, *keys), start, key_end, self._next_start)
        block.entries.append(entry)
        self._read_value(entry.keys, (*parent, *keys))
        entry.end = self._previous_end

    def _read_value(self, keys: Keys, path: _Path) -> None:
        first, start = self._next, self._next_start
        self._advance()
        if first == "{":
            self._read_inline_table(Block(keys, start, 0, is_inline=True), path)
        elif first == "[":
            self._read_list(path)
        else:
            # A decimal or a date is several tokens.
            while self._next not in ("", ",", "]", "}", "\r", "\n"):
                self._advance()

    def _read_inline_table(self, block: Block, path: _Path) -> None:
        self.blocks.append(block)
        while self._next not in ("}", ""):
            if self._next == ",":
                block.entries[-1].comma = self._next_start
            if self._next in ",\r\n":
                self._advance()
            else:
                self._read_entry(block, path)
        self._advance()
        block.end = self._previous_end

    def _read_list(self, path: _Path) -> None:
        index = 0
        while self._next not in ("]", ""):
            if self._next in ",\r\n":
                self._advance()
            else:
                self.offsets[*path, index] = self._next_start
                self._read_value((_IN_A_LIST,), (*path, index))
                index += 1
        self._advance()
