"""From the tables of one file to resources: stages, `extends`, `enabled`, `count` and `for_each`."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Struct

from runpod_iac._address import KEY, MODULE, Address, prefix_of
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._stack import limits
from runpod_iac._stack.errors import UnsetError, VariableError
from runpod_iac._stack.expand.lookup import Instance
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.syntax import AllInstances, Expression
from runpod_iac._stack.keys import COMMON, EXISTING, FOR_EACH, IGNORE, UNSET
from runpod_iac._stack.model import Ref, Resource
from runpod_iac._stack.read.overlay import Table, instance_tables, mentions_instance, over
from runpod_iac._stack.read.sources import KeyPath
from runpod_iac._stack.resources.context import LoadContext
from runpod_iac._stack.resources.naming import Namer
from runpod_iac._stack.resources.tables import TableReader
from runpod_iac._stack.resources.templates import template_path

_ENABLED, _EXTENDS = COMMON["enabled"], COMMON["extends"]
_NOT_INHERITED = (NAME.path, "enabled", "extends", "renamed_from")


class _Outline(Struct, frozen=True):
    """A table that declares resources, before its fields are read."""

    blank: Resource
    chain: list[str]
    """Its key, and then the keys of what it extends."""
    table: Table
    """The table merged with its stage and with the tables that it extends."""
    instances: list[Instance] | None
    error: BadValueError | None = None
    """The reason why its instances are not known. It has already been reported."""


class Declarations:
    """Turns the tables of the stack file in one stage, or of one call of a module, into resources."""

    def __init__(self, context: LoadContext, scope: Scope, base: Table, overlay: Table) -> None:
        self._context = context
        self._declared = context.declared
        self._report = context.report
        self._scope = scope
        self._reader = TableReader(scope, context)
        self._namer = Namer(scope, self._reader, context.report)
        self._base, self._overlay = base, overlay
        self._of_instances = {name: instance_tables(overlay[name]) for name in KINDS if name in overlay}
        self._outlines: dict[tuple[Kind, str], _Outline | None] = {}
        self._outlining: set[tuple[Kind, str]] = set()
        self._in_order: list[_Outline] = []

    def outline(self) -> None:
        """Find out which resources there are, without reading their fields."""
        kinds = [kind for name, kind in KINDS.items() if name in self._base or name in self._overlay]
        limits.enforce(sum(len(self._base.get(kind.name, {})) for kind in kinds), limits.RESOURCES, "resources")
        for kind in kinds:
            outlines = {key: self._outline(kind, key) for key in self._keys(kind)}
            self._in_order += filter(None, outlines.values())
            self._refuse_unknown_instances(kind, outlines)

    def read(self) -> None:
        for outline in self._in_order:
            self._declared.resources.update((resource.address, resource) for resource in self._resources(outline))

    def all_instances(self, node: AllInstances) -> Any:
        """Return the value of `[*]`: a list for `count`, a table for `for_each`, or the error that hides them."""
        kind, key, table = KINDS[node.table.kind], node.table.key, node.table.inside(self._scope.module)
        if not self._layers(kind, key):
            remedy = self._scope.suggester.suggest(key, self._base.get(kind.name, {}), "Declare it.")
            raise BadValueError(f"{node.table} is not declared", remedy)
        if not (outline := self._outline(kind, key)) or outline.error:
            return outline.error if outline else {}
        if outline.instances is None:
            raise BadValueError(f"{node.table} has no `for_each` or `count`", "Leave out `[*]`.")
        values = {
            each.key: Expression((Ref(table.with_instance(each.key), node.attribute),)) for each in outline.instances
        }
        return list(values.values()) if table in self._declared.counted else values

    def _layers(self, kind: Kind, key: str) -> list[Table]:
        """Return the table of the base and the table of the stage, leaving out any that does not exist."""
        found = self._base.get(kind.name, {}).get(key), self._overlay.get(kind.name, {}).get(key)
        return [table for table in found if isinstance(table, dict)]

    def _own(self, kind: Kind, key: str) -> Table:
        """Return a table without what it extends. That is enough to read `enabled` and `extends`."""
        base, *staged = self._layers(kind, key)
        return over(kind, base, staged[0], lambda value: value) if staged else base

    def _merged(self, kind: Kind, chain: list[str]) -> Table:
        table: Table | None = None
        for key in reversed(chain):
            own, *staged = self._layers(kind, key)
            own = over(kind, own, staged[0], self._scope.unfold) if staged else own
            inherited = {key: value for key, value in (table or {}).items() if key not in _NOT_INHERITED}
            table = own if table is None else over(kind, inherited, own, self._scope.unfold)
        return table or {}

    def _keys(self, kind: Kind) -> Iterator[str]:
        """Yield the keys of the tables that declare a resource, and report the other keys."""
        base, problem = self._base.get(kind.name, {}), self._scope.problem
        of_instances = {step for tables in self._of_instances.get(kind.name, {}).values() for step in tables}
        tables = base | {
            key: table for key, table in self._overlay.get(kind.name, {}).items() if key not in of_instances
        }
        prefix = prefix_of(self._scope.module)
        fields = {path.partition(".")[0] for path in [*kind.by_path, *COMMON]}
        is_keyless = any(key in fields and not isinstance(table, dict) for key, table in tables.items())
        sufficient = {spec.path for spec in kind.fields if spec.required or spec.supplies}
        suppliers = (template_path(kind), _EXTENDS.path, EXISTING.path)
        for key, table in tables.items():
            address = f"{kind.name}.{key}"
            if is_keyless and key in fields:
                message, remedy = f"[{kind.name}] has no key", f"Write [{kind.name}.KEY], with a key of your choice."
                self._report.add(self._scope.sources.problem((kind.name,), message, remedy))
                self._declared.unresolved.add(prefix + kind.name)
                continue
            if not isinstance(table, dict):
                message = f"expected a table, not {describe(table) if isinstance(table, list) else 'a value'}"
                remedy = f"Declare a resource as [{kind.name}.KEY], with single brackets and a key of your choice."
            elif instance_tables({key: table}):
                message = "only a stage can change a single instance"
                remedy = "Put the value in the `for_each` table, or move this under [stage.NAME] or [stage.default]."
            elif key.endswith("[*]") or key.startswith(f"{MODULE}."):
                message = "this is not a key"
                remedy = f"In a stage, {kind.name}.KEY sets every instance, and {MODULE}.KEY.vars changes a module."
            elif not re.fullmatch(KEY, key) or len(key) > limits.NAME_LENGTH:
                message, remedy = "this is not a key", f"Use up to {limits.NAME_LENGTH} letters, digits, `_` and `-`."
            elif key not in base and sufficient and not table.keys() & {*sufficient, *suppliers}:
                message = "the stage changes it, but it is not declared"
                remedy = self._scope.suggester.suggest(key, base, f"Declare [{address}], or give all its fields here.")
            else:
                yield key
                continue
            self._report.add(problem((kind.name, key), message, remedy, address))
            self._declared.unresolved.add(prefix + address)

    def _refuse_unknown_instances(self, kind: Kind, outlines: dict[str, _Outline | None]) -> None:
        for key, tables in self._of_instances.get(kind.name, {}).items():
            for step in tables:
                local = Address.of(kind.name, step)
                address = local.inside(self._scope.module)
                if not (self._declared.is_unresolved(address) or self._declared.disabled_by(address)):
                    known = {each.step for each in self._declared.instances.get(address.table, ())}
                    if step not in known:
                        remedy = self._scope.suggester.suggest(step, known, f"Name an instance of {kind.name}.{key}.")
                        message = "the stage changes it, but it is not declared"
                        self._report.add(self._scope.problem((kind.name, step), message, remedy, local))

    def _blank(self, kind: Kind, key: str) -> Resource:
        address = Address.of(kind.name, key, None, self._scope.module)
        return Resource(address, kind, self._scope.sources, self._places(kind, key))

    def _places(self, kind: Kind, key: str) -> list[KeyPath]:
        return [("stage", self._scope.sources.overlay or "", kind.name, key), (kind.name, key)]

    def _outline(self, kind: Kind, key: str) -> _Outline | None:
        """Return the outline of a table. It is built on first use, since one table's instances can decide another's."""
        if (kind, key) not in self._outlines:
            if (kind, key) in self._outlining:
                raise BadValueError(f"the instances of {kind.name}.{key} depend on themselves", "Use a variable.")
            self._outlining.add((kind, key))
            with self._scope.at(None):
                self._outlines[kind, key] = self._new_outline(kind, key)
        return self._outlines[kind, key]

    def _new_outline(self, kind: Kind, key: str) -> _Outline | None:
        blank, own = self._blank(kind, key), self._own(kind, key)
        of_instances = self._of_instances.get(kind.name, {}).get(key, {})
        may_differ = mentions_instance(own.get(_ENABLED.path))
        for of_instance in of_instances.values():
            may_differ |= _ENABLED.path in of_instance
        if not may_differ and not self._is_enabled(blank, own):
            return None
        chain = self._chain(blank, [key])
        is_alone = len(chain) == 1 and key not in self._overlay.get(kind.name, ())
        table, error = own if is_alone else self._merged(kind, chain), None
        try:
            instances = self._instances(blank, table)
        except BadValueError as fault:
            self._context.fields.refuse(blank, FOR_EACH.path, fault)
            self._declared.unresolved.add(blank.address)
            place = blank.problem(FOR_EACH.path, f"`{FOR_EACH.path}`: ")
            instances, error = (
                [],
                fault if isinstance(fault, UnsetError | VariableError) else VariableError(place, fault),
            )
        count = 1 if instances is None else len(instances)
        fields = self._scope.count_fields([value for name, value in table.items() if name != FOR_EACH.path])
        self._context.count(count, count * fields)
        if may_differ and instances is None and not self._is_enabled(blank, own):
            return None
        if instances is not None:
            instances = [each for each in instances if not may_differ or self._is_instance_enabled(blank, own, each)]
            self._declared.instances[blank.address] = [blank.address.with_instance(each.key) for each in instances]
        if instances == [] and table.get("protect") is True:
            self._declared.protected.add(blank.address.declaration)
        return _Outline(blank, chain, table, instances, error)

    def _instances(self, blank: Resource, table: Table) -> list[Instance] | None:
        counter = _count_field(blank.kind)
        if FOR_EACH.path in table:
            if counter and counter.path in table:
                raise BadValueError(f"the table also has a `{counter.path}`", "Keep one of the two.")
            from runpod_iac._stack.expand.for_each import instances_of

            return instances_of(self._scope, table[FOR_EACH.path])
        count = self._reader.setting(blank, counter, table) if counter else None
        if counter and blank.unresolved_paths & {counter.path, _EXTENDS.path}:
            self._declared.unresolved.add(blank.address)
            count = 1 if counter.path in table else None
        if count is None:
            return None
        self._declared.counted.add(blank.address)
        return [Instance(index) for index in range(count)]

    def _is_enabled(self, blank: Resource, own: Table) -> bool:
        if self._reader.setting(blank, _ENABLED, own):
            return True
        # A table that is switched off may be unfinished, so only plain values count and nothing is reported.
        existing = own.get(EXISTING.path)
        blank.existing = existing if isinstance(existing, str) else None
        blank.protect = True if own.get("protect") is True else None
        self._declared.disabled[blank.address] = blank
        return False

    def _is_instance_enabled(self, blank: Resource, own: Table, instance: Instance) -> bool:
        resource, of_stage = self._instance_blank(blank, instance)
        with self._scope.at(instance):
            return self._is_enabled(resource, own | of_stage)

    def _instance_blank(self, blank: Resource, instance: Instance) -> tuple[Resource, Table]:
        """Return a resource without fields, and the stage's table for this instance alone."""
        address, kind = blank.address.with_instance(instance.key), blank.kind
        of_stage = self._of_instances.get(kind.name, {}).get(address.key, {}).get(address.step, {})
        tables = [self._places(kind, address.step)[0], *blank.tables] if of_stage else blank.tables
        resource = Resource(address, kind, blank.sources, tables)
        resource.unresolved_paths |= blank.unresolved_paths
        resource.has_problems = blank.address in self._report.addresses
        return resource, of_stage

    def _resources(self, outline: _Outline) -> Iterator[Resource]:
        blank, scope, budget = outline.blank, self._scope, self._scope.budget
        merges_again = bool(outline.instances) and self._merge_depends_on_instance(outline)
        for index, instance in enumerate([None] if outline.instances is None else outline.instances):
            before, scope.instance = budget.spent, instance
            resource, of_stage = self._instance_blank(blank, instance) if instance else (blank, {})
            table = self._merged(blank.kind, outline.chain) if instance and merges_again else outline.table
            table = self._with_stage(resource, table, of_stage) if of_stage else table
            self._read_resource(resource, table, of_stage)
            scope.instance = None
            size = self._context.sizes[blank.address] = budget.spent - before
            if index == 0 and blank.address in self._declared.counted:
                # The first instance predicts the size of the rest, so a huge `count` is refused early.
                total = before + len(outline.instances or ()) * size
                limits.enforce(total, limits.EXPANDED_SIZE, "characters, once expanded")
            yield resource

    def _merge_depends_on_instance(self, outline: _Outline) -> bool:
        """A value such as `env = "${each.value.env}"` can be merged with another only once the instance is known."""
        layers = [layer for key in outline.chain for layer in self._layers(outline.blank.kind, key)]
        keys = [key for layer in layers for key in layer]
        return any(mentions_instance(raw) and keys.count(key) > 1 for layer in layers for key, raw in layer.items())

    def _with_stage(self, resource: Resource, table: Table, of_stage: Table) -> Table:
        counter = _count_field(resource.kind)
        for key in of_stage.keys() & {FOR_EACH.path, _EXTENDS.path, counter and counter.path}:
            message = f"`{key}` cannot be set for a single instance"
            remedy = f"Set it on {resource.kind.name}.{resource.address.key}."
            self._report.add(resource.problem(key, message, remedy))
        return over(resource.kind, table, of_stage, self._scope.unfold)

    def _chain(self, resource: Resource, chain: list[str]) -> list[str]:
        """Return `chain` followed by the keys of the tables that its last table extends."""
        kind, table = resource.kind.name, self._own(resource.kind, chain[-1])
        if _EXTENDS.path not in table:
            return chain
        # A mistake in `extends` is reported for the table that has it, whichever resource led here.
        child = self._blank(resource.kind, chain[-1])
        child.unresolved_paths = resource.unresolved_paths
        if not (parent := self._reader.setting(child, _EXTENDS, table)):
            return chain
        cause: Hashable = None
        if parent in chain:
            loop = chain[chain.index(parent) :]
            message, remedy = f"`extends` goes in a cycle: {' -> '.join([*loop, parent])}", "Remove one of them."
            cause = (child.sources.locate([])[0], kind, frozenset(loop))
        elif len(chain) > limits.REFERENCE_DEPTH:
            message, remedy = f"`extends` goes deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten it."
            cause = message
        elif not self._layers(resource.kind, parent) or not re.fullmatch(KEY, parent):
            message = f"it extends `{parent}`, and there is no such {kind}"
            otherwise = "Name the key of a resource of the same kind."
            siblings = self._base.get(kind, {}) | self._overlay.get(kind, {})
            remedy = self._scope.suggester.suggest(parent.removeprefix(f"{kind}."), siblings, otherwise)
        else:
            resource.tables += self._places(resource.kind, parent)
            return self._chain(resource, [*chain, parent])
        self._report.add(child.problem("extends", message, remedy), cause)
        resource.unresolved_paths.add("extends")
        return chain

    def _read_resource(self, resource: Resource, table: Table, of_stage: Table) -> None:
        """`of_stage` is what the stage says about this instance alone."""
        reader, address = self._reader, resource.address
        resource.existing = reader.setting(resource, EXISTING, table)
        if resource.is_existing:
            with suppress(BadValueError):
                resource.expanded[EXISTING.path] = self._scope.expand(table[EXISTING.path])
            return
        reader.read_fields(resource, table)
        if not COMMON.keys().isdisjoint(table):
            self._read_common_keys(resource, table, of_stage)
        resource.former_addresses = self._namer.former_addresses(resource, table)
        if NAME.path in resource.kind.by_path:
            has_own_name = NAME.path in of_stage
            is_for_stage = has_own_name or NAME.path in self._overlay.get(address.kind, {}).get(address.key, {})
            self._namer.name(resource, table, is_for_stage=is_for_stage, is_for_instance=has_own_name)

    def _read_common_keys(self, resource: Resource, table: Table, of_stage: Table) -> None:
        reader = self._reader
        if orderings := reader.setting(resource, COMMON["depends_on"], table):
            self._declared.orderings[resource.address] = orderings
        resource.protect = reader.setting(resource, COMMON["protect"], table)
        if resource.protect:
            resource.protect_may_differ = self._scope.holds_index or self._scope.holds_foreign or "protect" in of_stage
        resource.prune_env = reader.setting(resource, COMMON["prune_env"], table)
        resource.delete_first = reader.setting(resource, COMMON["delete_first"], table)
        resource.ignore = reader.paths(resource, IGNORE, table)
        resource.unset = reader.paths(resource, UNSET, table)


@cache
def _count_field(kind: Kind) -> Field | None:
    return next((spec for spec in kind.fields if spec.counts), None)
