"""Completing a resource: its template is merged in, defaults are filled, and the rules across fields are checked."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TypeVar

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DeclaredValues
from runpod_iac._kinds.schema.capabilities import TakesTemplate, TemplateKind
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._stack.model import Resource, covers, samples
from runpod_iac._stack.report import Report, as_written
from runpod_iac._structs import evolve

_T = TypeVar("_T")


def template_path(kind: Kind) -> str | None:
    """The field that links to a template, if the kind has one."""
    return kind.template_field.path if isinstance(kind, TakesTemplate) else None


def complete_all(resources: dict[Address, Resource], report: Report) -> None:
    """Replace each resource with its completed form."""
    # A resource inherits the declared values of a template and not its defaults, so the originals are kept.
    templates = {address: each for address, each in resources.items() if isinstance(each.kind, TemplateKind)}
    for address, resource in resources.items():
        if resource.is_existing:
            continue
        link = resource.template
        template = templates.get(link) if link else None
        if link and (not template or template.is_existing):
            # An existing template is merged in by the plan, once it has been read.
            unresolved = resource.unresolved_paths | {template_path(resource.kind) or ""}
            _, problems = complete(evolve(resource, unresolved_paths=unresolved), None)
        else:
            resource = resources[address] = evolve(resource) if address in templates else resource
            problems = _complete_in_place(resource, template)
            if template and (mismatch := template_mismatch(resource, template)):
                # This reports the mismatch once, however many resources use the template.
                template.unresolved_paths.update(mismatch.involves)
                report.addresses.add(address)
        for problem in problems:
            report.add(problem)


def complete(resource: Resource, template: Resource | None) -> tuple[Resource, list[Problem]]:
    """Return a completed copy and its problems. An `existing` template has the values that Runpod reports."""
    completed = evolve(resource)
    return completed, _complete_in_place(completed, template)


def _complete_in_place(resource: Resource, template: Resource | None) -> list[Problem]:
    """Complete the resource. Its dictionaries and sets are replaced and not changed, since a copy may share them."""
    problems = []
    if template:
        if (mismatch := template_mismatch(resource, template)) and template.unresolved_paths.isdisjoint(
            mismatch.involves
        ):
            problems.append(resource.report(mismatch))
        _merge(resource, template)
    declared = resource.values
    resource.values = DeclaredValues(resource.kind.with_defaults(declared))
    resource.defaulted = {path for path in resource.values if path not in declared or path in resource.defaulted}
    if WEIGHTS.path in resource.values and isinstance(resource.kind, RunsCode):
        resource.values[WEIGHTS.path] = resource.kind.placed_weights(samples(resource.values))
    return problems + _check(resource)


def template_mismatch(resource: Resource, template: Resource) -> Finding | None:
    kind = resource.kind
    if not isinstance(kind, TakesTemplate):
        return None
    return kind.template_mismatch(as_written(template.address, resource.address.module), template.values)


def _merge(resource: Resource, template: Resource) -> None:
    kind = resource.kind
    assert isinstance(kind, TakesTemplate)
    # A required field that a declared template lacks is reported for the template only.
    lacking = {spec.path for spec in _required_fields(template.kind) if not template.values.get(spec.path)}
    unresolved = template.unresolved_paths | (set() if template.existing else lacking)
    declared = resource.values | resource.options
    offered = {*template.values, *template.expanded, *unresolved}.difference(resource.values, resource.unresolved_paths)
    paths = {path for path in offered if not covers(resource.unset, path) and kind.inherits(path, declared)}

    def under(own: dict[str, _T], theirs: Mapping[str, _T]) -> dict[str, _T]:
        return {path: value for path, value in theirs.items() if path in paths} | own if theirs else dict(own)

    # A local field that is false is not among the options, so only its declaration shows that it overrides.
    resource.options = under(
        resource.options, {p: v for p, v in template.options.items() if p not in resource.expanded}
    )
    # If `${env.X:-}` leaves out one of the resource's own fields, the template's value is used.
    own = {path: value for path, value in resource.expanded.items() if path not in paths or path not in template.values}
    resource.expanded = under(own, template.expanded)
    resource.values = DeclaredValues(under(resource.values, template.values))
    resource.secret_paths = under(resource.secret_paths, template.secret_paths)
    resource.links = under(resource.links, template.links)
    resource.unresolved_paths = resource.unresolved_paths | (unresolved & paths)
    resource.fallback_paths = resource.fallback_paths | (template.fallback_paths & paths)
    resource.write_findings = resource.write_findings + [each for each in template.write_findings if each.path in paths]
    resource.tables = resource.tables + template.tables


def _check(resource: Resource) -> list[Problem]:
    kind, values = resource.kind, samples(resource.values | resource.options)
    unresolved = _unresolved_tables(resource)
    problems = []
    for spec in _required_fields(kind):
        if spec.path not in values and spec.path not in unresolved | _supplied(kind, values, unresolved):
            problems.append(resource.problem("", f"`{spec.path}` is missing", f"Add it. {spec.doc}"))
    if isinstance(kind, TemplateKind) and kind.is_public(values):
        remedy = "Everyone can read a public template. Use a [secret] and its `ref`, or make it private."
        problems += [resource.problem(path, f"`{path}` holds a secret", remedy) for path in resource.secret_paths]
    if unresolved and any(spec.selects_rules and spec.path in unresolved for spec in kind.fields):
        return problems
    for finding in kind.validate({NAME.path: "unknown"} | values):
        # A rule about a field whose value is not known could be a false alarm.
        involved = {finding.path, *finding.involves}
        if not unresolved & {path.partition(".")[0] for path in involved}:
            problems.append(resource.report(finding))
    return problems


@cache
def _required_fields(kind: Kind) -> list[Field]:
    return [spec for spec in kind.fields if spec.required]


def _supplied(kind: Kind, values: Mapping[str, object], unresolved: set[str]) -> set[str]:
    return {path for spec in kind.fields if spec.path in values or spec.path in unresolved for path in spec.supplies}


def _unresolved_tables(resource: Resource) -> set[str]:
    """The fields that may turn out to have a value that is not known now, with `workers.min` as `workers`."""
    if not (paths := set(resource.unresolved_paths)):
        return paths
    if isinstance(kind := resource.kind, TakesTemplate) and kind.template_field.path in paths:
        paths |= KINDS[kind.template_field.link].by_path.keys() - resource.values.keys()
    if "extends" in paths:
        paths |= resource.kind.by_path.keys() - {NAME.path}
    return {path.partition(".")[0] for path in paths}
