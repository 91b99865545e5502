"""The account's data: tables of JSON rows, with indexes so that a request does not slow down as the account grows."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

Row = dict[str, Any]
"""Has an `id` and a `seq` (its place in order of creation). It may have `labels` to be found by, and a share of the
worker `quota`. A stored row is replaced, never edited, so a refused request leaves nothing half done."""

Change = tuple[str, str, Row | None]
"""A table, an id, and the new row or None for a deletion."""


class Account:
    def __init__(self) -> None:
        self.quota_used = 0
        self.changes: list[Change] = []
        self._last_seq = 0
        self._tables: defaultdict[str, dict[str, Row]] = defaultdict(dict)
        self._order: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        self._labelled: dict[tuple[str, str], dict[str, Row]] = {}

    def get(self, table: str, row_id: str) -> Row | None:
        return self._tables[table].get(row_id)

    def put(self, table: str, row: Row) -> Row:
        if "seq" not in row:
            old = self.get(table, row["id"])
            row = {**row, "seq": old["seq"] if old else self._last_seq + 1}
        self.replay(table, row["id"], row)
        self.changes.append((table, row["id"], row))
        return row

    def delete(self, table: str, row_id: str) -> None:
        self.replay(table, row_id, None)
        self.changes.append((table, row_id, None))

    def replay(self, table: str, row_id: str, row: Row | None) -> None:
        """Apply a change without adding it to `changes`."""
        if old := self._tables[table].pop(row_id, None):
            self.quota_used -= old.get("quota", 0)
            del self._order[table][bisect.bisect_left(self._order[table], (old["seq"], row_id))]
            for label in set(old.get("labels", ())):
                del self._labelled[table, label][row_id]
                if not self._labelled[table, label]:
                    del self._labelled[table, label]
        if row is not None:
            self._tables[table][row_id] = row
            self._last_seq = max(self._last_seq, row["seq"])
            self.quota_used += row.get("quota", 0)
            bisect.insort(self._order[table], (row["seq"], row_id))
            for label in row.get("labels", ()):
                self._labelled.setdefault((table, label), {})[row_id] = row

    def has_label(self, table: str, label: str) -> bool:
        return (table, label) in self._labelled

    def labelled(self, table: str, label: str) -> list[Row]:
        """Return the rows that have this label, oldest first."""
        return sorted(self._labelled.get((table, label), {}).values(), key=lambda row: row["seq"])

    def newest_first(self, table: str, before: int | None = None) -> Iterator[Row]:
        order = self._order[table]
        end = len(order) if before is None else bisect.bisect_left(order, (before, ""))
        return (self._tables[table][order[index][1]] for index in reversed(range(end)))

    def everything(self) -> list[Change]:
        """The changes that would rebuild this account."""
        return [
            (table, row_id, self._tables[table][row_id]) for table, order in self._order.items() for _, row_id in order
        ]
