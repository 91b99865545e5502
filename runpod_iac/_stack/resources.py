"""From the tables of a document to resources: `extends`, `enabled`, `count`, names and templates."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

from attrs import evolve

from runpod_iac._address import KEY, Address
from runpod_iac._kinds import KINDS, key_of
from runpod_iac._kinds.base import Kind
from runpod_iac._kinds.values import DeclaredValues, describe
from runpod_iac._stack import limits
from runpod_iac._stack.common import COMMON
from runpod_iac._stack.lines import KeyPath
from runpod_iac._stack.model import DEFAULT_STAGE, Resource
from runpod_iac._stack.overlay import Table, over, with_stage
from runpod_iac._stack.references import Scope
from runpod_iac._stack.report import Report
from runpod_iac._stack.sources import Sources
from runpod_iac._stack.tables import Disguise, TableReader
from runpod_iac._stack.templates import complete, template_mismatch

_NOT_INHERITED = ("name", "enabled", "extends", "renamed_from")


class Declarations:
    def __init__(self, stage: str, sources: Sources, scope: Scope, report: Report, disguise: Disguise | None) -> None:
        self.resources: dict[str, Resource] = {}
        self.disabled: set[str] = set()
        self.counted: dict[str, list[str]] = {}
        """The addresses that each table with a `count` stands for."""
        self.unsure: set[str] = set()
        """Kinds and tables whose resources are not known, so that a reference to one is no further mistake."""
        self._stage = stage
        self._sources = sources
        self._scope = scope
        self._report = report
        self._reader = TableReader(scope, report, disguise)
        self._document: Table = {}
        self._overlay: Table = {}
        self._sizes: dict[str, int] = {}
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
        for outline in outlines:
            self.resources.update((resource.address, resource) for resource in self._instances(*outline))
        declared = dict(self.resources)
        for resource in declared.values():
            if template := declared.get(resource.template or ""):
                self._count_fields(len(template.values))
                self._scope.count(self._sizes[template.address])
        for resource in declared.values():
            if not _is_existing(resource):
                self._complete(resource, declared.get(resource.template or ""))

    def _complete(self, resource: Resource, template: Resource | None) -> None:
        if resource.template and (not template or _is_existing(template)):
            # An existing template is merged in by the plan, once it has been read.
            _, problems = complete(evolve(resource, unsure_paths=resource.unsure_paths | {"template"}), None)
        else:
            self.resources[resource.address], problems = complete(resource, template)
            if template and (mismatch := template_mismatch(resource, template)):
                # Said once, however many use it.
                template.unsure_paths.update(mismatch.involves)
        for problem in problems:
            self._report.add(problem)

    def _count_fields(self, count: int) -> None:
        self._fields += count
        limits.enforce(self._fields, limits.FIELDS, "fields")

    def _keys(self, kind: Kind, base: Table) -> Iterator[str]:
        """The keys of the tables that declare a resource. The others are reported."""
        tables = self._document.get(kind.name, {})
        fields = {path.partition(".")[0] for path in [*kind.by_path, *COMMON]}
        is_keyless = any(key in fields and not isinstance(table, dict) for key, table in tables.items())
        sufficient = {spec.path for spec in kind.fields if spec.required}
        for key, table in tables.items():
            address = f"{kind.name}.{key}"
            if is_keyless and key in fields:
                message, remedy = f"[{kind.name}] has no key", f"Write [{kind.name}.KEY], with a key of your choice."
                self._report.add(self._sources.problem((kind.name,), message, remedy))
                self.unsure.add(kind.name)
                continue
            if not isinstance(table, dict):
                message = f"expected a table, not {describe(table) if isinstance(table, list) else 'a value'}"
                remedy = f"Declare a resource as [{kind.name}.KEY], with single brackets and a key of your choice."
            elif not re.fullmatch(KEY, key) or len(key) > limits.NAME_LENGTH:
                message, remedy = "this is not a key", f"Use up to {limits.NAME_LENGTH} letters, digits, `_` and `-`."
            elif key not in base and sufficient and not table.keys() & {*sufficient, "template", "extends", "existing"}:
                message = "the stage changes it, but it is not declared"
                remedy = self._scope.suggester.suggest(key, base, f"Declare [{address}], or give all its fields here.")
            else:
                yield key
                continue
            self._report.add(self._sources.problem((kind.name, key), message, remedy, address))
            self.unsure.add(address)

    def _outline(self, kind: Kind, key: str) -> tuple[Resource, Table, int | None] | None:
        """A resource with no fields yet, its table with what it extends, and its `count`."""
        address = Address.of(kind.name, key)
        blank = Resource(address, kind, self._sources, self._places(kind, key))
        if not self._reader.setting(blank, COMMON["enabled"], self._document[kind.name][key]):
            self.disabled.add(address)
            return None
        table = self._extended(blank, [key])
        count = self._reader.setting(blank, kind.field("count"), table) if "count" in kind.by_path else None
        if blank.unsure_paths & {"count", "extends"} and "count" in kind.by_path:
            self.unsure.add(address)
            count = 1 if "count" in table else None
        instances = 1 if count is None else count
        self._instances_declared += instances
        limits.enforce(self._instances_declared, limits.RESOURCES, "resources")
        unfolded = map(self._scope.unfold, table.values())
        self._count_fields(instances * sum(len(each) if isinstance(each, dict) else 1 for each in unfolded))
        if count is not None:
            self.counted[address] = [f"{address}[{index}]" for index in range(count)]
        return blank, table, count

    def _instances(self, blank: Resource, table: Table, count: int | None) -> Iterator[Resource]:
        for index in [None] if count is None else range(count):
            before = self._scope.total_size
            yield self._instance(blank, table, index)
            size = self._sizes[blank.address] = self._scope.total_size - before
            if count and index == 0:
                # The first one shows what the rest would come to.
                limits.enforce(before + count * size, limits.EXPANDED_SIZE, "characters, once expanded")

    def _places(self, kind: Kind, key: str) -> list[KeyPath]:
        return [("stage", self._sources.overlay or "", kind.name, key), (kind.name, key)]

    def _extended(self, resource: Resource, chain: list[str]) -> Table:
        kind, siblings = resource.kind.name, self._document[resource.kind.name]
        table: Table = siblings[chain[-1]]
        # A fault in `extends` belongs to the table that says it, whichever resource led here.
        child = evolve(resource, address=Address.of(kind, chain[-1]), tables=self._places(resource.kind, chain[-1]))
        if not (parent := self._reader.setting(child, COMMON["extends"], table)):
            return table
        cause: Hashable = None
        if parent in chain:
            loop = chain[chain.index(parent) :]
            message, remedy = f"`extends` goes in a cycle: {' -> '.join([*loop, parent])}", "Remove one of them."
            cause = (kind, frozenset(loop))
        elif len(chain) > limits.REFERENCE_DEPTH:
            message, remedy = f"`extends` goes deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten it."
            cause = message
        elif not isinstance(siblings.get(parent), dict):
            message = f"it extends `{parent}`, and there is no such {kind}"
            otherwise = "Name the key of a resource of the same kind."
            remedy = self._scope.suggester.suggest(parent.removeprefix(f"{kind}."), siblings, otherwise)
        else:
            resource.tables += self._places(resource.kind, parent)
            base = self._extended(resource, [*chain, parent])
            inherited = {key: value for key, value in base.items() if key not in _NOT_INHERITED}
            return over(inherited, table, self._scope.unfold)
        self._report.add(child.problem("extends", message, remedy), cause)
        resource.unsure_paths.add("extends")
        return table

    def _instance(self, blank: Resource, table: Table, index: int | None) -> Resource:
        reader, kind = self._reader, blank.kind
        mark = "" if index is None else f"[{index}]"
        resource = evolve(
            blank,
            address=blank.address.with_instance(index),
            unsure_paths=set(blank.unsure_paths),
            secret_paths={},
            links={},
        )
        self._scope.index = index
        resource.existing = reader.setting(resource, COMMON["existing"], table)
        resource.needs = set()
        if not _is_existing(resource):
            declared = reader.fields(resource, table)
            resource.values = DeclaredValues(
                {path: value for path, value in declared.items() if not kind.field(path).local}
            )
            resource.options = {path: value for path, value in declared.items() if kind.field(path).local and value}
            resource.needs = set(reader.setting(resource, COMMON["depends_on"], table) or [])
            resource.protect = reader.setting(resource, COMMON["protect"], table)
            resource.prune_env = reader.setting(resource, COMMON["prune_env"], table)
            resource.delete_first = reader.setting(resource, COMMON["delete_first"], table)
            resource.ignore = reader.paths(resource, "ignore", table)
            resource.unset = reader.paths(resource, "unset", table)
            resource.former_addresses = self._former_addresses(resource, blank.address, table, mark)
            if "name" in kind.by_path:
                self._name(resource, key_of(blank.address), table, index)
        self._scope.index = None
        return resource

    def _former_addresses(self, resource: Resource, base: str, table: Table, mark: str) -> list[str]:
        kind, bases = resource.kind.name, [base]
        if former := self._reader.setting(resource, COMMON["renamed_from"], table):
            bases.append(f"{kind}.{former.removeprefix(kind + '.')}")
            if not re.fullmatch(rf"{kind}\.{KEY}(\[\d+])?", bases[-1]):
                message = f"`renamed_from`: {describe(former)} is not the key of a {kind}"
                self._report.add(resource.problem("renamed_from", message, "Write the key that its table had before."))
        # Adding or removing `count` keeps the first one.
        marks = ["", "[0]"] if mark in ("", "[0]") else [mark]
        return [name + each for name in bases for each in marks if name + each != resource.address]

    def _name(self, resource: Resource, key: str, table: Table, index: int | None) -> None:
        stage = [] if self._stage == DEFAULT_STAGE else [self._stage]
        if explicit := self._reader.setting(resource, resource.kind.field("name"), table):
            # A preview must never find production by name.
            is_the_stages = self._scope.holds_stage or "name" in self._overlay.get(resource.kind.name, {}).get(key, {})
            words = [explicit] if is_the_stages else [explicit, *stage]
            resource.has_default_name = False
        else:
            words = [self._scope.stack_name, *stage, key]
        if index is not None and "${count.index}" not in str(table.get("name")):
            words.append(str(index))
        if "name" not in resource.unsure_paths:
            resource.values["name"] = "-".join(words)


def _is_existing(resource: Resource) -> bool:
    return bool(resource.existing) or "existing" in resource.unsure_paths
