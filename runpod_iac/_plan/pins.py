"""Putting the digest of a pinned image in place of its tag. The registry was asked before planning began."""

from __future__ import annotations

from runpod_iac import _advice as advice
from runpod_iac._kinds.field_types.images import PinnedImage
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DesiredValues
from runpod_iac._kinds.schema.capabilities import RunsImage
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Create, Update
from runpod_iac._stack.model import UNKNOWN, Resource
from runpod_iac._structs import evolve


def pinned(
    resource: Resource, values: DesiredValues, context: Context, remarks: Remarks
) -> tuple[Resource, DesiredValues]:
    kind = resource.kind
    assert isinstance(kind, RunsImage)
    path = kind.image_field.path
    image = values.get(path)
    if resource.pin and isinstance(image, str):
        return resource, DesiredValues(values | {path: resource.pin.applied_to(image)})
    if resource.pin and image is UNKNOWN:
        remarks.report(resource, not_known_yet(path))
    if not isinstance(image, str) or "@" in image:
        return resource, values
    if context.is_rollback:
        remarks.notes.add(f"That revision did not record a digest, so `{path}` stays as it is.", resource.address)
        return evolve(resource, ignore=(*resource.ignore, path)), values
    # This command asks no registry, so only the state's hashes can tell drift.
    return resource, DesiredValues(values | {path: UNKNOWN})


def not_known_yet(path: str) -> Finding:
    return Finding(
        path,
        f"`{path}` refers to something that is not deployed yet, so it cannot be pinned",
        f"Deploy that first, with {advice.quoted('apply', '--target', 'ADDRESS')}.",
    )


def with_pin_reasons(write: Create | Update, planned: Planned) -> Create | Update:
    """Add to the reasons of a write the tag that its digest stands for."""
    images = (planned.values.get(each.path) for each in write.fields if not each.secret)
    reasons = [f"pinned from {image.written}" for image in images if isinstance(image, PinnedImage)]
    return evolve(write, reasons=(*write.reasons, *reasons)) if reasons else write
