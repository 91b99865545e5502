"""Warns about values that are valid, but are probably not what their author meant."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from runpod_iac._kinds.field_types import env
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._redaction import looks_like_credential
from runpod_iac._stack.expand.secrets import has_literal
from runpod_iac._stack.expand.syntax import EnvRef, Expression, ShellVariable, nodes_in, sole_node
from runpod_iac._stack.model import Resource
from runpod_iac._stack.report import Report

_NEVER_EXPANDED = ("username", "persistent_disk.path")
_FOREIGN_VARIABLE = re.compile(r"(?<!\$)\$(?:\{[A-Z_][A-Z0-9_]*+[}:]|\{\{ *+(?:env|vars)\.|(?<!\w\$)[A-Z][A-Z_]{2})")
"""A variable as a shell, Compose or GitHub Actions spells it."""


def falls_back_for_credential(spec: Field, path: str, expanded: Any) -> bool:
    """Whether a fallback in the value takes the place of a credential, and not of a setting.

    The field may say so, or the name of the variable, or the text around it, as in `--token ${env.X:-none}`.
    """
    names = [node.name for node in nodes_in(expanded) if isinstance(node, EnvRef) and node.fallback]
    if not names:
        return False
    if spec.secret or any(map(_names_a_credential, [*names, *([spec.key_in(path)] if spec.keys else [])])):
        return True
    # The fallback counts only if the text looks like a credential with it, and not with a shell variable there.
    filled, blank = (
        looks_like_credential("", _text_with_filler(expanded, each), may_be_digest=True) for each in ("x", " $")
    )
    return filled and not blank


def _text_with_filler(value: Any, filler: str) -> str:
    """The text of a value, with `filler` for each variable that has a fallback and `$` for any other reference."""
    if isinstance(value, list):
        return " ".join(_text_with_filler(item, filler) for item in value)
    if isinstance(value, Expression):
        return "".join(_text_with_filler(node, filler) for node in value.nodes)
    return value if isinstance(value, str) else filler if isinstance(value, EnvRef) and value.fallback else " $"


@lru_cache(maxsize=4096)
def _names_a_credential(name: str) -> bool:
    return looks_like_credential(name, "")


def notice(resource: Resource, spec: Field, path: str, raw: Any, report: Report) -> None:
    """Check a field that has just been read. `raw` is its value as it was typed."""
    expanded = resource.expanded.get(path)
    if spec.keys and isinstance(node := sole_node(raw), ShellVariable):
        _notice_shell_variable(resource, path, node, report)
    elif isinstance(raw, str) and "$" in raw and (spec.keys or path in _NEVER_EXPANDED):
        _notice_foreign_variable(resource, spec, path, raw)
    if not isinstance(expanded, Expression | list):
        return
    decides_release = spec.decides_release and spec.required and not isinstance(resource.kind, Transient)
    if decides_release and path in resource.secret_paths:
        remedy = "Plans hide it and `rollback` cannot restore it. Use ${var.tag} with --var."
        report.warn(resource.problem(path, f"the {path} is built from a secret", remedy))
    for node in nodes_in(expanded) if falls_back_for_credential(spec, path, expanded) else ():
        if isinstance(node, EnvRef) and any(node.fallback or ()) and has_literal(node.fallback or ()):
            message = f"`{path}` falls back on text in the stack, which would be deployed wherever {node.name} is unset"
            report.warn(resource.problem(path, message, f"Write ${{env.{node.name}}} with no fallback."))


def _notice_shell_variable(resource: Resource, path: str, variable: ShellVariable, report: Report) -> None:
    message = f"`{path}`: Runpod would get the text {variable.text}, as nothing expands it"
    remedy = f"Did you mean ${{env.{variable.name}}}? To send it as it is, write ${variable.text}."
    if not _names_a_credential(variable.name) and resource.kind.field(path).key_in(path) != variable.name:
        report.warn(resource.problem(path, message, remedy))
    else:
        report.add(resource.problem(path, message, remedy))


def _notice_foreign_variable(resource: Resource, spec: Field, path: str, raw: str) -> None:
    """Warn about a shell variable. Text of several lines is usually a script, so it gets no warning."""
    if "\n" in raw or not _FOREIGN_VARIABLE.search(raw) or (spec.keys and any(env.mistakes(path, raw))):
        return
    message = f"`{path}` holds a shell variable, which neither rpctl nor Runpod expands"
    remedy = "Write ${var.NAME} or ${env.NAME}. To send it as it is, write $${NAME}."
    resource.write_findings.append(Finding(path, message, remedy, is_warning=True))
