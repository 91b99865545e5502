"""Sets and removes keys in a TOML text, so that every other byte stays and no comment is lost."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from runpod_iac._commands.pull.splices import TABLE_DEPTH, Splice, Splicer, spliced
from runpod_iac._commands.pull.toml_values import is_same
from runpod_iac._stack.read.files import parse_toml
from runpod_iac._stack.read.overlay import Table
from runpod_iac._toml.scanning import BOM, LINE_END, Keys
from runpod_iac._toml.writing import dotted_key

_ENSURE_TABLE: Table = {}
"""The value of an edit that creates an empty table, unless the table exists already."""


def value_at(document: Any, keys: Keys) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def parsed(text: str) -> Table:
    return parse_toml(LINE_END.sub("\n", text.removeprefix(BOM)))


class Edit(NamedTuple):
    """One key to set, or to remove if the value is None."""

    keys: Keys
    value: Any


class _Step(NamedTuple):
    """The next change to the text that one queue of edits needs."""

    queue: deque[Edit]
    candidates: Iterator[Splice]
    """The most natural place comes first. TOML limits where a table may grow, so each candidate is parsed."""
    edit: Edit | None = None


class Editor:
    """Edits one text, which may start with a BOM and have any line ends. An impossible edit raises ValueError."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.document = parsed(text)
        ends = Counter(LINE_END.findall(text)).most_common(1)
        self._line_end = ends[0][0] if ends else "\n"

    def make(self, edits: Iterable[Edit]) -> None:
        """Make the edits. Those of different resources are batched, so that the text is not parsed for each edit."""
        for is_within_resource, run in groupby(edits, key=lambda edit: len(edit.keys) >= _resource_depth(edit.keys)):
            queues: dict[Keys, deque[Edit]] = {}
            for edit in run:
                queues.setdefault(
                    edit.keys[: _resource_depth(edit.keys)] if is_within_resource else (), deque()
                ).append(edit)
            waiting = list(queues.values())
            while waiting := [queue for queue in waiting if self._has_work(queue)]:
                splicer = Splicer(self.text, self._line_end)
                self._take_steps([self._next_step(queue, splicer) for queue in waiting])

    def _has_work(self, queue: deque[Edit]) -> bool:
        """Drop finished edits from the front of the queue, and split an edit of a table into edits of its keys."""
        while queue:
            keys, value = queue[0]
            old = value_at(self.document, keys)
            if old is not None if value is _ENSURE_TABLE else is_same(old, value):
                queue.popleft()
            elif isinstance(old, dict) and isinstance(value, dict) and value:
                queue.popleft()
                queue.extendleft(
                    Edit((*keys, key), value.get(key))
                    for key in reversed([*value, *(key for key in old if key not in value)])
                )
            else:
                return True
        return False

    def _next_step(self, queue: deque[Edit], splicer: Splicer) -> _Step:
        keys, value = edit = queue[0]
        if value is not None and (splice := splicer.replacing(keys, value)):
            return _Step(queue, iter([splice]), edit)
        if value_at(self.document, keys) is None:
            return _Step(queue, splicer.adding(keys, value), edit)
        # If this dotted key was all that declared its stage or resource, an empty table must take its place.
        if len(keys) > TABLE_DEPTH:
            queue.insert(1, Edit(keys[:TABLE_DEPTH], _ENSURE_TABLE))
        return _Step(queue, iter([splicer.removing(keys)]))

    def _take_steps(self, steps: list[_Step]) -> None:
        """Take as many steps as fit together, and at least one. The next round works out the others again."""
        batch = _non_overlapping([(step, next(step.candidates)) for step in steps])
        while not self._try(batch):
            if len(batch) > 1:
                batch = batch[: len(batch) // 2]
            elif splice := next((step := batch[0][0]).candidates, None):
                batch = [(step, splice)]
            else:
                raise ValueError(f"there is no place for {dotted_key(*step.queue[0].keys)}")

    def _try(self, batch: list[tuple[_Step, Splice]]) -> bool:
        """Keep the new text only if it parses and has the values that the steps were meant to set."""
        text = spliced(self.text, [splice for _, splice in batch])
        try:
            document = parsed(text)
        except ValueError:
            return False
        setting = [(step.queue, step.edit) for step, _ in batch if step.edit]
        if not all(is_same(value_at(document, keys), value) for _, (keys, value) in setting):
            return False
        self.text, self.document = text, document
        for queue, _ in setting:
            queue.popleft()
        return True


def _resource_depth(keys: Keys) -> int:
    return TABLE_DEPTH * (2 if keys[0] == "stage" else 1)


def _non_overlapping(planned: list[tuple[_Step, Splice]]) -> list[tuple[_Step, Splice]]:
    """Return the steps whose splices do not touch, in text order. Insertions may share a position."""
    taken: list[tuple[_Step, Splice]] = []
    headers: set[str] = set()
    for step, splice in sorted(planned, key=lambda each: (each[1].start, bool(each[1].header))):
        last = taken[-1][1] if taken else None
        if last and splice.start <= last.end and not (splice.is_insertion and last.is_insertion):
            continue
        if not splice.header or splice.header not in headers:
            headers.add(splice.header)
            taken.append((step, splice))
    return taken


def with_edits(document: Table, edits: Iterable[Edit]) -> Table:
    """Return a copy of the document with the edits made. It shares the tables that they do not touch."""
    result = dict(document)
    copies: dict[int, Table] = {}
    for keys, value in edits:
        if value is None and value_at(result, keys) is None:
            continue
        table = result
        for key in keys[:-1]:
            if id(table.get(key)) not in copies:
                table[key] = copy = dict(table.get(key, {}))
                copies[id(copy)] = copy
            table = table[key]
        if value is None:
            del table[keys[-1]]
        else:
            table[keys[-1]] = value
    return result
