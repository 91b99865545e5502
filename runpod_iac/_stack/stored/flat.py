"""Resources as plain data, from which a revision is made and from which it is loaded again.

A flat resource needs nothing of the stack file: its stage, `extends`, count, variables and declared template are
resolved. Secrets and other resources are still references, so no secret is stored, and a rollback uses today's.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.code import Code
from runpod_iac._kinds.field_types.images import Pin
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import DisplayNames
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._stack import limits
from runpod_iac._stack.expand.parsing import parse_plain, parse_setting
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.expand.syntax import holds_secrets, nodes_in
from runpod_iac._stack.keys import EXISTING
from runpod_iac._stack.loader import Inputs, finish
from runpod_iac._stack.model import Deferred, Ref, Resource, Stack, redacted
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.report import Report, TooManyProblemsError
from runpod_iac._stack.resources.declared import Declared
from runpod_iac._stack.resources.field_values import FieldReader
from runpod_iac._stack.resources.graph import Graph
from runpod_iac._stack.resources.links import from_references, to_references
from runpod_iac._stack.resources.templates import complete_all, template_path
from runpod_iac._stack.stored.values import from_stored, map_references, to_stored
from runpod_iac._stack.suggestions import Suggester
from runpod_iac._structs import Stored, evolve

_NO_NAMES = DisplayNames(Catalog())
_FROM_A_LATER_RELEASE = "A later rpctl may have recorded it. Upgrade rpctl."


class SavedCode(Stored, frozen=True):
    """The code that a resource had. Its bundle is kept beside the revision or the plan, under this digest."""

    digest: str
    default_image: str | None = None


class FlatResource(Stored, frozen=True):
    """One resource of a revision. This is a stored format, and two that mean the same are equal."""

    fields: dict[str, Any] = {}
    """The declared fields by path, as `to_stored` writes them. A link is a reference to an id."""
    depends_on: list[str] = []
    """The dependencies that no field refers to, such as its template. `needs_of` returns all dependencies."""
    existing: str | None = None
    """Written like a field, so it may be a reference to a secret."""
    protect: bool | None = None
    ignore: list[str] = []
    unset: list[str] = []
    prune_env: bool = False
    delete_first: bool = False
    has_default_name: bool = True
    code: SavedCode | None = None
    pin: Pin | None = None


def kept_code(resource: Resource) -> SavedCode | None:
    code = resource.values.get(resource.kind.code_field.path) if isinstance(resource.kind, RunsCode) else None
    return SavedCode(code.release.digest, code.default_image) if code and code.release else None


def flatten(stack: Stack, resource: Resource) -> FlatResource | None:
    """Return the flat form, or None if the resource has problems or lacks a value that is not a secret."""
    expanded = resource.expanded
    if resource.has_problems or not all(holds_secrets(expanded.get(path)) for path in resource.unresolved_paths):
        return None
    if resource.is_existing:
        existing = expanded[EXISTING.path]
        return FlatResource(existing=to_stored(existing if holds_secrets(existing) else resource.existing))
    template = stack.resources.get(resource.template) if resource.template else None
    awaits_template = template is not None and template.is_existing
    left_out = (EXISTING.path, None if awaits_template or not template else template_path(resource.kind))
    fields = {path: _flat_value(resource, path) for path in sorted(expanded) if path not in left_out}
    referred_to = _referred_to(fields)
    return FlatResource(
        # An empty field is stored only if it must override the value of an existing template.
        fields={path: value for path, value in fields.items() if value is not None or awaits_template},
        depends_on=sorted(map(str, resource.needs - referred_to)),
        protect=resource.protect,
        ignore=list(resource.ignore),
        unset=list(resource.unset),
        prune_env=resource.prune_env,
        delete_first=resource.delete_first,
        has_default_name=resource.has_default_name,
        code=kept_code(resource),
        pin=resource.pin,
    )


def _flat_value(resource: Resource, path: str) -> Any:
    spec, expanded = resource.kind.field(path), resource.expanded[path]
    if holds_secrets(expanded):
        return to_stored(to_references(spec, expanded) if spec.link else expanded)
    value = (resource.options if spec.local else resource.values).get(path)
    if value is None:
        return None
    if isinstance(value, Deferred):
        return to_stored(value.raw)
    if isinstance(value, Code):
        return to_stored(value.source)
    if spec is WEIGHTS:
        # With their commits, so that a revision needs no lock file.
        return to_stored(value.as_written())
    # Many spellings give one canonical value, so the usual one is stored, as long as it gives that value back.
    usual, typed = to_stored(spec.type.show(value, _NO_NAMES)), to_stored(expanded)
    if usual == typed and type(usual) is type(typed):
        return typed
    with suppress(BadValueError):
        if parse_plain(spec, from_stored(usual)) == value:
            return usual
    return typed


def same_meaning(address: Address, one: FlatResource, other: FlatResource) -> bool:
    """Like `==`, and also true for spellings that only hash the same, such as a GPU's name in another case."""
    if one == other:
        return True
    if evolve(one, fields=other.fields) != other or one.fields.keys() != other.fields.keys():
        return False
    kind = KINDS[address.kind]
    differing = (path for path, stored in one.fields.items() if stored != other.fields[path])
    return all(_hash_the_same(kind.field(path), one.fields[path], other.fields[path]) for path in differing)


