"""What the stack file and its modules share while their resources are read."""

from __future__ import annotations

from msgspec import Struct, field

from runpod_iac._address import Address
from runpod_iac._stack import limits
from runpod_iac._stack.read.module_files import ModuleFiles
from runpod_iac._stack.report import Report
from runpod_iac._stack.resources.declared import Declared
from runpod_iac._stack.resources.field_values import FieldReader


class LoadContext(Struct):
    """Collects the resources of one stage, and stops the load as soon as they are past a limit."""

    fields: FieldReader
    report: Report
    files: ModuleFiles
    declared: Declared = field(default_factory=Declared)
    sizes: dict[Address, int] = {}
    """How many characters one resource of each table expands to."""
    _resource_count: int = 0
    _field_count: int = 0
    _call_count: int = 0

    def count(self, resources: int = 0, fields: int = 0, calls: int = 0) -> None:
        self._call_count += calls
        self._resource_count += resources
        self._field_count += fields
        limits.enforce(self._resource_count, limits.RESOURCES, "resources")
        limits.enforce(self._call_count, limits.MODULE_CALLS, "calls of modules")
        limits.enforce(self._field_count, limits.FIELDS, "fields")
