"""Chooses the name that a resource has on Runpod, and the addresses that it may have had before."""

from __future__ import annotations

import re
from pathlib import Path

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.scalars import describe
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.keys import COMMON
from runpod_iac._stack.model import DEFAULT_STAGE, Resource
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.report import Report
from runpod_iac._stack.resources.tables import TableReader


class Namer:
    """Makes names unique for each stage, module and instance, unless the written name already is."""

    def __init__(self, scope: Scope, reader: TableReader, report: Report) -> None:
        self._scope = scope
        self._reader = reader
        self._report = report

    def name(self, resource: Resource, table: Table, *, is_for_stage: bool, is_for_instance: bool) -> None:
        """Set the name. The flags say whether it was written for this stage, and for this one instance."""
        address, scope, globals = resource.address, self._scope, self._scope.globals
        stage = [] if globals.stage == DEFAULT_STAGE else [globals.stage]
        if explicit := self._reader.setting(resource, resource.kind.field(NAME.path), table):
            resource.has_default_name = False
            # The stage is part of the name, so that a preview never adopts an object of production.
            words = [explicit] if is_for_stage or scope.holds_stage else [explicit, *stage]
            if not scope.holds_foreign:
                words += [str(call.instance) for call in address.calls if call.instance is not None]
            is_for_instance |= scope.holds_index
        else:
            modules = [str(word) for call in address.calls for word in (call.key, call.instance) if word is not None]
            words, is_for_instance = [globals.stack_name, *stage, *modules, address.key], False
        if address.instance is not None and not is_for_instance:
            words.append(str(address.instance))
        if NAME.path not in resource.unresolved_paths:
            resource.values[NAME.path] = resource.expanded[NAME.path] = "-".join(words)

    def former_addresses(self, resource: Resource, table: Table) -> list[Address]:
        address, scope = resource.address, self._scope
        is_named = bool(scope.instance and isinstance(scope.instance.key, str))
        earlier = [] if is_named else _same_index(address.table, address.instance)
        if typed := self._reader.setting(resource, COMMON["renamed_from"], table):
            if not (former := Address.parse(f"{address.kind}.{typed.removeprefix(address.kind + '.')}")):
                message = f"`renamed_from`: {describe(typed)} is not the key of a {address.kind}"
                self._report.add(resource.problem("renamed_from", message, "Write the key that its table had before."))
            elif not is_named:
                earlier += _same_index(former.inside(scope.module), address.instance)
            else:
                is_exact = scope.holds_index or former.instance is not None
                earlier.append((former if is_exact else former.with_instance(address.instance)).inside(scope.module))
        return [former for former in earlier if former != address]


def _same_index(former: Address, index: int | str | None) -> list[Address]:
    """The addresses that this instance may have had. Adding or removing `count` keeps the first resource."""
    is_first = index in (None, 0)
    if former.instance is not None:
        return [former] if is_first else []
    return [former, former.with_instance(0)] if is_first else [former.with_instance(index)]


def stack_name_for(path: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", path.resolve().parent.name.lower()).strip("-")[:40]
    return name if re.match("(?!runpod)[a-z]", name) else "app"