def _hash_the_same(spec: Field, *stored: Any) -> bool:
    expanded = [from_stored(each) for each in stored]
    if None in expanded or any(nodes_in(expanded)):
        return False
    with suppress(BadValueError):
        one, other = (parse_plain(spec, each) for each in expanded)
        return None not in (one, other) and bool(spec.type.applied_form(one) == spec.type.applied_form(other))
    return False


def flatten_outputs(stack: Stack) -> dict[str, Any]:
    return {name: to_stored(stack.outputs[name]) for name in sorted(stack.outputs)}


def needs_of(flat: FlatResource) -> set[Address]:
    """Return all dependencies. A reference in an unused fallback may name a resource that was never declared."""
    orderings = filter(None, map(Address.parse, flat.depends_on))
    return _referred_to(flat.fields) | set(orderings)


def _referred_to(fields: dict[str, Any]) -> set[Address]:
    expanded = [from_stored(stored) for stored in fields.values() if "${" in str(stored)]
    return {node.address for node in nodes_in(expanded) if isinstance(node, Ref)}


def renamed(flat: FlatResource, moves: Mapping[Address, Address]) -> FlatResource:
    """Return a copy in which each address in `moves` is replaced by its new address."""
    if not moves:
        return flat
    depends_on = {moves.get(address, address) for address in filter(None, map(Address.parse, flat.depends_on))}
    return evolve(flat, fields=renamed_outputs(flat.fields, moves), depends_on=sorted(map(str, depends_on)))


def renamed_outputs(outputs: Mapping[str, Any], moves: Mapping[Address, Address]) -> dict[str, Any]:
    def moved(ref: Ref) -> Ref:
        return Ref(moves.get(ref.address, ref.address), ref.attribute)

    return {name: map_references(stored, moved) for name, stored in outputs.items()}


def load_flat(
    inputs: Inputs, today: Stack, resources: Mapping[Address, FlatResource], outputs: Mapping[str, Any], label: str
) -> Stack:
    """Return today's stack with these resources and outputs in place of its own. Problems are located at `label`."""
    sources = Sources(label)
    report = Report(sources, inputs.needs.requires)
    secrets = Secrets(today.path.parent, inputs.environ, limits.SizeBudget())
    stack = evolve(today, is_revision=True, resources={}, tasks={}, outputs={}, warnings=[], problems=[])
    declared, reader = Declared(), FieldReader(secrets, report, inputs.disguise)
    try:
        for address, flat in resources.items():
            if (address := Address(address)).kind not in KINDS:
                report.add(Problem(f"there is no kind `{address.kind}`", _FROM_A_LATER_RELEASE, address, label))
                continue
            resource = declared.resources[address] = _blank(address, flat, sources)
            declared.orderings[address] = [need for need in flat.depends_on if need in resources]
            _read(resource, flat, reader)
        complete_all(declared.resources, report)
        graph = Graph(declared, report, Suggester())
        stack.resources = graph.connect()
        for name, stored in outputs.items():
            with suppress(BadValueError):
                if not holds_secrets(expanded := from_stored(stored)):
                    stack.outputs[name] = graph.checked(secrets.fill(expanded).value)
    except (limits.TooLargeError, TooManyProblemsError) as error:
        stack.problems = [sources.problem((), error.message, error.remedy)]
    finish(stack, secrets, report)
    if stack.problems and inputs.needs.resources:
        raise StackError(redacted(stack.problems, stack.redact))
    return stack


def _blank(address: Address, flat: FlatResource, sources: Sources) -> Resource:
    return Resource(
        address,
        KINDS[address.kind],
        sources,
        tables=[],
        has_default_name=flat.has_default_name,
        protect=flat.protect,
        ignore=tuple(flat.ignore),
        unset=tuple(flat.unset),
        prune_env=flat.prune_env,
        delete_first=flat.delete_first,
        pin=flat.pin,
    )


def _read(resource: Resource, flat: FlatResource, reader: FieldReader) -> None:
    if flat.existing is not None:
        expanded = resource.expanded[EXISTING.path] = from_stored(flat.existing)
        try:
            if not (existing := parse_setting(EXISTING, expanded, reader.secrets)):
                raise BadValueError("it is empty", "Set it to the id or the name that it had then.")
            resource.existing = existing
        except BadValueError as error:
            reader.refuse(resource, EXISTING.path, error)
        return
    kind = resource.kind
    for path, stored in flat.fields.items():
        if path not in kind.by_path and not kind.is_key(path):
            reader.refuse(resource, path, BadValueError("there is no such field", _FROM_A_LATER_RELEASE))
        elif stored is not None:
            reader.read(resource, kind.field(path), path, _expanded(kind.field(path), stored))
        elif not kind.field(path).local:
            resource.values[path] = resource.expanded[path] = None


def _expanded(spec: Field, stored: Any) -> Any:
    return from_references(from_stored(stored)) if spec.link else from_stored(stored)
