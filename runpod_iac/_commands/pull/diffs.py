"""A unified diff of a file with many small edits. On its own, difflib takes quadratic time for these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_CONTEXT_LINES = 2
_MAX_ANCHOR_SHIFT = 200


def unified_diff(before: list[str], after: list[str], name: str) -> Iterator[str]:
    yield from (f"--- {name}", f"+++ {name}")
    for hunk in _AnchoredMatcher(before, after).get_grouped_opcodes(_CONTEXT_LINES):
        yield f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@"
        for tag, start, end, new_start, new_end in hunk:
            yield from ((" " if tag == "equal" else "-") + line for line in before[start:end])
            yield from ("+" + line for line in (() if tag == "equal" else after[new_start:new_end]))


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


class _AnchoredMatcher(SequenceMatcher[str]):
    """A matcher that first pairs the lines which occur once in each text, and compares only what is between them.

    A pull moves no line, so these anchors are in the same order in both texts.
    """

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__(None, before, after)
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for block in self._matches():
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == (block.a, block.b):
                blocks[-1] = last._replace(size=last.size + block.size)
            elif block.size:
                blocks.append(block)
        return [*blocks, Match(len(self._before), len(self._after), 0)]

    def _matches(self) -> Iterator[Match]:
        before, after = self._before, self._after
        in_before, in_after = Counter(before), Counter(after)
        places = {line: at for at, line in enumerate(after) if in_before[line] == in_after[line] == 1}
        anchors = [Match(at, places[line], 1) for at, line in enumerate(before) if line in places]
        old = new = 0
        for anchor in [*anchors, Match(len(before), len(after), 0)]:
            # When two resources swap a value, its line seems to have moved, so it cannot be an anchor.
            is_far = abs((anchor.b - new) - (anchor.a - old)) > _MAX_ANCHOR_SHIFT
            if anchor.b < new or (is_far and anchor.size and not before[anchor.a].lstrip().startswith("[")):
                continue
            between = SequenceMatcher(None, before[old : anchor.a], after[new : anchor.b])
            yield from (Match(old + a, new + b, size) for a, b, size in between.get_matching_blocks())
            yield anchor
            old, new = anchor.a + 1, anchor.b + 1
