"""What a plan says about the machine that code will run on: its CUDA version, its disk and its image."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from runpod_iac._kinds.field_types.code import Carrier, Code
from runpod_iac._kinds.field_types.hardware import cuda_from, cuda_number
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DesiredValues
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._kinds.shared.runs_code import RunsCode, cuda_need, with_needed_cuda
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, Create, FieldChange, Update
from runpod_iac._stack.model import UNKNOWN
from runpod_iac._structs import evolve

if TYPE_CHECKING:
    from runpod_iac._code.bundle import Bundle

_CODE, _CUDA = RunsCode.code_field.path, "cuda"
_SMALL_DISK = 10
"""In GB. Runpod gives a worker this much by default, and its SDK ends a worker that has less than a tenth free."""


def with_cuda_shown(write: Create | Update, planned: Planned) -> Create | Update:
    """Show the CUDA versions that the write sends because of the code, and say why."""
    need = cuda_need(planned.values)
    fields = {change.path: change for change in write.fields}
    if not need or not (isinstance(write, Create) or _CUDA in fields):
        return write
    sent = with_needed_cuda(planned.known).get(_CUDA)
    if sent == planned.resource.values.get(_CUDA) or _CUDA in planned.values.keys() - planned.known.keys():
        return write
    shown = str(sent) if isinstance(sent, str) else sent
    if _CUDA in fields:
        fields[_CUDA] = evolve(fields[_CUDA], after=shown)
    elif not planned.kind.field(_CUDA).readable:
        fields[_CUDA] = FieldChange(_CUDA, None, shown, Cause.EDIT, write_only=True)
    reason = f"{need.cause} needs a host with CUDA {need.version} or later"
    return evolve(write, fields=tuple(fields.values()), reasons=(*write.reasons, reason))


def with_deployed_cuda(kind: Kind, desired: DesiredValues, live: Live) -> DesiredValues:
    """Narrow `cuda` as a plan does, but by the code that is deployed, for a command that builds no bundle."""
    carrier = live.values.get(_CODE)
    if not (isinstance(carrier, Carrier) and "gpu" in desired and kind.field(_CUDA).waits_for_release):
        return desired
    from runpod_iac._code.cuda import least_cuda

    if desired.get(_CUDA) is UNKNOWN or not (bundle := carrier.bundle()):
        return DesiredValues(desired | {_CUDA: UNKNOWN})
    need = least_cuda(live.values.get("image", ""), bundle.pins)
    allowed = need and cuda_from(need.version, desired.get(_CUDA))
    return DesiredValues(desired | {_CUDA: allowed}) if allowed else desired


def host_findings(planned: Planned, code: Code, live_bundle: Callable[[], Bundle | None]) -> Iterator[Finding]:
    """The findings for a resource whose code or image is about to be written."""
    from runpod_iac._code.images import replaced_torch

    if not code.bundle:
        return
    if cost := replaced_torch(planned.known.get("image", ""), code.bundle.pins):
        yield Finding(_CODE, cost.rstrip("."), is_warning=True)
    yield from _small_disk(planned, code.bundle)
    yield from _missing_libraries(planned, code.bundle)
    yield from _host_too_old(planned, code, live_bundle)


def _small_disk(planned: Planned, bundle: Bundle) -> Iterator[Finding]:
    assert isinstance(planned.kind, RunsCode)
    disk = planned.result.get("disk", _SMALL_DISK if planned.kind.is_serverless else None)
    if isinstance(disk, int) and disk <= _SMALL_DISK and any("nvidia-cudnn" in pin for pin in bundle.pins.install):
        message = f"CUDA's libraries are installed on its disk of {disk} GB, and take most of it"
        yield Finding("disk", message, "A worker with a full disk never starts, so set `disk = 30`.", is_warning=True)


def _missing_libraries(planned: Planned, bundle: Bundle) -> Iterator[Finding]:
    """Such a package fails on its first job, or silently runs on the CPU."""
    from runpod_iac._code.cuda import missing_libraries
    from runpod_iac._code.images import example_with

    # The stack may install the libraries by other means.
    if "gpu" not in planned.values or any(word in " ".join([*bundle.apt, bundle.setup]) for word in ("cublas", "cuda")):
        return
    image = planned.known.get("image", "")
    for each in missing_libraries(image, bundle.pins.install, bundle.pins.options):
        message = f"{each.cause} loads the libraries of CUDA {each.major}, and the image {image} does not have them"
        other = f'Add "{each.fitting}" to the requirements, or set' if each.fitting else "Set"
        yield Finding(_CODE, message, f"{other} `image` to one with CUDA {each.major}{example_with(each.major)}.")


def _host_too_old(planned: Planned, code: Code, live_bundle: Callable[[], Bundle | None]) -> Iterator[Finding]:
    """A pod keeps its host through an update, so new code may need more than that host has."""
    from runpod_iac._code.cuda import least_cuda

    live, need = planned.live, code.cuda
    host = live.raw.get("cudaVersion") if live and not planned.creates else None
    if not (live and need and isinstance(host, str) and () < cuda_number(host) < cuda_number(need.version)):
        return
    # If the pod's present code needs as much, its user is content with this host, and an edit makes nothing worse.
    before = live_bundle()
    had = least_cuda(live.values.get("image", ""), before.pins) if before else None
    if not (had and cuda_number(had.version) >= cuda_number(need.version)):
        message = f"{need.cause} needs CUDA {need.version} or later, and the pod's host has {host}"
        yield Finding(_CODE, message, f'Set cuda = ">={need.version}", which replaces the pod on a newer host.')
