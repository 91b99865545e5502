"""Setting and removing keys in a TOML text, so that every other byte stays and no comment is lost."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from runpod_iac._commands.pull.splices import TABLE_DEPTH, Change, Splicer, spliced
from runpod_iac._commands.pull.toml_values import is_same
from runpod_iac._stack.read.files import parse_toml
from runpod_iac._stack.read.overlay import Table
from runpod_iac._toml.scanning import BOM, LINE_END, Keys
from runpod_iac._toml.writing import dotted_key

_DECLARED: Table = {}
"""As a value, it asks for an empty table only where there is none."""


def value_at(document: Any, keys: Keys) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def parsed(text: str) -> Table:
    return parse_toml(LINE_END.sub("\n", text.removeprefix(BOM)))


class Edit(NamedTuple):
    """One key to set, or with None to remove."""

    keys: Keys
    value: Any


class _Step(NamedTuple):
    """The next change of the text that one queue of edits needs."""

    queue: deque[Edit]
    ways: Iterator[Change]
    """The most natural one first. TOML has rules on where a table may be added to, and the parser knows them."""
    sets: Edit | None = None


class Editor:
    """One text, which may start with a BOM and have any line ends. An edit that it cannot make raises ValueError."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.document = parsed(text)
        ends = Counter(LINE_END.findall(text)).most_common(1)
        self._line_end = ends[0][0] if ends else "\n"

    def make(self, edits: Iterable[Edit]) -> None:
        """Edits of different resources are made together, so that the text is not parsed once for each."""
        for is_of_one, run in groupby(edits, key=lambda edit: len(edit.keys) >= _resource_depth(edit.keys)):
            queues: dict[Keys, deque[Edit]] = {}
            for edit in run:
                queues.setdefault(edit.keys[: _resource_depth(edit.keys)] if is_of_one else (), deque()).append(edit)
            waiting = list(queues.values())
            while waiting := [queue for queue in waiting if self._has_work(queue)]:
                splicer = Splicer(self.text, self._line_end)
                self._take([self._next_step(queue, splicer) for queue in waiting])

    def _has_work(self, queue: deque[Edit]) -> bool:
        """Drops what is done from the front of the queue, and splits a table into its keys."""
        while queue:
            keys, value = queue[0]
            old = value_at(self.document, keys)
            if old is not None if value is _DECLARED else is_same(old, value):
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
        if value is not None and (change := splicer.replacing(keys, value)):
            return _Step(queue, iter([change]), edit)
        if value_at(self.document, keys) is None:
            return _Step(queue, splicer.adding(keys, value), edit)
        # A stage or a resource that was declared by this one dotted key must stay declared.
        if len(keys) > TABLE_DEPTH:
            queue.insert(1, Edit(keys[:TABLE_DEPTH], _DECLARED))
        return _Step(queue, iter([splicer.removing(keys)]))

    def _take(self, steps: list[_Step]) -> None:
        """Takes as many of the steps as go together, and at least one. The others are worked out again."""
        batch = _apart([(step, next(step.ways)) for step in steps])
        while not self._try(batch):
            if len(batch) > 1:
                batch = batch[: len(batch) // 2]
            elif change := next((step := batch[0][0]).ways, None):
                batch = [(step, change)]
            else:
                raise ValueError(f"there is no place for {dotted_key(*step.queue[0].keys)}")

    def _try(self, batch: list[tuple[_Step, Change]]) -> bool:
        text = spliced(self.text, [change for _, change in batch])
        try:
            document = parsed(text)
        except ValueError:
            return False
        setting = [(step.queue, step.sets) for step, _ in batch if step.sets]
        if not all(is_same(value_at(document, keys), value) for _, (keys, value) in setting):
            return False
        self.text, self.document = text, document
        for queue, _ in setting:
            queue.popleft()
        return True


def _resource_depth(keys: Keys) -> int:
    return TABLE_DEPTH * (2 if keys[0] == "stage" else 1)


def _apart(planned: list[tuple[_Step, Change]]) -> list[tuple[_Step, Change]]:
    """Those whose changes do not touch, in the order of the text. New lines may follow one another at one place."""
    taken: list[tuple[_Step, Change]] = []
    headers: set[str] = set()
    for step, change in sorted(planned, key=lambda each: (each[1].start, bool(each[1].header))):
        last = taken[-1][1] if taken else None
        if last and change.start <= last.end and not (change.stacks and last.stacks):
            continue
        if not change.header or change.header not in headers:
            headers.add(change.header)
            taken.append((step, change))
    return taken


def edited(document: Table, edits: Iterable[Edit]) -> Table:
    """A copy with the edits made. It shares the tables that they do not touch."""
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
