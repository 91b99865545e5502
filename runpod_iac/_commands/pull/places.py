"""Lists the places in a stack where a value could be written, from the simplest to the most specific."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from runpod_iac._address import KEY, MODULE, Address
from runpod_iac._commands.pull.editing import Edit, value_at, with_edits
from runpod_iac._commands.pull.toml_values import value_of
from runpod_iac._commands.pull.wanted import WantedValue, link_to
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import Decimal, as_text
from runpod_iac._kinds.schema.capabilities import TemplateKind
from runpod_iac._stack.keys import EXISTING, UNSET
from runpod_iac._stack.model import DEFAULT_STAGE, Deferred, Resource, Stack, render
from runpod_iac._stack.read.overlay import Table, matching_stage
from runpod_iac._stack.stored.values import to_stored
from runpod_iac._toml.scanning import Keys

STAGE = "stage"
_COMPUTED = "${"
_ONE_VARIABLE = re.compile(rf"([^$]*)\$\{{ *var\.({KEY}) *\}}([^$]*)")
_VARYING_REFERENCE = re.compile(r"(?<!\$)\$\{ *((?:var|stack|each|count)\.[^{}]*?) *\}")
_UNQUOTED_VALUE = re.compile(r"true|false|-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


class Choice(NamedTuple):
    """One way to give a field its value."""

    edits: tuple[Edit, ...] = ()
    unset_in: Keys | None = None
    """The table whose `unset` must name the field."""
    first: tuple[Edit, ...] = ()
    """The edits that must be made before those of any other choice."""

    @property
    def is_for_every_stage(self) -> bool:
        return any(keys[0] != STAGE for keys in [*(edit.keys for edit in self.edits), self.unset_in or (STAGE,)])


class Places:
    """Finds the tables of one stage in the unedited document."""

    def __init__(self, document: Table, stack: Stack) -> None:
        self._stack = stack
        self._stage: Keys = (STAGE, stack.stage)
        stages = document.get(STAGE, {})
        matched = None if stack.stage == DEFAULT_STAGE else matching_stage(stack.stage, stages)
        self.glob = matched if matched != stack.stage else None
        """The glob that declares this stage. A table of the stage's own replaces it, and so starts as its copy."""
        self._copy = list(_leaves(stages[self.glob], self._stage)) if self.glob else []
        self._document = with_edits(document, self._copy)
        self._is_only_stage = stack.stage == DEFAULT_STAGE and not stages.keys() - {DEFAULT_STAGE}
        self._uses = Counter(re.findall(r"var\.([\w-]+)", repr(document)))

    def edits(self, chosen: Sequence[tuple[WantedValue, Choice]]) -> list[Edit]:
        """Return all the edits that these choices need, in the order in which to make them."""
        edits = [edit for _, choice in chosen for edit in choice.first]
        edits += [edit for _, choice in chosen for edit in choice.edits]
        unset: dict[Keys, list[Any]] = {}
        for wanted, choice in chosen:
            if choice.unset_in:
                listed = value_at(self._document, keys := (*choice.unset_in, UNSET.path)) or []
                paths = unset.setdefault(keys, list(listed) if isinstance(listed, list) else [listed])
                paths += [wanted.path] * (wanted.path not in paths)
            for address, _, name_or_id in wanted.new_links:
                table = (*(() if self._is_only_stage else self._stage), address.kind, address.key)
                edits.append(Edit((*table, EXISTING.path), name_or_id))
        edits += [Edit(keys, paths) for keys, paths in unset.items()]
        return [*self._copy, *edits] if edits else []

    def choices(self, wanted: WantedValue, resource: Resource) -> list[Choice]:
        """Return the ways to write a value. The first writes nothing, as an edit of a template may be enough."""
        path = _keys_of(wanted.path)
        own, in_stage = self._own_table(wanted.address), self._stage_table(wanted.address)
        if own and not _can_set(self._document, (*own, *path)):
            own = None
        first = () if _can_set(self._document, (*in_stage, *path)) else (_expand_table(resource, in_stage, path[0]),)
        if not wanted.forms:
            removal = (Edit((*in_stage, *path), None),)
            both = [Choice((*removal, Edit((*own, *path), None)), each, first) for each in (None, own)] if own else []
            return [Choice(), Choice(removal, None, first), *both, Choice(removal, in_stage, first)]
        old = self.as_typed(resource, wanted.path)
        if own and (value_at(self._document, (*in_stage, *path)) is not None or first):
            own = None
        # An expression that varies is the user's work, so it stays and the stage overrides it.
        if own and _VARYING_REFERENCE.search(repr(value_at(self._document, (*own, *path)))):
            own = None
        found = [Choice(), *([] if wanted.is_unchanged else self._variable_choices(wanted, in_stage, old))]
        # A field may accept one item in place of a list, but a list that the user wrote stays a list.
        listed = [[each] for each in wanted.forms if isinstance(old, list) and isinstance(each, str)]
        for table in filter(None, (own, in_stage)):
            for form in [*listed, *wanted.forms]:
                edits = (Edit((*table, *path), _typed_like(old, form, resource.kind.is_key(wanted.path))),)
                found.append(Choice(edits, None, first))
                # A table merges with the table that it overrides, unless `unset` names the field.
                found += [Choice(edits, table, first)] * isinstance(form, dict)
        return found

    def as_typed(self, resource: Resource, path: str) -> Any:
        """Return the text of a field in the stack file, from whichever table supplies it."""
        tables = [] if resource.address.module else [tuple(map(str, table)) for table in resource.tables]
        found = (value_at(self._document, (*table, *_keys_of(path))) for table in tables)
        in_stage = value_at(self._document, (*self._stage_table(resource.address), *_keys_of(path)))
        return next((each for each in (in_stage, *found) if each is not None), None)

    def variables_of(self, resource: Resource, path: str) -> list[str]:
        found = _VARYING_REFERENCE.findall(repr(self.as_typed(resource, path)))
        return [name for name in dict.fromkeys(found) if name.startswith("var.")]

    def kept(self, resource: Resource, path: str) -> WantedValue:
        """Return the field's current value as a wanted value, so that an override keeps it unchanged."""
        value = resource.values.get(path)
        if value is None or path in resource.defaulted:
            return WantedValue(resource.address, path, (), value, is_unchanged=True)
        forms = (self.as_typed(resource, path), _expanded_value(resource, path))
        return WantedValue(resource.address, path, tuple(each for each in forms if each is not None), value, True)

    def _own_table(self, address: Address) -> Keys | None:
        """Return the resource's top-level table, unless an edit there could reach another stage or instance."""
        if self._stack.stage != DEFAULT_STAGE or address.module or address.instance is not None:
            return None
        if address.key not in self._document.get(address.kind, {}):
            return None
        return (address.kind, address.key) if self._is_only_stage or not self._may_reach_other_stages(address) else None

    def _may_reach_other_stages(self, address: Address) -> bool:
        """Whether a --var of another stage could enable this table, or create instances that inherit from it."""
        parents = self._parents[address.kind]
        return (
            isinstance(KINDS[address.kind], TemplateKind)
            or not parents.isdisjoint([address.key, _COMPUTED])
            or (address.kind, address.key) in self._enabled_by_variable
        )

    @cached_property
    def _parents(self) -> dict[str, set[str]]:
        """For each kind, the keys that its tables extend."""
        found: dict[str, set[str]] = {kind: set() for kind in KINDS}
        for kind, _, table in self._tables():
            parent = str(value_at(table, ("extends",)) or "")
            found[kind].add(_COMPUTED if _COMPUTED in parent else parent)
        return found

    @cached_property
    def _enabled_by_variable(self) -> set[tuple[str, str]]:
        return {(kind, key) for kind, key, table in self._tables() if _COMPUTED in str(value_at(table, ("enabled",)))}

    def _tables(self) -> Iterator[tuple[str, str, Any]]:
        for section in [self._document, *self._document.get(STAGE, {}).values()]:
            yield from ((kind, key, table) for kind in KINDS for key, table in section.get(kind, {}).items())

    def _stage_table(self, address: Address) -> Keys:
        """Return the table in which this stage overrides this one resource."""
        return (*self._stage, *(key for step in address.module for key in (MODULE, step)), address.kind, address.step)

    def _variable_choices(self, wanted: WantedValue, in_stage: Keys, old: Any) -> Iterator[Choice]:
        """If only this field uses a variable, change the variable, so that the field still follows it."""
        address, new = wanted.address, wanted.forms[0]
        if address.module or address.instance is not None or not isinstance(old, str):
            return
        tables = [(*table, *_keys_of(wanted.path)) for table in (in_stage, (address.kind, address.key))]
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
    """Split only at the first dot, because a key of a table such as `env` may hold dots."""
    return tuple(path.split(".", 1))


