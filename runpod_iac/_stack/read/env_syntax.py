"""The syntax of an env file, as Docker Compose reads it. No Python library follows its rules for quotes and `$`."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

_SPACE = r"[^\S\n]"
_BLANK = re.compile(rf"(?:\s++|(?:export{_SPACE}++)?#[^\n]*+)*+")
_NAME = re.compile(
    rf"(?:export{_SPACE}++)?+"
    rf"(?:(?P<yaml>[\w.-]++):(?={_SPACE}++[^=#\s])|(?:'(?P<quoted>[^']++)'|(?P<plain>[^=#\s'][^=#\s]*+)){_SPACE}*+(?P<equals>=)?+)"
)
_VALUE = re.compile(
    rf"""{_SPACE}*+(?:'(?P<single>(?:\\.|[^'\\]++)*+)'|"(?P<double>(?:\\.|[^"\\]++)*+)"|(?!['"])(?P<bare>[^\n]*+))""",
    re.DOTALL,
)
_LINE_END = re.compile(rf"{_SPACE}*+(?:#[^\n]*+)?+(?:\n|\Z)")
_CURLY_QUOTED = re.compile("[\u201c\u2018].*[\u201d\u2019]")

_ESCAPE = r"\\(?:[abfnrtv$\"\\]|0[0-7]{3})"
_DOLLARS = r"\$\$|\$(?P<bare>[A-Za-z_]\w*+)|\$\{(?:(?P<name>[A-Za-z_]\w*+)(?P<operator>\}|:?[-+?]))?|[{}]"
_TOKENS = {"": re.compile(_DOLLARS, re.ASCII), '"': re.compile(f"{_ESCAPE}|{_DOLLARS}", re.ASCII)}


class Entry(NamedTuple):
    """One `NAME=value`."""

    line: int
    name: str
    quote: str
    typed: str
    """The value without its quotes, and otherwise as it was typed."""


def entries(text: str) -> Iterator[Entry | int]:
    """Yield each entry, or the line number of a line that is invalid. A name with no `=` sets nothing."""
    position, counted, line = 0, 0, 1
    while (blank := _BLANK.match(text, position)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        name = _NAME.match(text, start)
        has_value = bool(name and (name["yaml"] or name["equals"]))
        last = _VALUE.match(text, name.end()) if name and has_value else name
        end = _LINE_END.match(text, last.end()) if last else None
        position = end.end() if end else text.find("\n", last.end() if last else start) + 1 or len(text)
        if not (name and last and end):
            yield line
        elif has_value:
            entry = Entry(line, name["yaml"] or name["quoted"] or name["plain"], *_quote_and_text(last))
            yield line if _CURLY_QUOTED.fullmatch(entry.typed) else entry


def _quote_and_text(value: re.Match[str]) -> tuple[str, str]:
    if value["bare"] is None:
        return ("'", value["single"]) if value["double"] is None else ('"', value["double"])
    # A `#` starts a comment only after a space, which may be the one after the `=`.
    comment = re.search(r"\s#", value[0])
    return "", value[0][: comment.start() if comment else None].strip()


def _unescaped(escape: re.Match[str]) -> str:
    text = escape[0]
    if text[1] in "$0":
        return "$" if text[1] == "$" else chr(int(text[1:], 8))
    return codecs.decode(text, "unicode-escape")


class Expanded(Struct):
    """The value of an entry, and what its expansion found."""

    pieces: list[str] = []
    used: list[str] = []
    """The variables whose values are in it."""
    unknown: list[str] = []
    """The forms that were not expanded: the name in an unknown `${NAME}`, or "" for any other form."""
    required: list[str] = []
    """The name in each `${NAME:?message}` that is not set."""
    may_be_accidental: bool = False
    """Whether something was replaced that a password may hold by chance: `$$`, `$NAME` within a word, or `\\t`."""


def expand(entry: Entry, lookup: Callable[[str], str | None]) -> Expanded:
    if entry.quote == "'":
        return Expanded([re.sub(r"\\.", lambda pair: "'" if pair[0] == "\\'" else pair[0], entry.typed)])
    return _Expander(entry, lookup).run()


def _stands_alone(variable: re.Match[str]) -> bool:
    """Whether a variable is a word of its own, as in `Bearer $TOKEN` or `db://me:$PASSWORD@host` but not `abc$HOME`."""
    before, after = variable.string[: variable.start()][-2:], variable.string[variable.end() :][:1]
    return (before[-1:] in " :/@=,;?&" or before == ":-") and after in " :/@,;&.}-"


class _OpenBrace(NamedTuple):
    """A brace that has not been closed yet."""

    start: int
    pieces_before: int
    was_shown: bool
    closing_text: str


class _Expander:
    """Expands a value in one pass without recursion, so that deep nesting cannot overflow the stack."""

    def __init__(self, entry: Entry, lookup: Callable[[str], str | None]) -> None:
        self._entry = entry
        self._lookup = lookup
        self._result = Expanded()
        self._opened: list[_OpenBrace] = []
        self._is_shown = True
        """False inside a default that is not needed."""

    def run(self) -> Expanded:
        typed, position = self._entry.typed, 0
        for token in _TOKENS[self._entry.quote].finditer(typed):
            self._add(typed[position : token.start()])
            self._take(token)
            position = token.end()
        self._add(typed[position:])
        if self._opened:
            rest = typed[self._opened[0].start :]
            rest = re.sub(_ESCAPE, _unescaped, rest) if self._entry.quote else rest
            self._result.pieces[self._opened[0].pieces_before :] = [rest]
            self._result.unknown.append("")
            self._result.required.clear()
        return self._result

    def _add(self, text: str) -> None:
        if self._is_shown and text:
            self._result.pieces.append(text)

    def _take(self, token: re.Match[str]) -> None:
        text, result = token[0], self._result
        if text[0] == "\\":
            self._add(_unescaped(token))
            result.may_be_accidental |= self._is_shown and text[1] in "abftv0"
        elif text == "$$":
            self._add("$")
            result.may_be_accidental |= self._is_shown
        elif text == "}" and self._opened:
            _, _, self._is_shown, closing_text = self._opened.pop()
            self._add(closing_text)
        elif not (name := token["bare"] or token["name"]):
            if self._opened and text != "}":
                self._open(token, "}")
            self._add(text)
            result.unknown += [""] if text == "${" and self._is_shown else []
        elif token["operator"] in (None, "}"):
            self._substitute(name, token)
        else:
            self._open(token, "")
            self._choose(name, token["operator"])

    def _open(self, token: re.Match[str], closing_text: str) -> None:
        self._opened.append(_OpenBrace(token.start(), len(self._result.pieces), self._is_shown, closing_text))

    def _substitute(self, name: str, token: re.Match[str]) -> None:
        if not self._is_shown:
            return
        if (value := self._lookup(name)) is None:
            self._result.unknown.append(token["name"] or "")
            self._add(token[0])
        else:
            self._result.may_be_accidental |= bool(token["bare"]) and not _stands_alone(token)
            self._result.used.append(name)
            self._add(value)

    def _choose(self, name: str, operator: str) -> None:
        """Decide between the variable and the text after the operator. With a colon, empty counts as unset."""
        if not self._is_shown:
            return
        value = self._lookup(name)
        is_set = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "+":
            self._is_shown = is_set
        elif is_set:
            self._result.used.append(name)
            self._add(value or "")
            self._is_shown = False
        elif operator[-1] == "?":
            self._result.required.append(name)
