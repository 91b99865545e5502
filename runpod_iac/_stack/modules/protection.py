"""Finds `protect = true` in the file of a module that is not called, so that the delete gate still honours it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from runpod_iac._address import MODULE, Address
from runpod_iac._errors import StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.read.module_files import ModuleFile
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.resources.context import LoadContext


def protect_tables(context: LoadContext, file: ModuleFile, call: Address, callers: tuple[str, ...]) -> None:
    """Record the protected tables. The module may be unfinished, so only plain values count and nothing is reported."""
    if file.identity in callers or len(callers) > limits.REFERENCE_DEPTH:
        return
    for address, table in _tables(file.document, call):
        context.count(fields=1)
        if address.kind != MODULE and table.get("protect") is True:
            context.declared.protected.add(address.declaration)
        elif address.kind == MODULE and isinstance(source := table.get("source"), str):
            context.count(resources=1)
            with suppress(BadValueError, StackError):
                protect_tables(context, context.files.read(file.folder, source), address, (*callers, file.identity))


def _tables(document: Table, call: Address) -> Iterator[tuple[Address, Table]]:
    for kind in (*KINDS, MODULE):
        tables = document.get(kind)
        for key, table in tables.items() if isinstance(tables, dict) else ():
            if isinstance(table, dict) and (address := Address.parse(f"{call}.{kind}.{key}")):
                yield address, table
