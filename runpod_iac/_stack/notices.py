"""Values that are valid, and are probably not what their author meant."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from runpod_iac._kinds.base import Finding
from runpod_iac._kinds.capabilities import Transient
from runpod_iac._kinds.fields import Field
from runpod_iac._redaction import looks_like_credential
from runpod_iac._stack.model import Resource
from runpod_iac._stack.report import Report
from runpod_iac._stack.secret_values import has_literal
from runpod_iac._stack.syntax import EnvRef, Expression, ShellVariable, nodes_in, sole_node


def is_credential(spec: Field, path: str) -> bool:
    """Whether the field is a secret one, or a key such as `env.HF_TOKEN`."""
    return spec.secret or (spec.keys is not None and _names_a_credential(spec.key_in(path)))


@lru_cache(maxsize=4096)
def _names_a_credential(name: str) -> bool:
    return looks_like_credential(name, "")


def notice(resource: Resource, spec: Field, path: str, raw: Any, report: Report) -> None:
    """Look at a field that has just been read. `raw` is its value as it was typed."""
    expanded = resource.expanded.get(path)
    if spec.keys and isinstance(node := sole_node(raw), ShellVariable):
        _notice_shell_variable(resource, path, node, report)
    if not isinstance(expanded, Expression):
        return
    is_the_release = spec.decides_release and spec.required and not isinstance(resource.kind, Transient)
    if is_the_release and path in resource.secret_paths:
        remedy = "Plans hide it and `rollback` cannot restore it. Use ${var.tag} with --var."
        report.warn(resource.problem(path, f"the {path} is built from a secret", remedy))
    for node in nodes_in(expanded) if is_credential(spec, path) else ():
        if isinstance(node, EnvRef) and any(node.fallback or ()) and has_literal(node.fallback or ()):
            message = f"`{path}` falls back on text in the stack, which would be deployed wherever {node.name} is unset"
            report.warn(resource.problem(path, message, f"Write ${{env.{node.name}}} with no fallback."))


def _notice_shell_variable(resource: Resource, path: str, variable: ShellVariable, report: Report) -> None:
    message = f"`{path}`: Runpod would get the text {variable.text}, as nothing expands it"
    remedy = f"Did you mean ${{env.{variable.name}}}? To send it as it is, write ${variable.text}."
    if not _names_a_credential(variable.name) and resource.kind.field(path).key_in(path) != variable.name:
        report.warn(resource.problem(path, message, remedy))
    elif " " in variable.text:
        # The first release took this spelling, so a stack may have it deployed.
        resource.write_findings.append(Finding(path, message, remedy))
    else:
        report.add(resource.problem(path, message, remedy))
