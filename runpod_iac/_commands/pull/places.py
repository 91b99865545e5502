"""The places in a stack where a value could be written, from the plainest to the narrowest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from runpod_iac._address import KEY, MODULE, Address
from runpod_iac._commands.pull.editing import Edit, edited, value_at
from runpod_iac._commands.pull.toml_values import value_of
from runpod_iac._commands.pull.wanted import Wanted, link_to
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import Decimal, as_text
from runpod_iac._kinds.schema.capabilities import Copied
from runpod_iac._stack.keys import EXISTING, UNSET
from runpod_iac._stack.model import DEFAULT_STAGE, Deferred, Resource, Stack, render
from runpod_iac._stack.read.overlay import Table, matching_stage
from runpod_iac._stack.stored.values import to_stored
from runpod_iac._toml.scanning import Keys

STAGE = "stage"
_COMPUTED = "${"
_ONE_VARIABLE = re.compile(rf"([^$]*)\$\{{ *var\.({KEY}) *\}}([^$]*)")
_VARYING = re.compile(r"(?<!\$)\$\{ *((?:var|stack|each|count)\.[^{}]*?) *\}")
_BARE = re.compile(r"true|false|-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


class Choice(NamedTuple):
    """One way to give a field its value."""

    edits: tuple[Edit, ...] = ()
    unset_in: Keys | None = None
    """The table whose `unset` must name the field."""
    first: tuple[Edit, ...] = ()
    """What must be done before any other edit."""

    @property
    def is_for_every_stage(self) -> bool:
        return any(keys[0] != STAGE for keys in [*(edit.keys for edit in self.edits), self.unset_in or (STAGE,)])


class Places:
    """Knows one stage's tables in the document as it was read."""

    def __init__(self, document: Table, stack: Stack) -> None:
        self._stack = stack
        self._stage: Keys = (STAGE, stack.stage)
        stages = document.get(STAGE, {})
        matched = None if stack.stage == DEFAULT_STAGE else matching_stage(stack.stage, stages)
        self.glob = matched if matched != stack.stage else None
        """A table for this stage alone takes the place of this one, so it starts as a copy of it."""
        self._copy = list(_leaves(stages[self.glob], self._stage)) if self.glob else []
        self._document = edited(document, self._copy)
        self._is_alone = stack.stage == DEFAULT_STAGE and not stages.keys() - {DEFAULT_STAGE}
        self._uses = Counter(re.findall(r"var\.([\w-]+)", repr(document)))

    def edits(self, chosen: Sequence[tuple[Wanted, Choice]]) -> list[Edit]:
        edits = [edit for _, choice in chosen for edit in choice.first]
        edits += [edit for _, choice in chosen for edit in choice.edits]
        unset: dict[Keys, list[Any]] = {}
        for wanted, choice in chosen:
            if choice.unset_in:
                listed = value_at(self._document, keys := (*choice.unset_in, UNSET.path)) or []
                paths = unset.setdefault(keys, list(listed) if isinstance(listed, list) else [listed])
                paths += [wanted.path] * (wanted.path not in paths)
            for address, _, handle in wanted.borrows:
                table = (*(() if self._is_alone else self._stage), address.kind, address.key)
                edits.append(Edit((*table, EXISTING.path), handle))
        edits += [Edit(keys, paths) for keys, paths in unset.items()]
        return [*self._copy, *edits] if edits else []

    def choices(self, wanted: Wanted, resource: Resource) -> list[Choice]:
        """The first one writes nothing, since an edit of a template or a parent may be enough."""
        path = _keys_of(wanted.path)
        own, narrow = self._own_table(wanted.address), self._narrow_table(wanted.address)
        if own and not _is_open(self._document, (*own, *path)):
            own = None
        first = () if _is_open(self._document, (*narrow, *path)) else (_written_out(resource, narrow, path[0]),)
        if not wanted.spellings:
            gone = (Edit((*narrow, *path), None),)
            both = [Choice((*gone, Edit((*own, *path), None)), each, first) for each in (None, own)] if own else []
            return [Choice(), Choice(gone, None, first), *both, Choice(gone, narrow, first)]
        old = self.as_typed(resource, wanted.path)
        if own and (value_at(self._document, (*narrow, *path)) is not None or first):
            own = None
        # An expression that varies is the user's work, so it stays and the stage overrides it.
        if own and _VARYING.search(repr(value_at(self._document, (*own, *path)))):
            own = None
        found = [Choice(), *([] if wanted.is_kept else self._of_a_variable(wanted, narrow, old))]
        # One item alone may stand for a list, and a list that the user wrote stays one.
        listed = [[each] for each in wanted.spellings if isinstance(old, list) and isinstance(each, str)]
        for table in filter(None, (own, narrow)):
            for spelling in [*listed, *wanted.spellings]:
                edits = (Edit((*table, *path), _typed_like(old, spelling, resource.kind.is_key(wanted.path))),)
                found.append(Choice(edits, None, first))
                # A table merges with the one under it, unless that is dropped.
                found += [Choice(edits, table, first)] * isinstance(spelling, dict)
        return found

    def as_typed(self, resource: Resource, path: str) -> Any:
        """What the stack file says for a field, wherever the resource has it from."""
        tables = [] if resource.address.module else [tuple(map(str, table)) for table in resource.tables]
        found = (value_at(self._document, (*table, *_keys_of(path))) for table in tables)
        narrow = value_at(self._document, (*self._narrow_table(resource.address), *_keys_of(path)))
        return next((each for each in (narrow, *found) if each is not None), None)

    def variables_of(self, resource: Resource, path: str) -> list[str]:
        found = _VARYING.findall(repr(self.as_typed(resource, path)))
        return [name for name in dict.fromkeys(found) if name.startswith("var.")]

    def kept(self, resource: Resource, path: str) -> Wanted:
        """For a field that must stay as it is now."""
        value = resource.values.get(path)
        if value is None or path in resource.defaulted:
            return Wanted(resource.address, path, (), value, is_kept=True)
        spellings = (self.as_typed(resource, path), _spelt_out(resource, path))
        return Wanted(resource.address, path, tuple(each for each in spellings if each is not None), value, True)

    def _own_table(self, address: Address) -> Keys | None:
        """Outside the default stage no table is the stage's alone, and neither is one that declares several."""
        if self._stack.stage != DEFAULT_STAGE or address.module or address.instance is not None:
            return None
        if address.key not in self._document.get(address.kind, {}):
            return None
        return (address.kind, address.key) if self._is_alone or not self._may_be_shared_unseen(address) else None

    def _may_be_shared_unseen(self, address: Address) -> bool:
        """Another stage may get variables that switch the table on, or give instances to what is made from it."""
        parents = self._parents[address.kind]
        return (
            isinstance(KINDS[address.kind], Copied)
            or not parents.isdisjoint([address.key, _COMPUTED])
            or (address.kind, address.key) in self._switched
        )

    @cached_property
    def _parents(self) -> dict[str, set[str]]:
        """By kind, what its tables extend."""
        found: dict[str, set[str]] = {kind: set() for kind in KINDS}
        for kind, _, table in self._tables():
            parent = str(value_at(table, ("extends",)) or "")
            found[kind].add(_COMPUTED if _COMPUTED in parent else parent)
        return found

    @cached_property
    def _switched(self) -> set[tuple[str, str]]:
        return {(kind, key) for kind, key, table in self._tables() if _COMPUTED in str(value_at(table, ("enabled",)))}

    def _tables(self) -> Iterator[tuple[str, str, Any]]:
        for section in [self._document, *self._document.get(STAGE, {}).values()]:
            yield from ((kind, key, table) for kind in KINDS for key, table in section.get(kind, {}).items())

    def _narrow_table(self, address: Address) -> Keys:
        return (*self._stage, *(key for step in address.module for key in (MODULE, step)), address.kind, address.step)

    def _of_a_variable(self, wanted: Wanted, narrow: Keys, old: Any) -> Iterator[Choice]:
        """A variable that only this field uses is changed itself, so that the field still follows it."""
        address, new = wanted.address, wanted.spellings[0]
        if address.module or address.instance is not None or not isinstance(old, str):
            return
        tables = [(*table, *_keys_of(wanted.path)) for table in (narrow, (address.kind, address.key))]
        if not (match := _ONE_VARIABLE.fullmatch(old)) or old not in (value_at(self._document, at) for at in tables):
            return
        before, name, after = match.groups()
        if self._uses[name] > 1:
            return
        if before or after:
            if not (fits := re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", str(new), re.DOTALL)):
                return
            new = fits[1]
        staged, shared = (*self._stage, "vars", name), ("vars", name)
        is_staged = value_at(self._document, staged) is not None or self._stack.stage != DEFAULT_STAGE
        default = value_at(self._document, shared)
        # A variable that is required stays required.
        for keys in [] if isinstance(default, dict) else [staged] if is_staged else [shared, staged]:
            yield Choice((Edit(keys, _typed_like(default, new, True)),))


def _keys_of(path: str) -> Keys:
    """The key of a table such as `env` may hold dots."""
    return tuple(path.split(".", 1))


def _leaves(table: Table, keys: Keys) -> Iterator[Edit]:
    for key, value in table.items():
        yield from _leaves(value, (*keys, key)) if isinstance(value, dict) and value else [Edit((*keys, key), value)]


def _is_open(document: Table, keys: Keys) -> bool:
    """False if a table on the way is given as a reference, as in `env = "${var.env}"`."""
    return all(isinstance(value_at(document, keys[:depth]), dict | None) for depth in range(1, len(keys)))


def _written_out(resource: Resource, table: Keys, group: str) -> Edit:
    paths = [path for path in resource.expanded if path.startswith(f"{group}.")]
    return Edit((*table, group), {_keys_of(path)[1]: _spelt_out(resource, path) for path in paths})


def _spelt_out(resource: Resource, path: str) -> Any:
    """A field with its variables filled in. Secrets and other resources are still references."""
    spec, value = resource.kind.field(path), resource.values.get(path)
    if spec.link and isinstance(value, Deferred) and not resource.secret_paths.get(path):
        return render(value.raw, lambda ref: link_to(ref.address, resource.address))
    return _with_references(resource.expanded.get(path))


def _with_references(expanded: Any) -> Any:
    if isinstance(expanded, dict):
        return {to_stored(key): _with_references(item) for key, item in expanded.items()}
    if isinstance(expanded, list):
        return [_with_references(item) for item in expanded]
    return expanded if isinstance(expanded, Decimal) else to_stored(expanded)


def _typed_like(old: Any, new: Any, may_be_bare: bool) -> Any:
    """The new value in the form that the user chose for the old one."""
    if isinstance(old, list) and isinstance(new, list):
        # An item that stays keeps its type, as a number in a command does.
        bare = {as_text(item): item for item in old if isinstance(item, int | Decimal)}
        return [bare.get(item, item) if isinstance(item, str) else item for item in new]
    if may_be_bare and isinstance(old, int | Decimal) and isinstance(new, str) and _BARE.fullmatch(new):
        return typed if as_text(typed := value_of(new)) == new else new
    return new
