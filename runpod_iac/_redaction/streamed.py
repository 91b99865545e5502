"""Masks text that arrives in chunks, when a secret may be split between them."""

from __future__ import annotations

from bisect import bisect_right

from runpod_iac._redaction.matching import MASK, PIECE_LENGTH, Matcher, Span

# This is enough to hold a whole piece of a long secret, so that a match continues into the next chunk.
_KEPT_LENGTH = 4 * PIECE_LENGTH


class StreamedText:
    """Add each chunk, then take as much as is `ready`. An end that could be the start of a secret is not ready yet."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._text = ""
        self._taken = 0
        self._decided = 0
        self._spans: list[Span] = []
        self._is_inside_mask = False
        self.has_masked = False

    @property
    def ready(self) -> int:
        """How many characters can be taken."""
        return max(self._decided - self._taken, 0)

    def add(self, chunk: str) -> None:
        dropped = max(self._taken - _KEPT_LENGTH, 0)
        self._text, self._taken = self._text[dropped:] + chunk, self._taken - dropped
        # A match continues even if its start has been dropped.
        reach = next((end - dropped for start, end in self._spans if start <= dropped < end), 0)
        self._spans = self._matcher.spans(self._text, reach)
        self._decided = self._matcher.undecided(self._text)

    def end(self) -> None:
        """Mark the end of the stream, which makes all remaining text ready."""
        self._decided = len(self._text)

    def take(self, count: int) -> str:
        """The next `count` characters, masked."""
        position, stop = self._taken, self._taken + count
        pieces = []
        for index in range(bisect_right(self._spans, position, key=lambda span: span[1]), len(self._spans)):
            start, end = self._spans[index]
            if start >= stop or not count:
                break
            if start >= position or not self._is_inside_mask:
                pieces += [self._text[position:start], MASK]
            position = min(end, stop)
            self._is_inside_mask = self.has_masked = True
        if position < stop:
            self._is_inside_mask = False
        self._taken = stop
        return "".join([*pieces, self._text[position:stop]])
