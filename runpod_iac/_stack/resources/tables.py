"""Reads the fields of one resource from its table, and locates every problem."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct

from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import Link
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._stack.errors import Absent
from runpod_iac._stack.expand.parsing import parse_setting
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.syntax import Expression, holds_secrets
from runpod_iac._stack.keys import COMMON, EXISTING, IGNORE, UNSET
from runpod_iac._stack.model import Resource
from runpod_iac._stack.read.files import parse_if_collection
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.resources.context import LoadContext
from runpod_iac._stack.resources.links import as_addresses, as_links, passed_link
from runpod_iac._stack.resources.suspicious_values import notice
from runpod_iac._stack.suggestions import unknown_field


class Literal(Struct, frozen=True):
    """A value that is expanded already."""

    value: Any


_MAY_HOLD_REFERENCES = (Literal, list)


class TableReader:
    """Finds the fields in a resource's table, expands each, and hands it to the `FieldReader`."""

    def __init__(self, scope: Scope, context: LoadContext) -> None:
        self._scope = scope
        self._fields = context.fields
        self._report = context.report
        self._instances = context.declared.instances

    def setting(self, resource: Resource, spec: Field, table: Table) -> Any:
        """Read a key that must be known while loading, such as `enabled`."""
        if spec.path not in table:
            return spec.default
        try:
            expanded = self._scope.expand(table[spec.path])
            expanded = as_addresses(expanded, self._scope.module) if spec is COMMON["depends_on"] else expanded
            return parse_setting(spec, expanded, self._fields.secrets)
        except BadValueError as error:
            self._fields.refuse(resource, spec.path, error)
            return spec.default

    def paths(self, resource: Resource, setting: Field, table: Table) -> tuple[str, ...]:
        """The paths that `ignore` or `unset` lists."""
        if not (paths := self.setting(resource, setting, table)):
            return ()
        known = (*resource.kind.by_path, *(COMMON if setting is UNSET else ()))
        tables = {path.partition(".")[0] for path in known}
        open_tables = {
            spec.path for spec in resource.kind.fields if spec.keys or (setting is not IGNORE and _has_own_keys(spec))
        }
        for path in paths:
            if path not in known and path not in tables and path.partition(".")[0] not in open_tables:
                message, remedy = f"`{setting.path}` names `{path}`, which is no field", unknown_field(path, known)[1]
                self._report.add(resource.problem(setting.path, message, remedy))
        return tuple(sorted(paths))

    def read_fields(self, resource: Resource, table: Table) -> None:
        """Set the kind's own fields, except the name and the count."""
        for spec, path, raw in self._leaves(resource, table):
            try:
                expanded = raw.value if isinstance(raw, Literal) else self._scope.expand(raw)
                expanded = self._links(spec, expanded) if spec.link else expanded
            except BadValueError as error:
                self._fields.refuse(resource, path, error)
                continue
            self._fields.read(resource, spec, path, expanded)
            if isinstance(raw, _MAY_HOLD_REFERENCES) or (isinstance(raw, str) and "$" in raw):
                notice(resource, spec, path, raw, self._report)

    def _links(self, spec: Field, expanded: Any) -> Any:
        """Expand the links of a field. In a table of mounts the keys are links, so they are expanded too."""
        if isinstance(expanded, dict) and expanded and all(map(passed_link, expanded.values())):
            # `${volume.cache[*]}` is a table of links by instance.
            expanded = list(expanded.values())
        if isinstance(expanded, dict):
            keys = [self._scope.expand(key) for key in expanded]
            if any(isinstance(key, dict | list) or holds_secrets(key) for key in keys):
                raise BadValueError("one of its keys is not a link", f"Write the key of a [{spec.link}.KEY] table.")
            expanded = dict(zip(keys, expanded.values(), strict=True))
        return as_links(spec, expanded, self._scope.module)

    def _leaves(self, resource: Resource, table: Table) -> Iterator[tuple[Field, str, Any]]:
        known, groups = resource.kind.by_path, _groups(resource.kind)
        for key, raw in table.items():
            spec = known.get(key)
            if key in COMMON or (spec and (key == NAME.path or spec.counts)):
                continue
            if key in groups:
                for name, leaf in self._members(resource, key, raw).items():
                    if spec or name in groups[key]:
                        path = sys.intern(f"{key}.{name}")
                        yield spec or known[path], path, leaf
                    else:
                        self._unknown(resource, key, name)
            elif spec and "." not in key:
                yield spec, spec.path, raw
            else:
                self._unknown(resource, key)

    def _members(self, resource: Resource, key: str, raw: Any) -> Table:
        if isinstance(raw, dict):
            return raw
        try:
            expanded = {} if raw == [] else self._scope.expand(raw)
            expanded = self._fields.secrets.fill(expanded).value if isinstance(expanded, Expression) else expanded
            if isinstance(expanded := parse_if_collection(expanded), dict):
                return {name: Literal(value) for name, value in expanded.items()}
            if expanded is not Absent.OMITTED:
                example = ", ".join(f"{name} = ..." for name in _groups(resource.kind)[key] or ["NAME"])
                items = expanded if isinstance(expanded, list) else []
                is_compose = any(isinstance(item, str) and "=" in item for item in items)
                message = "expected a table, not Compose's list of NAME=value" if is_compose else "expected a table"
                raise BadValueError(message, f"Write {key} = {{ {example} }}.")
        except BadValueError as error:
            self._fields.refuse(resource, key, error)
        return {}

    def _unknown(self, resource: Resource, *keys: str) -> None:
        message, remedy, meant = unknown_field(".".join(keys), (*resource.kind.by_path, *COMMON))
        table = resource.address.table
        if f"{table}[{keys[0]}]" in self._instances.get(table, ()):
            remedy = f'To change one instance, write {table.kind}."{table.key}[{keys[0]}]".FIELD in a stage.'
        self._report.add(resource.problem("", message, remedy, keys))
        if meant and meant != EXISTING.path:
            resource.unresolved_paths.add(meant)


@cache
def _groups(kind: Kind) -> dict[str, list[str]]:
    """Return the tables whose keys are separate fields, each with its keys. A table such as `env` lists none."""
    groups: dict[str, list[str]] = {spec.path: [] for spec in kind.fields if spec.keys}
    for spec in kind.fields:
        group, _, member = spec.path.partition(".")
        if member:
            groups.setdefault(group, []).append(member)
    return groups


def _has_own_keys(spec: Field) -> bool:
    """Whether the field's value may be a table, from which `unset` can drop a key."""
    return spec.type.has_named_parts or (bool(spec.link) and not isinstance(spec.type, Link))
