"""From the tables of a document to resources: `extends`, `enabled`, `count`, names and templates."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache

from attrs import frozen

from runpod_iac._address import KEY, Address
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.base import Kind
from runpod_iac._kinds.fields import NAME, Field
from runpod_iac._kinds.values import BadValueError, describe
from runpod_iac._stack import limits
from runpod_iac._stack.common import COMMON, EXISTING, IGNORE, UNSET
from runpod_iac._stack.field_values import FieldReader
from runpod_iac._stack.graph import Declared
from runpod_iac._stack.lines import KeyPath
from runpod_iac._stack.model import DEFAULT_STAGE, Resource
from runpod_iac._stack.overlay import Table, over, with_stage
from runpod_iac._stack.references import Scope
from runpod_iac._stack.report import Report
from runpod_iac._stack.sources import Sources
from runpod_iac._stack.tables import TableReader
from runpod_iac._stack.templates import complete_all, template_path

_EXTENDS = COMMON["extends"]
_NOT_INHERITED = (NAME.path, "enabled", "extends", "renamed_from")


@frozen
class _Outline:
    """A table that declares resources, before its fields are read."""

    blank: Resource
    table: Table
    """With its stage and what it extends."""
    count: int | None


class Declarations:
    """Turns the tables of one document, in one stage, into resources."""

    def __init__(self, stage: str, sources: Sources, scope: Scope, fields: FieldReader, report: Report) -> None:
        self.declared = Declared()
        self._stage = stage
        self._sources = sources
        self._scope = scope
        self._report = report
        self._reader = TableReader(scope, fields, report)
        self._document: Table = {}
        self._overlay: Table = {}
        self._sizes: dict[Address, int] = {}
        self._fields = self._instances_declared = 0

    def read(self, base: Table, overlay: Table) -> None:
        self._document, self._overlay = with_stage(base, overlay, self._scope.unfold), overlay
        limits.enforce(sum(len(self._document.get(name, {})) for name in KINDS), limits.RESOURCES, "resources")
        # Everything is counted before any field is read, so that a stack past a limit is refused at once.
        outlines = [
            outline
            for kind in KINDS.values()
            for key in self._keys(kind, base.get(kind.name, {}))
            if (outline := self._outline(kind, key))
        ]
        resources = self.declared.resources
        for outline in outlines:
            resources.update((resource.address, resource) for resource in self._instances(outline))
        for resource in resources.values():
            if (link := resource.template) and (template := resources.get(link)):
                self._count_fields(len(template.values))
                self._scope.budget.spend(self._sizes[link.table])
        complete_all(resources, self._report)

    def _count_fields(self, count: int) -> None:
        self._fields += count
        limits.enforce(self._fields, limits.FIELDS, "fields")

    def _keys(self, kind: Kind, base: Table) -> Iterator[str]:
        """The keys of the tables that declare a resource. The others are reported."""
        tables = self._document.get(kind.name, {})
        fields = {path.partition(".")[0] for path in [*kind.by_path, *COMMON]}
        is_keyless = any(key in fields and not isinstance(table, dict) for key, table in tables.items())
        sufficient = {spec.path for spec in kind.fields if spec.required or spec.supplies}
        suppliers = (template_path(kind), _EXTENDS.path, EXISTING.path)
        for key, table in tables.items():
            address = f"{kind.name}.{key}"
            if is_keyless and key in fields:
                message, remedy = f"[{kind.name}] has no key", f"Write [{kind.name}.KEY], with a key of your choice."
                self._report.add(self._sources.problem((kind.name,), message, remedy))
                self.declared.unsure.add(kind.name)
                continue
            if not isinstance(table, dict):
                message = f"expected a table, not {describe(table) if isinstance(table, list) else 'a value'}"
                remedy = f"Declare a resource as [{kind.name}.KEY], with single brackets and a key of your choice."
            elif not re.fullmatch(KEY, key) or len(key) > limits.NAME_LENGTH:
                message, remedy = "this is not a key", f"Use up to {limits.NAME_LENGTH} letters, digits, `_` and `-`."
            elif key not in base and sufficient and not table.keys() & {*sufficient, *suppliers}:
                message = "the stage changes it, but it is not declared"
                remedy = self._scope.suggester.suggest(key, base, f"Declare [{address}], or give all its fields here.")
            else:
                yield key
                continue
            self._report.add(self._sources.problem((kind.name, key), message, remedy, address))
            self.declared.unsure.add(address)

    def _blank(self, kind: Kind, key: str) -> Resource:
        return Resource(Address.of(kind.name, key), kind, self._sources, self._places(kind, key))

    def _outline(self, kind: Kind, key: str) -> _Outline | None:
        blank, counter = self._blank(kind, key), _count_field(kind)
        address = blank.address
        if not self._reader.setting(blank, COMMON["enabled"], self._document[kind.name][key]):
            self.declared.disabled[address] = self._switched_off(blank)
            return None
        table = self._extended(blank, [key])
        count = self._reader.setting(blank, counter, table) if counter else None
        if counter and blank.unsure_paths & {counter.path, _EXTENDS.path}:
            self.declared.unsure.add(address)
            count = 1 if counter.path in table else None
        instances = 1 if count is None else count
        self._instances_declared += instances
        limits.enforce(self._instances_declared, limits.RESOURCES, "resources")
        self._count_fields(instances * sum(map(self._scope.width, table.values())))
        if count is not None:
            self.declared.instances[address] = [address.with_instance(index) for index in range(count)]
        return _Outline(blank, table, count)

    def _switched_off(self, blank: Resource) -> Resource:
        """A table that is switched off may be unfinished, so only plain values count and nothing is reported."""
        table = self._document[blank.kind.name][blank.address.key]
        existing = table.get(EXISTING.path)
        blank.existing = existing if isinstance(existing, str) else None
        blank.protect = True if table.get("protect") is True else None
        return blank

    def _instances(self, outline: _Outline) -> Iterator[Resource]:
        blank, budget = outline.blank, self._scope.budget
        for address in self.declared.instances.get(blank.address, [blank.address]):
            before, resource = budget.spent, blank
            if outline.count is not None:
                resource = Resource(address, blank.kind, self._sources, blank.tables)
                resource.unsure_paths |= blank.unsure_paths
                resource.has_problems = blank.address in self._report.addresses
            self._read_instance(resource, outline.table)
            size = self._sizes[blank.address] = budget.spent - before
            if outline.count and address.instance == 0:
                # The first one shows what the rest would come to.
                limits.enforce(before + outline.count * size, limits.EXPANDED_SIZE, "characters, once expanded")
            yield resource

    def _places(self, kind: Kind, key: str) -> list[KeyPath]:
        return [("stage", self._sources.overlay or "", kind.name, key), (kind.name, key)]

    def _extended(self, resource: Resource, chain: list[str]) -> Table:
        kind, siblings = resource.kind.name, self._document[resource.kind.name]
        table: Table = siblings[chain[-1]]
        if _EXTENDS.path not in table:
            return table
        # A fault in `extends` belongs to the table that says it, whichever resource led here.
        child = self._blank(resource.kind, chain[-1])
        child.unsure_paths = resource.unsure_paths
        if not (parent := self._reader.setting(child, _EXTENDS, table)):
            return table
        cause: Hashable = None
        if parent in chain:
            loop = chain[chain.index(parent) :]
            message, remedy = f"`extends` goes in a cycle: {' -> '.join([*loop, parent])}", "Remove one of them."
            cause = (kind, frozenset(loop))
        elif len(chain) > limits.REFERENCE_DEPTH:
            message, remedy = f"`extends` goes deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten it."
            cause = message
        elif not isinstance(siblings.get(parent), dict) or not re.fullmatch(KEY, parent):
            message = f"it extends `{parent}`, and there is no such {kind}"
            otherwise = "Name the key of a resource of the same kind."
            remedy = self._scope.suggester.suggest(parent.removeprefix(f"{kind}."), siblings, otherwise)
        else:
            resource.tables += self._places(resource.kind, parent)
            base = self._extended(resource, [*chain, parent])
            inherited = {key: value for key, value in base.items() if key not in _NOT_INHERITED}
            return over(resource.kind, inherited, table, self._scope.unfold)
        self._report.add(child.problem("extends", message, remedy), cause)
        resource.unsure_paths.add("extends")
        return table

    def _read_instance(self, resource: Resource, table: Table) -> None:
        reader, instance = self._reader, resource.address.instance
        self._scope.index = instance if isinstance(instance, int) else None
        resource.existing = reader.setting(resource, EXISTING, table)
        if resource.is_existing:
            with suppress(BadValueError):
                resource.expanded[EXISTING.path] = self._scope.expand(table[EXISTING.path])
        else:
            reader.read_fields(resource, table)
            if orderings := reader.setting(resource, COMMON["depends_on"], table):
                self.declared.orderings[resource.address] = orderings
            resource.protect = reader.setting(resource, COMMON["protect"], table)
            resource.prune_env = reader.setting(resource, COMMON["prune_env"], table)
            resource.delete_first = reader.setting(resource, COMMON["delete_first"], table)
            resource.ignore = reader.paths(resource, IGNORE, table)
            resource.unset = reader.paths(resource, UNSET, table)
            resource.former_addresses = self._former_addresses(resource, table)
            if NAME.path in resource.kind.by_path:
                self._name(resource, table)
        self._scope.index = None

    def _former_addresses(self, resource: Resource, table: Table) -> list[Address]:
        address = resource.address
        formers = _same_instance(address.table, address.instance)
        if typed := self._reader.setting(resource, COMMON["renamed_from"], table):
            former = Address.parse(f"{address.kind}.{typed.removeprefix(address.kind + '.')}")
            if former and not isinstance(former.instance, str):
                formers += _same_instance(former, address.instance)
            else:
                message = f"`renamed_from`: {describe(typed)} is not the key of a {address.kind}"
                self._report.add(resource.problem("renamed_from", message, "Write the key that its table had before."))
        return [former for former in formers if former != address]

    def _name(self, resource: Resource, table: Table) -> None:
        address, scope = resource.address, self._scope
        stage = [] if self._stage == DEFAULT_STAGE else [self._stage]
        holds_index = False
        if explicit := self._reader.setting(resource, resource.kind.field(NAME.path), table):
            # A preview must never find production by name.
            is_the_stages = scope.holds_stage or NAME.path in self._overlay.get(address.kind, {}).get(address.key, {})
            words = [explicit] if is_the_stages else [explicit, *stage]
            resource.has_default_name = False
            # The first release looked for this exact text, and so missed `${ count.index }`.
            as_first_release = "${count.index}" in str(table[NAME.path])
            scope.differs_from_first_release |= address.instance is not None and as_first_release != scope.holds_index
            holds_index = as_first_release if scope.is_first_release else scope.holds_index
        else:
            words = [scope.stack_name, *stage, address.key]
        if address.instance is not None and not holds_index:
            words.append(str(address.instance))
        if NAME.path not in resource.unsure_paths:
            resource.values[NAME.path] = resource.expanded[NAME.path] = "-".join(words)


def _same_instance(former: Address, instance: int | str | None) -> list[Address]:
    """The addresses that this instance may have had. Adding or removing `count` keeps the first resource."""
    is_first = instance in (None, 0)
    if former.instance is not None:
        return [former] if is_first else []
    return [former, former.with_instance(0)] if is_first else [former.with_instance(instance)]


@cache
def _count_field(kind: Kind) -> Field | None:
    return next((spec for spec in kind.fields if spec.counts), None)
