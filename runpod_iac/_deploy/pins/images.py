"""The image that each pinned resource names, worked out before the plan is made."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.images import Pin, Reference
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import RunsImage
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.resolving import Resolver
from runpod_iac._plan.resources import ResourcePlanner
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import Resource
from runpod_iac._state.document import Hashes
from runpod_iac._state.hashes import with_salt
from runpod_iac._structs import HiddenFields, evolve


class PinnedImage(HiddenFields, Struct, frozen=True):
    """The image of one resource, as it is written."""

    resource: Resource
    kind: RunsImage
    values: Values
    context: Context

    @property
    def path(self) -> str:
        return self.kind.image_field.path

    @property
    def image(self) -> Any:
        """The image as text, unless it is missing or not known until the apply."""
        return self.values.get(self.path)

    @property
    def reference(self) -> Reference:
        return Reference.of(self.image).in_full()

    @property
    def is_secret(self) -> bool:
        return self.path in self.resource.secret_paths

    def pin(self, digest: str) -> Pin:
        if not self.is_secret:
            return Pin(digest, self.image)
        hashed = self.context.hasher.applied(self.kind.image_field, self.image, slow=True)
        return Pin(digest, fingerprint=with_salt(hashed, self.context.state.salt))

    def is_image_of(self, pin: Pin) -> bool:
        """Whether the pin, which may be another stage's, was made for this image."""
        if pin.image:
            return Reference.of(pin.image).in_full() == self.reference
        return not self.context.hasher.applied_has_moved(self.kind.image_field, self.image, Hashes(pin.fingerprint))

    def was_applied(self, digest: str) -> bool:
        """Whether the last apply gave the resource this digest."""
        context, address = self.context, self.context.recorded_at(self.resource)
        hashes = context.state.resources[address].fields.get(self.path) if address else None
        image = Pin(digest).applied_to(self.image)
        return bool(hashes and not context.hasher.applied_has_moved(self.kind.image_field, image, hashes))


def pinned_images(
    context: Context, resources: Sequence[Resource], selected: Collection[Address]
) -> Iterator[PinnedImage]:
    """`selected` is what the plan may write. Everything else is taken as it is deployed."""
    unresolved = []
    for resource in resources:
        wanted = PinnedImage(resource, _kind(resource), resource.kind.with_defaults(resource.values), context)
        template = context.stack.resources.get(resource.template) if resource.template else None
        if isinstance(wanted.image, str) and not (template and template.is_existing):
            yield wanted
        else:
            unresolved.append(resource)
    if unresolved:
        resolver = _resolver(context, unresolved, selected)
        for resource in unresolved:
            kind = _kind(resource)
            merged, values, _ = resolver.resolve(
                evolve(resource, options=resource.options | {kind.pin_field.path: False})
            )
            yield PinnedImage(merged, kind, values, context)


def _resolver(context: Context, resources: Sequence[Resource], selected: Collection[Address]) -> Resolver:
    """Plan the resources that an image refers to or inherits from, so that the image can be resolved."""
    declared = context.stack.resources
    first = {need for each in resources for need in each.needs}
    needed = closure(first, {address: each.needs for address, each in declared.items()})
    part = evolve(context.stack, resources={at: each for at, each in declared.items() if at in needed})
    # A resource with no digest yet would look edited, so it is taken as it is deployed.
    written = [at for at, each in part.resources.items() if at in selected and not each.is_pinned]
    planner = ResourcePlanner(evolve(context, stack=part), written, Remarks())
    planner.plan_all()
    return planner.resolver


def _kind(resource: Resource) -> RunsImage:
    assert isinstance(resource.kind, RunsImage)
    return resource.kind
