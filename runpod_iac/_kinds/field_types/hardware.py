"""The types of the fields that name CPUs, CUDA versions and data centres."""

from __future__ import annotations

import re
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.scalars import BadValueError, as_text, describe, typed, wire_number
from runpod_iac._kinds.field_types.values import DisplayNames, ListOf, Text, ValueType


class CpuSize(ValueType):
    """`FLAVOR-VCPUS`. A third part may give the memory, which is only checked, because the first two decide it."""

    label = "CPU sizes"

    def parse(self, raw: Any) -> str:
        size = re.fullmatch(r"([a-z]\w*)-(\d{1,5})(-\d{1,6})?", as_text(raw).strip().lower())
        if not size or (vcpus := int(size[2])) < 2 or vcpus & (vcpus - 1):
            raise BadValueError(
                f"{describe(raw)} is not a CPU size",
                'Write FLAVOR-VCPUS, such as "cpu5c-4", where VCPUS is 2, 4, 8 and so on.',
            )
        return f"{size[1]}-{vcpus}{size[3] or ''}"

    def from_wire(self, value: Any) -> Any:
        cpu = typed(value, dict) or {}
        if not (flavor := typed(cpu.get("id"), str)):
            return None
        size = f"{flavor.lower()}-{wire_number(cpu.get('vcpuCount'))}"
        if not re.fullmatch(r"\w++(-[0-9]{1,9})++", size):
            raise ValueError("expected a flavour and a number of vCPUs")
        return size

    def to_wire(self, value: str) -> Json:
        flavor, vcpus, *_ = value.split("-")
        return {"id": flavor, "vcpuCount": int(vcpus)}


class CpuSizes(ListOf):
    """CPU sizes in order of preference."""

    def __init__(self) -> None:
        super().__init__(CpuSize(), ordered=True, commas=True)
        self.label = "text or list"

    def applied_form(self, value: Any) -> list[str]:
        return list(dict.fromkeys("-".join(size.split("-")[:2]) for size in value))

    def live_form(self, value: Any) -> Any:
        return sorted(self.applied_form(value))

    def reordered(self, desired: Any, live: Any) -> bool:
        return self.applied_form(desired) != list(live)

    def to_wire(self, value: Any) -> Any:
        return super().to_wire(self.applied_form(value))

    def show(self, value: Any, names: DisplayNames) -> Any:
        return value[0] if len(value) == 1 else value


class CpuChoice(CpuSizes):
    """A pod runs on one of the sizes."""

    def from_wire(self, value: Any) -> Any:
        return super().from_wire([value])

    def same(self, desired: Any, live: Any) -> bool:
        return desired is live if desired is None or live is None else live[0] in self.applied_form(desired)

    def reordered(self, desired: Any, live: Any) -> bool:
        return False


class DataCenterId(Text):
    """The id of a data centre, in upper case."""

    def __init__(self, label: str = "data centres") -> None:
        super().__init__(r"[A-Za-z][\w-]*", "EU-RO-1")
        self.label = label

    def parse(self, raw: Any) -> Any:
        return self.from_wire(super().parse(raw))

    def from_wire(self, value: Any) -> Any:
        return value.upper() if typed(value, str) else None


class Implied(list[str]):
    """Data centres that follow from a workload's volumes and were not declared."""


class DataCenters(ListOf):
    """A set of data centres."""

    def __init__(self) -> None:
        super().__init__(DataCenterId(), commas=True)

    def same(self, desired: Any, live: Any) -> bool:
        return (isinstance(desired, Implied) and live is None) or super().same(desired, live)


class DataCenterChoice(DataCenters):
    """A pod is in one of the data centres, or has not been placed yet."""

    def from_wire(self, value: Any) -> Any:
        return super().from_wire([value])

    def same(self, desired: Any, live: Any) -> bool:
        return desired is None or live is None or live[0] in desired


class CudaVersion(Text):
    """`MAJOR.MINOR`."""

    def __init__(self) -> None:
        super().__init__(r"\d+\.\d+", "12.4")

    def parse(self, raw: Any) -> Any:
        if re.fullmatch(r"\s*+(>=\s*+)?\d++(\.\d++\.\d++)?\s*+", as_text(raw)):
            message = f"{describe(raw)} is not valid here, as Runpod knows CUDA versions only as MAJOR.MINOR"
            raise BadValueError(message, 'Write it like "12.4".')
        return super().parse(raw)


CUDA_VERSIONS = ListOf(CudaVersion(), commas=True)
CUDA_VERSIONS.label = "list of versions"


class ImpliedFloor(str):
    """A minimum CUDA version that follows from a workload's code and was not declared."""


def cuda_number(version: str) -> tuple[int, ...]:
    """Runpod compares versions as numbers, so 12.11 is above 12.2."""
    return tuple(map(int, re.findall(r"[0-9]+", version)))


def cuda_from(least: str, allowed: str | list[str] | None) -> str | list[str]:
    """Return the part of `allowed` that is not below `least`. An empty list means that the two contradict."""
    if allowed is None:
        return ImpliedFloor(f">={least}")
    if isinstance(allowed, str):
        return max(allowed, f">={least}", key=cuda_number)
    return [version for version in allowed if cuda_number(version) >= cuda_number(least)]


class Cuda(ValueType):
    """A minimum version, stored as `>=12.4`, or a set of versions."""

    label = '">=X.Y" or list'

    def parse(self, raw: Any) -> Any:
        if isinstance(raw, str) and (floor := re.fullmatch(r"\s*>=\s*(\d+\.\d+)\s*", raw)):
            return f">={floor[1]}"
        if isinstance(raw, str) and "," in raw and re.search("[<>]", raw):
            message = f"{describe(raw)} is not valid here, as Runpod takes one floor or a list, and no range"
            raise BadValueError(message, 'Write ">=12.4" or ["12.4", "12.8"].')
        try:
            return CUDA_VERSIONS.parse(raw)
        except BadValueError as error:
            raise BadValueError(error.message, 'Write ">=12.4" or ["12.4", "12.8"].') from None

    def schema(self) -> Json:
        return CUDA_VERSIONS.schema()

    def from_wire(self, value: Any) -> Any:
        gpu = typed(value, dict) or {}
        floor = typed(gpu.get("minCudaVersion"), str)
        return CUDA_VERSIONS.from_wire(gpu.get("allowedCudaVersions")) or (f">={floor}" if floor else None)

    def to_wire(self, value: Any) -> Json:
        """Send both keys, because setting one does not clear the other."""
        is_floor = isinstance(value, str)
        return {"minCudaVersion": value[2:] if is_floor else "", "allowedCudaVersions": [] if is_floor else value or []}

    def live_form(self, value: Any) -> Any:
        return value if isinstance(value, str) else sorted(value)

    def same(self, desired: Any, live: Any) -> bool:
        if isinstance(desired, ImpliedFloor) and live:
            # The stack asks for nothing, so a stricter limit that was set in the console stays.
            return bool(cuda_from(desired[2:], live) == live)
        # Runpod reports this minimum when it was given no constraint.
        return (desired is None and live == ">=12.0") or super().same(desired, live)

    def reordered(self, desired: Any, live: Any) -> bool:
        # When the code comes to need less, the minimum falls again, so that more hosts can run it.
        return isinstance(desired, ImpliedFloor) and desired != live

    def show(self, value: Any, names: DisplayNames) -> Any:
        return str(value) if isinstance(value, str) else value