def _leaves(table: Table, keys: Keys) -> Iterator[Edit]:
    for key, value in table.items():
        yield from _leaves(value, (*keys, key)) if isinstance(value, dict) and value else [Edit((*keys, key), value)]


def _can_set(document: Table, keys: Keys) -> bool:
    """Whether a key can be set here. It cannot if a parent table is a reference, as in `env = "${var.env}"`."""
    return all(isinstance(value_at(document, keys[:depth]), dict | None) for depth in range(1, len(keys)))


def _expand_table(resource: Resource, table: Keys, group: str) -> Edit:
    """Return an edit that replaces a reference such as `env = "${var.env}"` with the table that it stands for."""
    paths = [path for path in resource.expanded if path.startswith(f"{group}.")]
    return Edit((*table, group), {_keys_of(path)[1]: _expanded_value(resource, path) for path in paths})


def _expanded_value(resource: Resource, path: str) -> Any:
    """Return a field with its variables filled in. Secrets and other resources stay references."""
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
    """Return the new value in the form that the user chose for the old one, such as a number without quotes."""
    if isinstance(old, list) and isinstance(new, list):
        # An item that stays keeps its type, as a number in a command does.
        bare = {as_text(item): item for item in old if isinstance(item, int | Decimal)}
        return [bare.get(item, item) if isinstance(item, str) else item for item in new]
    if may_be_bare and isinstance(old, int | Decimal) and isinstance(new, str) and _UNQUOTED_VALUE.fullmatch(new):
        return typed if as_text(typed := value_of(new)) == new else new
    return new
