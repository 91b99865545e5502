"""Splitting the text of a command into words. Nothing is expanded, and the time taken is linear in the text."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

_QUOTED = r"""'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|(?P<unclosed>['"].*)"""
# The long patterns are compiled on first use, because that takes milliseconds and many stacks have no command.
_PIECE = rf"""(?P<space>[ \t\r\n]++)|(?P<joint>\\\r?\n)|\\(?P<escaped>.)|{_QUOTED}|(?P<bare>[^ \t\r\n'"\\]++|\\)"""
_SIMPLE_PIECE = rf"""(?P<space>[ \t\r\n]++)|\\(?P<escaped>.)|{_QUOTED}|(?P<bare>[^ \t\r\n'"\\]++)|(?P<stray>\\)"""
_COMMENT = r"(?<![^\s;&|()])#[^\n]*+"
_WITHIN_WORD = r"(?:\\[^\n]|(?<![\s;&|()])\\\n)(?:\\\n)*+#?"
"""An escape or a joined line in the middle of a word, after which `#` starts no comment."""
_SCRIPT_PIECE = rf"{_COMMENT}|{_WITHIN_WORD}|{_QUOTED}"
_NESTS_QUOTES = re.compile(r"<<|`|\$[(']|\$\{(?!\w++\})")
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh"})
_TAKES_SCRIPT = re.compile(r"-(?=[A-Za-z]*c)[A-Za-z]++")
_TAKES_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")


class Piece(NamedTuple):
    """A part of a command that is quoted in one way."""

    kind: str
    """`space`, `comment`, `bare`, `escaped`, `single`, `double` or `unclosed`."""
    text: str
    """The text as it was typed, without the quotes or the backslash around it."""


@lru_cache(maxsize=16)
def pieces(text: str) -> tuple[Piece, ...]:
    """The result is cached, because a command is split for every comparison, hash and rule, and for every pod."""
    return tuple(_scan(text))


def _scan(text: str) -> Iterator[Piece]:
    pattern, position, is_in_word = re.compile(_PIECE, re.DOTALL), 0, False
    while match := pattern.match(text, position):
        kind = str(match.lastgroup)
        if text[position] == "#" and not is_in_word:
            end = text.find("\n", position)
            end = len(text) if end < 0 else end
            yield Piece("comment", text[position:end])
            position = end
            continue
        position = match.end()
        if kind != "joint":
            is_in_word = kind != "space"
            yield Piece(kind, match[kind])


def pieces_by_word(text: str) -> Iterator[list[Piece]]:
    word: list[Piece] = []
    for piece in pieces(text):
        if piece.kind not in ("space", "comment"):
            word.append(piece)
        elif word:
            yield word
            word = []
    if word:
        yield word


def has_unclosed_quote(text: str) -> bool:
    return any(piece.kind == "unclosed" for piece in pieces(text))


def split(text: str) -> list[str]:
    """The words that a POSIX shell would make. Text with an unclosed quote is one word."""
    if has_unclosed_quote(text):
        return [text]
    return ["".join(map(_unescaped, word)) for word in pieces_by_word(text)]


def _unescaped(piece: Piece) -> str:
    return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", piece.text) if piece.kind == "double" else piece.text


def split_simply(text: str) -> list[str]:
    """Split by quotes and backslashes only, with no comments and no joined lines, as `shlex.split` does.

    Runpod is assumed to split a stored string in this way. States hold hashes of the result, so it must not change.
    """
    words: list[list[str]] = [[]]
    for match in re.finditer(_SIMPLE_PIECE, text, re.DOTALL):
        kind = str(match.lastgroup)
        if kind in ("unclosed", "stray"):
            return [text]
        if kind == "space":
            words.append([])
        else:
            words[-1].append(re.sub(r'\\(["\\])', r"\1", match[kind]) if kind == "double" else match[kind])
    return ["".join(word) for word in words if word]


def script_has_unclosed_quote(script: str) -> bool:
    """True only when it is certain, because here-documents and substitutions have quoting rules of their own."""
    for match in re.finditer(_SCRIPT_PIECE, script, re.DOTALL):
        if match.lastgroup == "unclosed":
            return not _NESTS_QUOTES.search(script, 0, match.start() + 1)
    return False


def script_position(words: Sequence[str]) -> int | None:
    """Return the index of the script in a shell call such as `bash -o pipefail -c`. It may be past the last word."""
    is_in_options = has_flag = is_value = False
    for position, word in enumerate(words):
        if is_value:
            is_value = False
        elif is_in_options and word.startswith(("-", "+")):
            has_flag |= bool(_TAKES_SCRIPT.fullmatch(word))
            is_value = bool(_TAKES_VALUE.fullmatch(word))
        elif has_flag:
            return position
        else:
            is_in_options = posixpath.basename(word) in _SHELLS
    return len(words) if has_flag and not is_value else None
