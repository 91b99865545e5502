"""Finds many strings in a text, in time that is linear in the text.

Each string is cut into overlapping pieces of a fixed size, and the pieces are sorted. The first characters of the
pieces tell where one might start, and a binary search there finds the one that agrees with the text for longest. So
the work at one place in the text is bounded, however many strings there are and however long they are.

A regular expression would try each string in turn. Neither it nor an Aho-Corasick library finds a string cut short.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate

MASK = "(secret)"
DISTINCTIVE_LENGTH = 8
"""Text that is this long does not match by chance."""
PIECE_LENGTH = 64
# No part can match across a second escape character, so a search takes linear time.
TERMINAL_CODE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]"  # Colours, erasing, and moving or hiding the cursor.
    r"|\x1b[\]P_^X][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # A window's title, a link, or a message to the terminal.
    r"|\x1b(?:[()*+#%][0-~]|[6-9=>DEHMc])"  # Character sets, keypad modes, saving the cursor, and a reset.
)
INVISIBLE = re.compile(
    rf"{TERMINAL_CODE.pattern}|(?:\\x1b|\\u001[bB]|\\033)(?:\[[0-9;:?]{{0,32}}[A-Za-z]|\(B)|\u200b|\x00|\\x00"
)
"""Terminal codes and NUL, also when they are spelt out, and the zero-width space that Markdown output inserts."""

Span = tuple[int, int]

_PREFIX_LENGTH = 16
_STEP = PIECE_LENGTH - _PREFIX_LENGTH
_FEW_HEADS = 48
_LETTERS = re.compile(r"[A-Za-z]{2}")
_JOINED_BEFORE = re.compile(r"[\w.-]")
_JOINED_AFTER = re.compile(r"[\w-]|\.\w")
_UNFINISHED_CODE = re.compile(r"(?:\x1b|\\x1b)(?:\[[0-9;:?]{0,32}|\()?\Z")


class Matcher:
    """Finds strings in text, also when they are cut short or split by a colour code."""

    def __init__(
        self, strings: Iterable[str], *, words_below: int = 0, anywhere: Container[str] = (), is_data: bool = False
    ) -> None:
        """A string shorter than `words_below` counts only as a whole word, unless it is in `anywhere`.

        In data, a near miss is no match.
        """
        self._anywhere = anywhere
        self._words_below = words_below
        self._is_data = is_data
        strings = set(strings) - {""}
        self._first = _Pieces(string[:PIECE_LENGTH] for string in strings)
        self._later = _Pieces(
            string[start : start + PIECE_LENGTH]
            for string in strings
            for start in range(_STEP, len(string) - _PREFIX_LENGTH, _STEP)
        )
        self._heads = {piece[:DISTINCTIVE_LENGTH] for piece in self._first.sorted + self._later.sorted}
        self._head_lengths = {len(head) for head in self._heads}

    def __call__(self, text: str) -> str:
        return masked(text, self.spans(text))

    def spans(self, text: str, reach: int = 0) -> list[Span]:
        """Return the matches, sorted and merged. `reach` is the end of a match that began before this text."""
        if not self._heads:
            return []
        found = [*([(0, reach)] if reach else []), *self._find(text, reach)]
        if INVISIBLE.search(text):
            visible = _Visible(text)
            # A short string would be found in the digits of a colour code.
            found = [span for span in found if span[1] - span[0] >= DISTINCTIVE_LENGTH or _LETTERS.search(text, *span)]
            found += [
                (visible.original_index(start), visible.original_index(end - 1) + 1)
                for start, end in self._find(visible.text)
            ]
        merged: list[Span] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(merged[-1][1], end))
            else:
                merged.append((start, end))
        return merged

    def undecided(self, text: str) -> int:
        """Return the index from which the text could be the start of a match that more text would complete."""
        if not self._heads:
            return len(text)
        code = _UNFINISHED_CODE.search(text, max(len(text) - PIECE_LENGTH, 0))
        end = code.start() if code else len(text)
        visible = _Visible(text[:end])
        for start in range(max(len(visible.text) - PIECE_LENGTH, 0), len(visible.text)):
            if self._first.has_piece_longer_than(visible.text[start:]):
                return visible.original_index(start)
        return end

    def _find(self, text: str, reach: int = 0) -> Iterator[Span]:
        for start in self._starts(text):
            window = text[start : start + PIECE_LENGTH]
            length = self._length_at(text, start, window)
            # A later piece continues a match. Alone it counts only when it is whole, and never in data.
            continues = start + _PREFIX_LENGTH <= reach and window[:_PREFIX_LENGTH] in self._later.prefixes
            if continues or (not self._is_data and len(window) == PIECE_LENGTH and window in self._later.all):
                length = max(length, self._later.nearest(window)[1])
            if length and start + length > reach:
                reach = start + length
                yield start, reach

    def _starts(self, text: str) -> list[int]:
        heads = self._heads
        if len(heads) > _FEW_HEADS:
            places = range(len(text))
            return sorted({at for size in self._head_lengths for at in places if text[at : at + size] in heads})
        found = set()
        for head in heads:
            at = -1
            while (at := text.find(head, at + 1)) >= 0:
                found.add(at)
        return sorted(found)

    def _length_at(self, text: str, start: int, window: str) -> int:
        is_likely = window[:_PREFIX_LENGTH] in self._first.prefixes or "..." in window or "\u2026" in window
        piece, shared = self._first.nearest(window) if is_likely else ("", 0)
        if shared == PIECE_LENGTH and self._is_data:
            # Two images in base64 start alike, so here the next piece must agree too, unless the text stops.
            return shared if self._continues_or_ends(text, start) else 0
        if shared < len(piece) and self._is_cut_short(piece, shared, text[start + shared : start + shared + 3]):
            return shared
        for whole in self._first.prefixes_of(window if is_likely else window[:_PREFIX_LENGTH]):
            is_word = not (start and _JOINED_BEFORE.match(text, start - 1))
            is_word = is_word and not _JOINED_AFTER.match(text, start + len(whole))
            if is_word or len(whole) >= self._words_below or whole in self._anywhere:
                return len(whole)
        return 0

    def _continues_or_ends(self, text: str, start: int) -> bool:
        following = text[start + _STEP : start + _STEP + PIECE_LENGTH]
        piece, shared = self._later.nearest(following)
        return shared < _PREFIX_LENGTH or shared == len(piece) or not following[shared : shared + 1].isalnum()

    def _is_cut_short(self, piece: str, shared: int, following: str) -> bool:
        """Whether text that agrees with the start of a piece is that secret, and not a value that starts alike."""
        start = piece[:shared]
        if len(start.strip()) < DISTINCTIVE_LENGTH:
            return False
        if following.startswith(("...", "\u2026")):
            return True
        if shared < _PREFIX_LENGTH:
            return False
        if following[:1].isalnum():
            return not (self._is_data or "/" in start or " " in start)
        # The parent of a URL or a path is another address.
        return "@" in start or not ("/" in start and (start.endswith("/") or piece[shared] in "/?"))


class _Pieces:
    """Strings of a bounded length, sorted so that those which start alike are neighbours."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self.all = set(pieces)
        self.sorted = sorted(self.all)
        self.prefixes = {piece[:_PREFIX_LENGTH] for piece in self.all}
        self._lengths = sorted({len(piece) for piece in self.all}, reverse=True)

    def nearest(self, window: str) -> tuple[str, int]:
        """The piece that agrees with the window for longest, and for how many characters."""
        if window in self.all:
            return window, len(window)
        at = bisect_right(self.sorted, window)
        neighbours = [(piece, _common_prefix_length(piece, window)) for piece in self.sorted[max(at - 1, 0) : at + 1]]
        return max(neighbours, key=lambda neighbour: neighbour[1], default=("", 0))

    def prefixes_of(self, window: str) -> Iterator[str]:
        """The pieces that the window starts with, longest first."""
        size = len(window)
        return (window[:length] for length in self._lengths if length <= size and window[:length] in self.all)

    def has_piece_longer_than(self, text: str) -> bool:
        """Whether a piece starts with this text and is longer."""
        at = bisect_right(self.sorted, text)
        return at < len(self.sorted) and self.sorted[at].startswith(text)


class _Visible:
    """A text without its invisible characters, and a map from its indexes to those of the original."""

    def __init__(self, text: str) -> None:
        runs = INVISIBLE.split(text)
        self.text = "".join(runs)
        self._ends = list(accumulate(map(len, runs)))
        self._skipped = [0, *accumulate(map(len, INVISIBLE.findall(text)))]

    def original_index(self, index: int) -> int:
        return index + self._skipped[bisect_left(self._ends, index + 1)]


def _common_prefix_length(one: str, other: str) -> int:
    """`os.path.commonprefix` compares one character at a time, which is slower than this binary search."""
    return bisect_left(range(1, len(one) + 1), True, key=lambda length: not other.startswith(one[:length]))


def masked(text: str, spans: Iterable[Span]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        # A code inside the secret may be the one that ends a colour.
        codes = [
            code for code in INVISIBLE.findall(text, start, end) if code.startswith("\x1b[") and code.endswith("m")
        ]
        pieces += [text[position:start], MASK, *codes[-1:]]
        position = end
    return "".join([*pieces, text[position:]]) if pieces else text
