"""Turning what a resource declares into its desired values, by resolving references and the catalog."""

from __future__ import annotations

from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import DeclaredValues, DesiredValues, Values
from runpod_iac._kinds.schema.capabilities import HasAttributes, UniqueNames, UsesCatalog
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Kind, Live, ResourceContext, not_understood
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._stack.model import UNKNOWN, Deferred, Ref, Resource, bind, deferred_in
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._stack.resources.templates import complete
from runpod_iac._structs import evolve


class Resolver:
    """Resolves resources one by one. Add each one to `planned` before resolving anything that refers to it."""

    def __init__(self, context: Context, remarks: Remarks) -> None:
        self.planned: dict[Address, Planned] = {}
        self._context = context
        self._remarks = remarks

    def as_deployed(self, resource: Resource) -> Planned:
        """A resource that the plan does not change, together with its live object."""
        if resource.existing:
            live = find_existing(self._context, resource, self._remarks)
            return Planned(resource, DesiredValues(live.values if live else {}), live=live)
        address = self._context.recorded_at(resource)
        record = self._context.state.resources[address] if address else None
        return Planned(resource, record=record, live=self._context.live(resource.address, record))

    def lookup(self, ref: Ref) -> str | None:
        """The value of a reference after the plan, or None if only the apply can tell."""
        planned = self.planned[ref.address]
        kind = planned.kind
        if ref.attribute == "name" and (planned.creates or NAME.path in planned.updates):
            return None if isinstance(kind, UniqueNames) and kind.takes_suffix else kind.name_of(planned.known)
        if not planned.creates:
            return attribute_of(kind, planned.live, ref.attribute, self._context.account.pod_url)
        if ref.attribute == "id" or not isinstance(kind, HasAttributes):
            return None
        return kind.predict_attribute(ref.attribute, planned.known)

    def resolve(self, resource: Resource) -> Resolution:
        resource = self._with_existing_template(resource)
        if unreported := [path for path, value in deferred_in(resource.values).items() if self._is_unreported(value)]:
            resource = evolve(resource, ignore=(*resource.ignore, *unreported))
        linked = {
            path: {str(address): self.planned[address].result for address in addresses}
            for path, addresses in resource.links.items()
        }
        around = ResourceContext(self._context.account.catalog, linked)
        values = self._desired(resource, around)
        if resource.pin or resource.is_pinned:
            from runpod_iac._plan.pins import pinned

            resource, values = pinned(resource, values, self._context, self._remarks)
        return Resolution(resource, values, around)

    def _desired(self, resource: Resource, around: ResourceContext) -> DesiredValues:
        kind, known = resource.kind, dict(resource.values)
        unknown: Values = {}
        for path, value in deferred_in(resource.values).items():
            known[path] = self._bound(resource, path, value)
            if known[path] is UNKNOWN:
                unknown[path] = known.pop(path)
        known = kind.interpret(kind.with_defaults(known))
        return DesiredValues((kind.resolve(known, around) if isinstance(kind, UsesCatalog) else known) | unknown)

    def _bound(self, resource: Resource, path: str, value: Deferred) -> object:
        try:
            return bind({path: value}, self.lookup).get(path)
        except BadValueError as error:
            self._remarks.refuse(resource, path, f"`{path}`: {error.message}", error.remedy)
            return UNKNOWN

    def _with_existing_template(self, resource: Resource) -> Resource:
        """Merge an `existing` template, which had to be read from Runpod. The loader has merged the other templates."""
        template = self.planned.get(resource.template) if resource.template else None
        if not (template and template.resource.existing and template.live):
            return resource
        # Someone else wrote the template's env, so any value there may be a secret.
        secret_paths = {path: set[str]() for path in template.values if template.kind.is_key(path)}
        as_read = evolve(template.resource, values=DeclaredValues(template.values), secret_paths=secret_paths)
        merged, problems = complete(resource, as_read)
        self._remarks.problems += problems
        return merged

    def _is_unreported(self, value: Deferred) -> bool:
        """Whether the value needs an attribute that its object does not show now, like a stopped pod's data centre."""
        sources = [self.planned[ref.address] for ref in refs_in(value.raw) if self.lookup(ref) is None]
        return bool(sources) and all(source.live and not source.write for source in sources)


class Resolution(NamedTuple):
    """The desired values of one resource, and the inputs that they came from."""

    resource: Resource
    """The resource after its `existing` template, if it has one, is merged in."""
    values: DesiredValues
    around: ResourceContext


def attribute_of(kind: Kind, live: Live | None, attribute: str, pod_url: str) -> str | None:
    if live is None:
        return None
    if attribute in ("id", "name"):
        return live.id if attribute == "id" else live.name
    return kind.attribute(attribute, live, pod_url) if isinstance(kind, HasAttributes) and live.is_understood else None


def find_existing(context: Context, resource: Resource, remarks: Remarks) -> Live | None:
    kind, wanted = resource.kind, resource.existing or ""
    named = context.account.look_up(kind, wanted)
    if len(named) == 1 and named[0].is_understood:
        return named[0]
    if len(named) == 1:
        error = not_understood(kind, named[0])
        message, remedy = error.message, error.remedy
    elif named:
        message, remedy = f'several are named "{wanted}": {", ".join(live.id for live in named)}', "Give the id of one."
    else:
        names = (live.name for live in context.account.objects[kind.name].values())
        message = f'the account has no {kind.name} with the id or name "{wanted}"'
        remedy = did_you_mean(wanted, names, "Check the spelling, and that the API key is of the right account.")
    remarks.refuse(resource, "existing", message, remedy)
    return None
