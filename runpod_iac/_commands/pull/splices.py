"""Works out which span of a TOML text to change, in order to replace, remove or add one key.

tomlkit is not used for this, because it puts a new key below the comment that belongs to the next table, and drops the
comment of a key that it removes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from runpod_iac._commands.pull.toml_values import to_toml_like
from runpod_iac._toml.scanning import BOM, LINE_END, Block, Entry, Keys, Layout, comments_in
from runpod_iac._toml.writing import dotted_key

TABLE_DEPTH = 2
"""A resource and a stage are both two keys deep."""


class Splice(NamedTuple):
    """New text that replaces a span of the old text."""

    start: int
    end: int
    text: str
    is_insertion: bool = False
    """Whether it only inserts, so that another insertion may follow at the same position."""
    header: str = ""
    """The header of the new table, if the splice appends one to the text."""


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """The splices must be in order, and must not overlap."""
    pieces, position = [], 0
    for splice in splices:
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join([*pieces, text[position:]])


def _prefixes(keys: Keys) -> Iterator[Keys]:
    """Yield the longest prefix first, and the empty one last."""
    return (keys[:depth] for depth in range(len(keys), -1, -1))


class Splicer:
    """Makes splices for one text. The text is indexed once, so that the cost of a splice does not grow with it."""

    def __init__(self, text: str, line_end: str) -> None:
        self._text = text
        self._line_end = line_end
        self._trailing_line_ends = len(LINE_END.findall(text, len(text.rstrip("\r\n"))))
        layout = Layout(text)
        self._blocks = {block.keys: block for block in reversed(layout.blocks)}
        self._entries = {entry.keys: entry for _, entry in layout.entries()}
        # These three are indexed by every prefix of the keys.
        self._first_block = {start: block for block in reversed(layout.blocks) for start in _prefixes(block.keys)}
        self._first_entry = {start: found for found in reversed(layout.entries()) for start in _prefixes(found[1].keys)}
        self._last_entry = {
            (block.keys, start): entry for block, entry in layout.entries() for start in _prefixes(entry.keys)
        }

    def replacing(self, keys: Keys, value: Any) -> Splice | None:
        """Return None unless one `key = value` has exactly these keys."""
        if not (entry := self._entries.get(keys)):
            return None
        old = LINE_END.sub("\n", self._text[entry.value_start : entry.end])
        return self._replace_span(
            entry.value_start, entry.end, to_toml_like(value, old).replace("\n", self._line_end), entry.start
        )

    def removing(self, keys: Keys) -> Splice:
        """Remove one entry under these keys. When no entry is left, remove one header."""
        if found := self._first_entry.get(keys):
            return self._remove_entry(*found)
        if (block := self._first_block.get(keys)) and not block.is_inline:
            return self._remove_span(block.start, block.end)
        raise ValueError(f"{dotted_key(*keys)} cannot be removed")

    def adding(self, keys: Keys, new: Any) -> Iterator[Splice]:
        """Yield a splice for each place where the key might go, with the most natural place first."""
        value = to_toml_like(new).replace("\n", self._line_end)
        block = next(self._blocks[start] for start in _prefixes(keys[:-1]) if start in self._blocks)
        nearest = next((start for start in _prefixes(keys) if (block.keys, start) in self._last_entry), ())
        sibling, shared = self._last_entry.get((block.keys, nearest)), len(nearest)
        if block.is_inline or max(len(block.keys), shared) >= TABLE_DEPTH:
            yield self._added_to(block, sibling, keys, value)
        if block.keys and len(keys) == TABLE_DEPTH:
            yield self._added_to(block, sibling, keys, value)
        has_headers = keys[:TABLE_DEPTH] in self._first_block
        depths = sorted(range(1, len(keys)), key=lambda depth: abs(depth - TABLE_DEPTH * (1 + has_headers)))
        if keys[0] != "stage":
            depths.sort(key=lambda depth: depth != TABLE_DEPTH)
        if shared and not block.keys:
            yield self._added_to(block, sibling, keys, value)
        for depth in depths:
            yield self._appended(f"[{dotted_key(*keys[:depth])}]", f"{dotted_key(*keys[depth:])} = {value}")

    # Lines

    def _line_start(self, position: int) -> int:
        while position and self._text[position - 1] not in "\r\n":
            position -= 1
        return position or int(self._text.startswith(BOM))

    def _end_of_line(self, position: int) -> int:
        found = LINE_END.search(self._text, position)
        return found.start() if found else len(self._text)

    def _indent(self, position: int) -> str:
        before = self._text[self._line_start(position) : position]
        return before[: len(before) - len(before.lstrip(" \t"))]

    def _starts_a_line(self, position: int) -> bool:
        return not self._text[self._line_start(position) : position].strip(" \t")

    def _replace_span(self, start: int, end: int, new: str, above: int | None = None) -> Splice:
        """Replace a span. Its comments move to lines of their own, above the line of the position `above`."""
        if not (lost := Counter(comments_in(self._text[start:end])) - Counter(comments_in(new))):
            return Splice(start, end, new)
        anchor = start if above is None else above
        line, indent = min(self._line_start(anchor), start), self._indent(anchor)
        kept = "".join(indent + comment + self._line_end for comment in lost.elements())
        return Splice(line, end, kept + self._text[line:start] + new)

    # Removing

    def _remove_entry(self, block: Block, entry: Entry) -> Splice:
        if not block.is_inline:
            return self._remove_span(entry.start, entry.end)
        if entry.comma is not None:
            return self._remove_span(entry.start, entry.comma + 1)
        earlier = block.entries[-2] if len(block.entries) > 1 else None
        if self._starts_a_line(entry.start) or comments_in(self._text[block.start : block.end]):
            cut, comma = self._remove_span(entry.start, entry.end), earlier.comma if earlier else None
            # Remove the previous entry's comma too. That is not possible if a comment moves to a line above it.
            if comma and comma < cut.start:
                return Splice(comma, cut.end, self._text[comma + 1 : cut.start] + cut.text)
            return cut
        return (
            self._replace_span(earlier.end, entry.end, "")
            if earlier
            else self._replace_span(block.start, block.end, "{}")
        )

    def _remove_span(self, start: int, end: int) -> Splice:
        """Remove a span, and its whole line if nothing else is on it."""
        rest = self._text[end : self._end_of_line(end)]
        if rest.strip(" \t") or not self._starts_a_line(start):
            return self._replace_span(start, end + len(rest) - len(rest.lstrip(" \t")), "")
        line, following = self._line_start(start), LINE_END.match(self._text, end + len(rest))
        cut = self._replace_span(line, following.end() if following else len(self._text), "", start)
        if following:
            return cut
        # The text did not end in a line end, so the new text must not either.
        kept = cut.text.rstrip("\r\n")
        return Splice(cut.start if kept else len(self._text[: cut.start].rstrip("\r\n")), cut.end, kept)

    # Adding

    def _added_to(self, block: Block, sibling: Entry | None, keys: Keys, value: str) -> Splice:
        is_tight = sibling is not None and self._text[sibling.key_end : sibling.value_start] == "="
        new = dotted_key(*keys[len(block.keys) :]) + ("=" if is_tight else " = ") + value
        if block.is_inline:
            return self._added_inline(block, new)
        end = self._end_of_line(sibling.end if sibling else block.end)
        indent = self._indent(sibling.start if sibling else block.start)
        return Splice(end, end, self._line_end + indent + new, is_insertion=True)

    def _added_inline(self, block: Block, new: str) -> Splice:
        if not block.entries:
            is_blank = not self._text[block.start + 1 : block.end - 1].strip(" \t")
            return Splice(block.start + 1, block.end - 1 if is_blank else block.start + 1, f" {new} ")
        last = block.entries[-1]
        end = self._end_of_line(last.end if last.comma is None else last.comma)
        if end >= block.end or not self._starts_a_line(last.start):
            return Splice(last.end, last.end, f", {new}", is_insertion=True)
        line = self._line_end + self._indent(last.start) + new
        if last.comma is None:
            return Splice(last.end, end, "," + self._text[last.end : end] + line)
        return Splice(end, end, line + ",", is_insertion=True)

    def _appended(self, header: str, entry: str) -> Splice:
        ends, end = self._trailing_line_ends, len(self._text)
        text = self._line_end * max(0, 2 - ends) + header + self._line_end + entry + self._line_end * bool(ends)
        return Splice(end, end, text, is_insertion=ends < 2, header=header)
