"""Setting and removing keys in a TOML text, so that every other byte stays and no comment is lost.

tomlkit spells the values. It does not place them, because it puts a new key below the comment that belongs to the next
table, and drops the comment of a key that it removes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runpod_iac._engine.pulling.layout import LINE_END, Block, Entry, Keys, Layout, comments_in
from runpod_iac._engine.pulling.spelling import is_same, key_text, spelt
from runpod_iac._stack.files import parse_toml
from runpod_iac._stack.overlay import Table

BOM = "\ufeff"
_TABLE_DEPTH = 2
"""A resource and a stage are both two keys deep."""


def value_at(document: Any, keys: Keys) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def parsed(text: str) -> Table:
    return parse_toml(LINE_END.sub("\n", text.removeprefix(BOM)))


class Editor:
    """One text, which may start with a BOM and have any line ends. An edit that it cannot make raises ValueError."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.document = parsed(text)
        ends = Counter(LINE_END.findall(text)).most_common(1)
        self._line_end = ends[0][0] if ends else "\n"

    def set(self, keys: Keys, value: Any) -> None:
        old = value_at(self.document, keys)
        if is_same(old, value):
            return
        if isinstance(old, dict) and isinstance(value, dict) and value:
            for key, item in value.items():
                self.set((*keys, key), item)
            for key in [key for key in old if key not in value]:
                self.remove((*keys, key))
            return
        layout = Layout(self.text)
        if found := next((entry for _, entry in layout.entries() if entry.keys == keys), None):
            self._take(self._replaced(found, value))
            return
        if old is not None:
            self.remove(keys)
            layout = Layout(self.text)
        for text in self._with_new_key(layout, keys, spelt(value).replace("\n", self._line_end)):
            # TOML has rules on where a table may be added to, and the parser knows them.
            with suppress(ValueError):
                if is_same(value_at(document := parsed(text), keys), value):
                    self.text, self.document = text, document
                    return
        raise ValueError(f"there is no place for {key_text(keys)}")

    def remove(self, keys: Keys) -> None:
        if value_at(self.document, keys) is None:
            return
        while value_at(self.document, keys) is not None:
            layout = Layout(self.text)
            inside = [(block, entry) for block, entry in layout.entries() if entry.keys[: len(keys)] == keys]
            headers = [block for block in layout.blocks if block.keys[: len(keys)] == keys and not block.is_inline]
            if inside:
                self._take(self._without(*inside[0]))
            elif headers:
                self._take(self._cut(headers[0].start, headers[0].end))
            else:
                raise ValueError(f"{key_text(keys)} cannot be removed")
        # A stage or a resource that was declared by this one dotted key must stay declared.
        if len(keys) > _TABLE_DEPTH and value_at(self.document, keys[:_TABLE_DEPTH]) is None:
            self.set(keys[:_TABLE_DEPTH], {})

    def _take(self, text: str) -> None:
        self.text, self.document = text, parsed(text)

    # Lines

    def _line_start(self, position: int) -> int:
        start = max(self.text.rfind("\n", 0, position), self.text.rfind("\r", 0, position)) + 1
        return start or int(self.text.startswith(BOM))

    def _end_of_line(self, position: int) -> int:
        found = LINE_END.search(self.text, position)
        return found.start() if found else len(self.text)

    def _indent(self, position: int) -> str:
        before = self.text[self._line_start(position) : position]
        return before[: len(before) - len(before.lstrip(" \t"))]

    def _starts_a_line(self, position: int) -> bool:
        return not self.text[self._line_start(position) : position].strip(" \t")

    def _spliced(self, start: int, end: int, new: str, above: int | None = None) -> str:
        """A comment in what is replaced moves to a line of its own, before the line that `above` is on."""
        lost = Counter(comments_in(self.text[start:end])) - Counter(comments_in(new))
        anchor = start if above is None else above
        line, indent = min(self._line_start(anchor), start), self._indent(anchor)
        kept = "".join(indent + comment + self._line_end for comment in lost.elements())
        return self.text[:line] + kept + self.text[line:start] + new + self.text[end:]

    # Changing and removing

    def _replaced(self, entry: Entry, value: Any) -> str:
        old = LINE_END.sub("\n", self.text[entry.value_start : entry.end])
        return self._spliced(entry.value_start, entry.end, spelt(value, old).replace("\n", self._line_end), entry.start)

    def _without(self, block: Block, entry: Entry) -> str:
        if not block.is_inline:
            return self._cut(entry.start, entry.end)
        if entry.comma is not None:
            return self._cut(entry.start, entry.comma + 1)
        earlier = block.entries[:-1]
        if self._starts_a_line(entry.start) or comments_in(self.text[block.start : block.end]):
            text, comma = self._cut(entry.start, entry.end), earlier[-1].comma if earlier else None
            # The comma comes before all that was cut, unless a comment has moved above it.
            return text[:comma] + text[comma + 1 :] if comma and text[: comma + 1] == self.text[: comma + 1] else text
        if earlier:
            return self._spliced(earlier[-1].end, entry.end, "")
        return self._spliced(block.start, block.end, "{}")

    def _cut(self, start: int, end: int) -> str:
        """Take this out, with its line if nothing else is on it."""
        rest = self.text[end : self._end_of_line(end)]
        if rest.strip(" \t") or not self._starts_a_line(start):
            return self._spliced(start, end + len(rest) - len(rest.lstrip(" \t")), "")
        line, following = self._line_start(start), LINE_END.match(self.text, end + len(rest))
        text = self._spliced(line, following.end() if following else len(self.text), "", start)
        return text if following else text.rstrip("\r\n")

    # Adding

    def _with_new_key(self, layout: Layout, keys: Keys, value: str) -> Iterator[str]:
        """The text with the key in each place where it might stand, the most natural one first."""
        around = [block for block in layout.blocks if block.keys == keys[: len(block.keys)] != keys]
        block = max(around, key=lambda each: len(each.keys))

        def shared(entry: Entry) -> int:
            return sum(entry.keys[:depth] == keys[:depth] for depth in range(1, len(keys) + 1))

        sibling = max(reversed(block.entries), key=shared, default=None)
        if block.is_inline or len(block.keys) >= _TABLE_DEPTH or (sibling and shared(sibling) >= _TABLE_DEPTH):
            yield self._added_to(block, sibling, keys, value)
        if block.keys and len(keys) == _TABLE_DEPTH:
            yield self._added_to(block, sibling, keys, value)
        has_headers = any(each.keys[:_TABLE_DEPTH] == keys[:_TABLE_DEPTH] for each in layout.blocks)
        depths = sorted(range(1, len(keys)), key=lambda depth: abs(depth - _TABLE_DEPTH * (1 + has_headers)))
        if keys[0] != "stage":
            depths.sort(key=lambda depth: depth != _TABLE_DEPTH)
        if sibling and not block.keys and shared(sibling):
            yield self._added_to(block, sibling, keys, value)
        for depth in depths:
            yield self._appended(f"[{key_text(keys[:depth])}]", f"{key_text(keys[depth:])} = {value}")

    def _added_to(self, block: Block, sibling: Entry | None, keys: Keys, value: str) -> str:
        is_tight = sibling is not None and self.text[sibling.key_end : sibling.value_start] == "="
        new = key_text(keys[len(block.keys) :]) + ("=" if is_tight else " = ") + value
        if block.is_inline:
            return self._added_inline(block, new)
        end = self._end_of_line(sibling.end if sibling else block.end)
        return self._spliced(end, end, self._line_end + self._indent(sibling.start if sibling else block.start) + new)

    def _added_inline(self, block: Block, new: str) -> str:
        if not block.entries:
            is_blank = not self.text[block.start + 1 : block.end - 1].strip(" \t")
            return self._spliced(block.start + 1, block.end - 1 if is_blank else block.start + 1, f" {new} ")
        last = block.entries[-1]
        end = self._end_of_line(last.end if last.comma is None else last.comma)
        if not self._starts_a_line(last.start) or end >= block.end:
            return self._spliced(last.end, last.end, f", {new}")
        line = self._line_end + self._indent(last.start) + new
        if last.comma is None:
            return self._spliced(last.end, end, "," + self.text[last.end : end] + line)
        return self._spliced(end, end, line + ",")

    def _appended(self, *lines: str) -> str:
        ends = len(LINE_END.findall(self.text[len(self.text.rstrip("\r\n")) :]))
        return self.text + self._line_end * max(0, 2 - ends) + self._line_end.join(lines) + self._line_end * bool(ends)
