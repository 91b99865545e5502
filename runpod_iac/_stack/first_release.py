"""How the first release read a stack, where that differs from today.

An upgrade must change nothing on Runpod, so a plan keeps the old reading of a field for as long as that is what was
applied. `FieldReader` finds the old reading of secrets. For anything else the loader reads the stack a second time,
and this module compares the two.
"""

from __future__ import annotations

from typing import Any

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DeclaredValues
from runpod_iac._stack.model import Resource, Stack


def as_first_release(stack: Stack) -> Stack:
    """The stack with every value and secret as the first release read it, for a plan that it saved."""
    resources = {address: _swapped(stack, resource) for address, resource in stack.resources.items()}
    tasks = {address: _swapped(stack, task) for address, task in stack.tasks.items()}
    # The first release named a file as it was typed, with its variables.
    renamed = _sources(stack.resources | stack.tasks) - _sources(resources | tasks)
    secrets = {source: text for source, text in stack.secrets.items() if source not in renamed}
    return evolve(
        stack, resources=resources, tasks=tasks, secrets=secrets | stack.first_release_secrets, first_release_secrets={}
    )


def _sources(resources: dict[Address, Resource]) -> set[str]:
    return {source for resource in resources.values() for each in resource.secret_paths.values() for source in each}


def _swapped(stack: Stack, resource: Resource) -> Resource:
    if not (resource.first_release_values or resource.first_release_sources):
        return resource
    kind, old = resource.kind, resource.first_release_values
    merged = {path: value for path, value in resource.values.items() if path not in resource.defaulted}
    merged = {path: value for path, value in (merged | resource.options | old).items() if _is_kept(path, old)}
    declared = {path: value for path, value in merged.items() if not kind.field(path).local}
    template = stack.resources.get(resource.template) if resource.template else None
    values = declared if template and template.is_existing else kind.with_defaults(declared)
    secret_paths = {path: of for path, of in resource.secret_paths.items() if _is_kept(path, old)}
    secret_paths |= resource.first_release_sources
    expanded = resource.expanded | resource.first_release_expanded
    return evolve(
        resource,
        values=DeclaredValues(values),
        options={path: value for path, value in merged.items() if kind.field(path).local},
        defaulted=values.keys() - declared.keys(),
        secret_paths={path: of for path, of in secret_paths.items() if of or path in resource.unsure_paths},
        fallback_paths=resource.fallback_paths - old.keys(),
        expanded={path: value for path, value in expanded.items() if _is_kept(path, resource.first_release_expanded)},
        first_release_values={},
        first_release_sources={},
        first_release_expanded={},
    )


def _is_kept(path: str, old: dict[str, Any]) -> bool:
    return path not in old or old[path] is not None


def reconciled(stack: Stack, earlier: Stack) -> Stack:
    """The stack to go on with, given the same files with their tables merged as the first release did."""
    if earlier.problems and not stack.problems:
        return stack
    pairs = [
        (resource, before)
        for now, then in ((stack.resources, earlier.resources), (stack.tasks, earlier.tasks))
        for address, resource in now.items()
        if (before := then.get(address)) and not before.has_problems
    ]
    if stack.problems and not earlier.problems:
        # It may be deployed as it was read then, so its new problems only stop a write of the fields that differ.
        for resource, before in pairs:
            problems = [problem for problem in stack.problems if problem.address == resource.address] or stack.problems
            for path in _differing(resource, before) if resource.has_problems else ():
                before.write_findings.append(Finding(path, problems[0].message, problems[0].remedy))
        earlier.warnings += stack.problems
        return earlier
    for resource, before in pairs:
        for path in _differing(resource, before):
            is_declared = path in before.expanded
            value = before.first_release_values.get(path, _value(before, path))
            resource.first_release_values[path] = value if is_declared else None
            resource.first_release_expanded[path] = before.expanded.get(path)
            if path in before.secret_paths or path in resource.secret_paths:
                sources = before.first_release_sources.get(path, before.secret_paths.get(path, set()))
                resource.first_release_sources[path] = sources
    stack.first_release_secrets |= {
        source: text for source, text in earlier.secrets.items() if source not in stack.secrets
    } | earlier.first_release_secrets
    return stack


def _differing(resource: Resource, before: Resource) -> list[str]:
    paths = resource.expanded.keys() | before.expanded.keys()
    return [
        path
        for path in sorted(paths)
        if (path in resource.kind.by_path or resource.kind.is_key(path))
        and resource.expanded.get(path) != before.expanded.get(path)
        and (path in resource.unsure_paths or _value(resource, path) != _value(before, path))
    ]


def _value(resource: Resource, path: str) -> Any:
    return resource.values.get(path, resource.options.get(path))
