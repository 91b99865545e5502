"""Completing a resource: its template is merged in, defaults are filled, and the rules across fields are checked."""

from __future__ import annotations

from attrs import evolve

from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.base import Finding
from runpod_iac._kinds.capabilities import Copied, TakesTemplate
from runpod_iac._kinds.values import DeclaredValues
from runpod_iac._stack.model import Resource, covers, samples


def complete(resource: Resource, template: Resource | None) -> tuple[Resource, list[Problem]]:
    """`template` has the values that its table declares or, if it is `existing`, those that Runpod reports."""
    problems = []
    if template:
        if (mismatch := template_mismatch(resource, template)) and template.unsure_paths.isdisjoint(mismatch.involves):
            problems.append(resource.report(mismatch))
        resource = _merged(resource, template)
    values = DeclaredValues(resource.kind.with_defaults(resource.values))
    resource = evolve(resource, values=values, defaulted=resource.defaulted | (values.keys() - resource.values.keys()))
    return resource, problems + _check(resource)


def template_mismatch(resource: Resource, template: Resource) -> Finding | None:
    kind = resource.kind
    return kind.template_mismatch(template.address, template.values) if isinstance(kind, TakesTemplate) else None


def _merged(resource: Resource, template: Resource) -> Resource:
    kind = resource.kind
    assert isinstance(kind, TakesTemplate)

    def is_inherited(path: str) -> bool:
        is_own = path in resource.values or path in resource.unsure_paths
        return not is_own and not covers(resource.unset, path) and kind.inherits(path, resource.values)

    # What a declared template lacks is reported there.
    lacking = {spec.path for spec in template.kind.fields if spec.required and not template.values.get(spec.path)}
    unsure = template.unsure_paths | (set() if template.existing else lacking)
    return evolve(
        resource,
        values=DeclaredValues(
            {path: value for path, value in template.values.items() if is_inherited(path)} | resource.values
        ),
        secret_paths=resource.secret_paths
        | {path: of for path, of in template.secret_paths.items() if is_inherited(path)},
        unsure_paths=resource.unsure_paths | set(filter(is_inherited, unsure)),
        links={path: linked for path, linked in template.links.items() if is_inherited(path)} | resource.links,
        tables=resource.tables + template.tables,
    )


def _check(resource: Resource) -> list[Problem]:
    kind, values = resource.kind, samples(resource.values | resource.options)
    unsure = _unsure_tables(resource)
    problems = []
    for spec in kind.fields:
        if spec.required and spec.path not in values and spec.path not in unsure:
            problems.append(resource.problem("", f"`{spec.path}` is missing", f"Add it. {spec.doc}"))
    if isinstance(kind, Copied) and kind.is_public(values):
        remedy = "Everyone can read a public template. Use a [secret] and its `ref`, or make it private."
        problems += [resource.problem(path, f"`{path}` holds a secret", remedy) for path in resource.secret_paths]
    for finding in kind.validate({"name": "unknown"} | values) if "type" not in unsure else ():
        # A field without a value would make the rules about it cry wolf.
        involved = {finding.path, *finding.involves}
        if not unsure & {path.partition(".")[0] for path in involved}:
            problems.append(resource.report(finding))
    return problems


def _unsure_tables(resource: Resource) -> set[str]:
    """The fields that may turn out to have a value that is not known now, with `workers.min` as `workers`."""
    paths = set(resource.unsure_paths)
    if "template" in paths:
        paths |= KINDS["template"].by_path.keys() - resource.values.keys()
    if "extends" in paths:
        paths |= resource.kind.by_path.keys() - {"name"}
    return {path.partition(".")[0] for path in paths}
