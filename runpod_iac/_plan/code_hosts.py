"""What a plan says about the machine that code will run on: its CUDA version, its disk and its image."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from attrs import evolve

from runpod_iac._kinds.field_types.code import Code
from runpod_iac._kinds.field_types.hardware import cuda_number
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.shared.runs_code import RunsCode, cuda_need, with_needed_cuda
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, Create, FieldChange, Update

if TYPE_CHECKING:
    from runpod_iac._code.bundle import Bundle

_CODE, _CUDA = RunsCode.code_field.path, "cuda"
_COMPILES = re.compile(rb"torch\.compile\b|triton\.jit\b")
_COMPILER = re.compile(r"build-essential|gcc|g\+\+|clang")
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


def host_findings(planned: Planned, code: Code, live_bundle: Callable[[], Bundle | None]) -> Iterator[Finding]:
    """The findings for a resource whose code or image is about to be written."""
    from runpod_iac._code.images import replaced_torch

    if not code.bundle:
        return
    if cost := replaced_torch(planned.known.get("image", ""), code.bundle.pins):
        yield Finding(_CODE, cost.rstrip("."), is_warning=True)
    yield from _small_disk(planned, code.bundle)
    yield from _missing_compiler(planned, code.bundle)
    yield from _host_too_old(planned, code, live_bundle)


def _small_disk(planned: Planned, bundle: Bundle) -> Iterator[Finding]:
    assert isinstance(planned.kind, RunsCode)
    disk = planned.result.get("disk", _SMALL_DISK if planned.kind.is_serverless else None)
    if isinstance(disk, int) and disk <= _SMALL_DISK and any("nvidia-cudnn" in pin for pin in bundle.pins.install):
        message = f"CUDA's libraries are installed on its disk of {disk} GB, and take most of it"
        yield Finding("disk", message, "A worker with a full disk never starts, so set `disk = 30`.", is_warning=True)


def _missing_compiler(planned: Planned, bundle: Bundle) -> Iterator[Finding]:
    """This is only a warning, because the code may never reach the line that compiles."""
    from runpod_iac._code.images import lacks_compiler

    image = planned.known.get("image", "")
    if (
        "gpu" not in planned.values
        or not lacks_compiler(image)
        or _COMPILER.search(" ".join([*bundle.apt, bundle.setup]))
    ):
        return
    users = (path for path, file in bundle.files.items() if path.endswith(".py") and _COMPILES.search(file.data))
    if user := next(users, "vLLM" if any(pin.startswith("vllm==") for pin in bundle.pins.install) else None):
        message = f"{user} compiles GPU kernels when it runs, and the image {image} has no C compiler"
        yield Finding(_CODE, message, 'Add "build-essential" to `apt`.', is_warning=True)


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
