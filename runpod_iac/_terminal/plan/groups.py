"""Groups similar changes, in linear time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.changes import Action
from runpod_iac._terminal.plan.rows import COST, Key, Part, Rows

_MIN_GROUP_SIZE = 3
_MAX_DIFFERENCES = 6
_MAX_CANDIDATES = 16
"""A change is compared only with this many of the most recently used groups."""


class Item(NamedTuple):
    """One change, ready to be shown."""

    address: str
    id: str | None
    action: Action | None
    """None when only its checks change."""
    effects: Sequence[Effect]
    rows: Rows


class Group(Struct):
    """Changes that have the same action, kind and effects. A change that is like no other is a group of one."""

    items: list[Item]
    common: Rows
    """The rows that every item has."""
    differing: dict[Key, None] = {}
    """The keys of all other rows, in the order in which they first appeared."""

    @classmethod
    def of(cls, items: Sequence[Item]) -> Group:
        group = cls([items[0]], dict(items[0].rows))
        for item in items[1:]:
            group.add(item, group.new_differences(item))
        return group

    def new_differences(self, item: Item) -> list[Key]:
        unshared = [key for key, row in self.common.items() if item.rows.get(key) != row]
        return unshared + [key for key in item.rows if key not in self.common and key not in self.differing]

    def add(self, item: Item, differences: Iterable[Key]) -> None:
        self.items.append(item)
        for key in differences:
            self.common.pop(key, None)
            self.differing[key] = None

    def has_room_for(self, differences: Sequence[Key]) -> bool:
        # The cost follows from the fields, so it does not count as another difference.
        return sum(key != COST for key in [*self.differing, *differences]) <= _MAX_DIFFERENCES


def grouped(items: Sequence[Item]) -> list[Group]:
    """Group the items. The groups are in the order of their first items."""
    by_shape: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        by_shape[_shape(item)].append(item)
    groups = []
    for alike in by_shape.values():
        for group in _groups_of_creates(alike) if alike[0].action == Action.CREATE else _groups_of_others(alike):
            groups += [group] if len(group.items) >= _MIN_GROUP_SIZE else [Group.of([item]) for item in group.items]
    position = {id(item): number for number, item in enumerate(items)}
    return sorted(groups, key=lambda group: position[id(group.items[0])])


def _shape(item: Item) -> Hashable:
    """Return what all items of a group must share. Only creates may differ in which fields they have."""
    rows = frozenset(
        (key, row if row.details else row.remark)
        for key, row in item.rows.items()
        if row.details or key.part == Part.REASON or (item.action != Action.CREATE and key.part == Part.FIELD)
    )
    address = Address.parse(item.address)
    return item.action, address and address.kind, tuple(item.effects), rows


def _groups_of_others(items: list[Item]) -> Iterator[Group]:
    """Group identical changes. The remaining changes, whose values differ, form one more group."""
    by_rows: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        by_rows[frozenset((key, row) for key, row in item.rows.items() if key != COST)].append(item)
    yield from (Group.of(same) for same in by_rows.values() if len(same) >= _MIN_GROUP_SIZE)
    if rest := [item for same in by_rows.values() if len(same) < _MIN_GROUP_SIZE for item in same]:
        yield Group.of(rest)


def _groups_of_creates(items: list[Item]) -> Iterator[Group]:
    """The instances of one table belong together. Any other create joins the group that it changes least."""
    by_table: dict[Address, list[Item]] = defaultdict(list)
    for item in items:
        by_table[Address(item.address).declaration].append(item)
    recent: list[Group] = []
    for instances in by_table.values():
        if len(instances) >= _MIN_GROUP_SIZE:
            yield Group.of(instances)
            continue
        for item in instances:
            fits = ((number, group.new_differences(item)) for number, group in enumerate(recent))
            fitting = [(number, new) for number, new in fits if recent[number].has_room_for(new)]
            if fitting:
                number, differences = min(fitting, key=lambda fit: len(fit[1]))
                recent[number].add(item, differences)
                recent.append(recent.pop(number))
            else:
                recent.append(Group.of([item]))
            if len(recent) > _MAX_CANDIDATES:
                yield recent.pop(0)
    yield from recent
