"""Where each header, key and value stands in a valid TOML text. No parser keeps that."""

from __future__ import annotations

import re

import tomli
from attrs import define, field

Keys = tuple[str, ...]

BOM = "\ufeff"
LINE_END = re.compile(r"\r*\n|\r")
_TOKEN = re.compile(
    r'"""(?:[^\\"]++|\\.|"(?!""))*+"{3,5}|\'\'\'.*?\'{3,5}|"(?:[^"\\]++|\\.)*+"|\'[^\']*\''
    r"|#[^\r\n]*|[\w+:-]+|[^ \t\ufeff]",
    re.DOTALL,
)
_IN_A_LIST = "\0"
"""Starts the keys of what is under a `[[header]]` or in a list, so that no key path names it."""


@define
class Entry:
    """One `key = value`."""

    keys: Keys
    """From the top of the document."""
    start: int
    key_end: int
    value_start: int
    end: int = 0
    comma: int | None = None
    """In an inline table, the place of the comma that follows it."""


@define
class Block:
    """What entries are written in: the top of the file, the lines under a header, or an inline table."""

    keys: Keys
    start: int
    end: int
    """The two enclose the header, or the braces."""
    is_inline: bool = False
    entries: list[Entry] = field(factory=list)


def comments_in(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if token.startswith("#")]


class Layout:
    """The blocks of one text, with the top of the file first."""

    def __init__(self, text: str) -> None:
        self.blocks = [block := Block((), 0, 0)]
        self._tokens = [token for token in _TOKEN.finditer(text) if token[0][0] != "#"]
        self._at = 0
        while self._at < len(self._tokens):
            if self._next in "\r\n":
                self._at += 1
            elif self._next == "[":
                self.blocks.append(block := self._header())
            else:
                self._entry(block)

    def entries(self) -> list[tuple[Block, Entry]]:
        return [(block, entry) for block in self.blocks for entry in block.entries]

    @property
    def _next(self) -> str:
        return self._tokens[self._at][0] if self._at < len(self._tokens) else "\n"

    def _take(self) -> re.Match[str]:
        self._at += 1
        return self._tokens[self._at - 1]

    def _keys(self) -> Keys:
        keys = []
        while self._next not in ("=", "]"):
            if (token := self._take()[0]) != ".":
                keys.append(next(iter(tomli.loads(f"{token} = 0"))) if token[0] in "\"'" else token)
        return tuple(keys)

    def _header(self) -> Block:
        start = self._take().start()
        is_list = self._next == "["
        self._at += is_list
        keys = self._keys()
        self._at += is_list
        return Block((_IN_A_LIST, *keys) if is_list else keys, start, self._take().end())

    def _entry(self, block: Block) -> None:
        start, keys = self._tokens[self._at].start(), (*block.keys, *self._keys())
        entry = Entry(keys, start, self._tokens[self._at - 1].end(), self._tokens[self._at + 1].start())
        self._at += 1
        block.entries.append(entry)
        entry.end = self._value(keys)

    def _value(self, keys: Keys) -> int:
        """Go past one value, and return its end."""
        first = self._take()
        if first[0] == "{":
            self.blocks.append(block := Block(keys, first.start(), 0, is_inline=True))
            while self._next != "}":
                if self._next not in ",\r\n":
                    self._entry(block)
                elif (token := self._take())[0] == ",":
                    block.entries[-1].comma = token.start()
            block.end = self._take().end()
        elif first[0] == "[":
            while self._next != "]":
                if self._next in ",\r\n":
                    self._at += 1
                else:
                    self._value((_IN_A_LIST,))
            self._at += 1
        else:
            # A decimal or a date is several tokens.
            while self._next not in ",]}\r\n":
                self._at += 1
        return self._tokens[self._at - 1].end()
