"""From the tables of a document to resources: `extends`, `enabled`, `count`, names and templates."""

from __future__ import annotations

import re
from collections.abc import Iterator

from attrs import evolve

from runpod_iac._errors import did_you_mean
from runpod_iac.kinds import KINDS, key_of
from runpod_iac.kinds.base import Kind
from runpod_iac.kinds.values import describe
from runpod_iac.stack import limits
from runpod_iac.stack.common import COMMON, KEY
from runpod_iac.stack.completion import complete
from runpod_iac.stack.model import DEFAULT_STAGE, Resource
from runpod_iac.stack.overlay import Table, over
from runpod_iac.stack.references import Scope, TooLargeError
from runpod_iac.stack.sources import Sources
from runpod_iac.stack.tables import TableReader

_NOT_INHERITED = ("name", "enabled", "extends", "renamed_from")


class Declarations:
    def __init__(
        self,
        document: Table,
        stage: str,
        overlay: tuple[str, Table],
        sources: Sources,
        scope: Scope,
        reader: TableReader,
    ) -> None:
        self.resources: dict[str, Resource] = {}
        self.disabled: set[str] = set()
        self.counted: dict[str, list[str]] = {}
        """The addresses that each table with a `count` stands for."""
        self._document = document
        self._stage = stage
        self._overlay_name, self._overlay = overlay
        self._sources = sources
        self._scope = scope
        self._reader = reader
        self._fields = 0

    def read(self) -> None:
        self._count_resources(sum(len(self._document.get(name, {})) for name in KINDS))
        for kind in KINDS.values():
            for key in self._document.get(kind.name, {}):
                self.resources.update((resource.address, resource) for resource in self._declare(kind, key))
        declared = dict(self.resources)
        for address, resource in declared.items():
            template = declared.get(resource.template or "")
            if resource.template and not template:
                resource.unsure_paths.add("template")
            # An existing template is merged in by the plan, once it has been read.
            if not _is_existing(resource) and not (template and _is_existing(template)):
                self.resources[address], problems = complete(resource, template)
                self._reader.problems += problems
                self._count_fields(len(template.values) if template else 0)

    def _count_resources(self, count: int) -> None:
        if count > limits.RESOURCES:
            raise TooLargeError(f"the stack is past the limit of {limits.RESOURCES:,} resources")

    def _count_fields(self, count: int) -> None:
        self._fields += count
        if self._fields > limits.FIELDS:
            raise TooLargeError(f"the stack expands past the limit of {limits.FIELDS:,} fields")

    def _declare(self, kind: Kind, key: str) -> Iterator[Resource]:
        address, table = f"{kind.name}.{key}", self._document[kind.name][key]
        blank = Resource(address, kind, self._sources, self._places(kind, key))
        if not isinstance(table, dict):
            found = describe(table) if isinstance(table, list) else "a value"
            remedy = f"Declare a resource as [{kind.name}.KEY], with single brackets and a key of your choice."
            self._reader.problems.append(blank.problem("", f"expected a table, not {found}", remedy))
        elif not re.fullmatch(KEY, key):
            self._reader.problems.append(blank.problem("", "this is not a key", "Use letters, digits, `_` and `-`."))
        elif not self._reader.setting(blank, COMMON["enabled"], table):
            self.disabled.add(address)
        else:
            table = self._extended(blank, [key])
            count = self._reader.setting(blank, kind.field("count"), table) if "count" in kind.by_path else None
            if count is None:
                yield self._instance(blank, table, None)
                return
            self._count_resources(len(self.resources) + count)
            self.counted[address] = [f"{address}[{index}]" for index in range(count)]
            yield from (self._instance(blank, table, index) for index in range(count))

    def _places(self, kind: Kind, key: str) -> list[tuple[str, ...]]:
        return [("stage", self._overlay_name, kind.name, key), (kind.name, key)]

    def _extended(self, resource: Resource, chain: list[str]) -> Table:
        siblings = self._document[resource.kind.name]
        table: Table = siblings[chain[-1]]
        if not (parent := self._reader.setting(resource, COMMON["extends"], table)):
            return table
        if parent in chain:
            message, remedy = f"`extends` goes in a cycle: {' -> '.join([*chain, parent])}", "Remove one of them."
        elif len(chain) > limits.REFERENCE_DEPTH:
            message, remedy = f"`extends` goes deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten it."
        elif not isinstance(siblings.get(parent), dict):
            message = f"it extends {resource.kind.name}.{parent}, which is not declared"
            remedy = did_you_mean(parent, siblings.keys() - chain, "Name the key of a resource of the same kind.")
        else:
            resource.tables += self._places(resource.kind, parent)
            base = self._extended(resource, [*chain, parent])
            return over({key: value for key, value in base.items() if key not in _NOT_INHERITED}, table)
        self._reader.problems.append(resource.problem("extends", message, remedy))
        resource.unsure_paths |= {"template", "gpu"}
        return table

    def _instance(self, blank: Resource, table: Table, index: int | None) -> Resource:
        reader, kind = self._reader, blank.kind
        mark = "" if index is None else f"[{index}]"
        resource = evolve(
            blank,
            address=blank.address + mark,
            unsure_paths=set(blank.unsure_paths),
            secret_paths={},
            links={},
        )
        self._scope.index = index
        resource.existing = reader.setting(resource, COMMON["existing"], table)
        resource.needs = set()
        if not _is_existing(resource):
            declared = reader.fields(resource, table)
            self._count_fields(len(declared) + len(resource.unsure_paths))
            resource.values = {path: value for path, value in declared.items() if not kind.field(path).local}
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
