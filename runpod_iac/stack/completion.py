"""Completing a resource: its template is merged in, defaults are filled, and the rules across fields are checked."""

from __future__ import annotations

from attrs import evolve

from runpod_iac._errors import Problem
from runpod_iac.stack.model import Resource, covers, samples


def complete(resource: Resource, template: Resource | None) -> tuple[Resource, list[Problem]]:
    """`template` has the values that its table declares or, if it is `existing`, those that Runpod reports."""
    problems = []
    if template:
        if not resource.kind.takes_template(template.values) and "serverless" not in template.unsure_paths:
            is_serverless = template.values.get("serverless") is True
            problems.append(
                resource.problem(
                    "template",
                    f"{template.address} is a {'serverless' if is_serverless else 'pod'} template",
                    f"Set `serverless = {'false' if is_serverless else 'true'}` on it, or use another.",
                )
            )
        resource = _merged(resource, template)
    resource = evolve(resource, values=resource.kind.with_defaults(resource.values))
    return resource, problems + _check(resource)


def _merged(resource: Resource, template: Resource) -> Resource:
    def is_inherited(path: str) -> bool:
        is_own = path in resource.values or path in resource.unsure_paths
        return not is_own and not covers(resource.unset, path) and resource.kind.inherits(path, resource.values)

    return evolve(
        resource,
        values={path: value for path, value in template.values.items() if is_inherited(path)} | resource.values,
        secret_paths=resource.secret_paths
        | {path: of for path, of in template.secret_paths.items() if is_inherited(path)},
        unsure_paths=resource.unsure_paths | set(filter(is_inherited, template.unsure_paths)),
        links={path: linked for path, linked in template.links.items() if is_inherited(path)} | resource.links,
        tables=resource.tables + template.tables,
    )


def _check(resource: Resource) -> list[Problem]:
    kind, values = resource.kind, samples(resource.values | resource.options)
    unsure = {path.partition(".")[0] for path in resource.unsure_paths}
    problems = []
    for spec in kind.fields:
        if spec.required and spec.path not in values and not unsure & {spec.path, "template"}:
            remedy = f"Add it. {spec.doc}"
            problems.append(resource.problem("", f"`{spec.path}` is missing", remedy))
    if kind.is_public(values):
        remedy = "Everyone can read a public template. Use a [secret] and its `ref`, or make it private."
        problems += [resource.problem(path, f"`{path}` holds a secret", remedy) for path in resource.secret_paths]
    if not unsure & {"name", "type"}:
        for finding in kind.validate(values):
            # A field without a value would make the rules about it cry wolf.
            if not unsure & ({finding.path.partition(".")[0]} if finding.path else {"gpu", "cpu"}):
                problems.append(resource.report(finding))
    return problems
