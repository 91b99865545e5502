"""The value of each variable: its default, then the stage, then an earlier apply, then RPCTL_VAR_x, then --var."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack.errors import Absent, VariableError
from runpod_iac._stack.expand.lookup import Globals
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.syntax import escaped, nodes_in
from runpod_iac._stack.limits import SizeBudget
from runpod_iac._stack.model import Origin, Recalled, Var
from runpod_iac._stack.read.overlay import Table, is_required
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.report import Report
from runpod_iac._stack.var_values import is_same, plain, shaped_like

_TERRAFORM_KEYS = {"default", "type", "description", "sensitive", "required"}


def from_environment(declared: Table, environ: Mapping[str, str]) -> dict[str, str]:
    # Windows has only upper-case variables, and people type them that way elsewhere too.
    found = {name: environ.get(f"RPCTL_VAR_{name}") or environ.get(f"RPCTL_VAR_{name.upper()}") for name in declared}
    return {name: text for name, text in found.items() if text}


def variables(declared: Table, given: Mapping[str, str], report: Report, sources: Sources) -> Table:
    values = {name: Absent.REQUIRED if is_required(value) else value for name, value in declared.items()}
    for name, value in declared.items():
        if isinstance(value, dict) and "default" in value and value.keys() <= _TERRAFORM_KEYS:
            remedy = f'Write {name} = "its default", or {name} = {{ required = true }}.'
            report.add(sources.problem(("vars", name), f"the variable `{name}` takes no `default` key", remedy))
            values[name] = value["default"]
    for name, text in given.items():
        if re.search("[\ud800-\udfff]", text):
            report.add(Problem(f"the value of the variable `{name}` is not valid text", "Pass UTF-8 text."))
        elif "${" not in text or values[name] is Absent.REQUIRED or not is_same(text, values[name]):
            # Text that equals the default keeps the default, so that its references are still expanded.
            values[name] = escaped(shaped_like(values[name], text))
    return values


def check_unused(scope: Scope, report: Report) -> None:
    """Report the mistakes in variables that nothing uses."""
    for name in scope.unused_vars:
        try:
            scope.variable(name)
        except BadValueError as error:
            if isinstance(error, VariableError):
                report.refuse(error, Problem(""))


def with_recalled(values: Table, recalled: Mapping[str, Recalled]) -> Table:
    """Add the remembered values. Text is read as --var reads it, and any other value keeps its type."""
    return values | {
        name: escaped(shaped_like(values[name], value) if isinstance(value, str) else value)
        for name, (value, *_) in recalled.items()
    }


class VarDeclarations(Struct, frozen=True):
    """The variables of one stage as the file declares them, and the text that was given for some."""

    declared: Table
    staged: Table
    """What the stage's own table sets."""
    given: Mapping[str, str]
    globals: Globals
    sources: Sources

    def described(
        self, stack_name: str, remember: list[str], values: Mapping[str, Any], recalled: Mapping[str, Recalled]
    ) -> dict[str, Var]:
        """Return each variable with its origin. `values` are the values in use, not yet expanded."""
        outside: dict[str, tuple[Any, Origin]] = {name: (text, Origin.GIVEN) for name, text in self.given.items()}
        for name, each in recalled.items():
            outside[name] = each.value, Origin.REMEMBERED if each.stage == self.globals.stage else Origin.PROMOTED
        # These scopes have no remotes, so an unused default never causes another stack's state to be read.
        isolated = Globals(self.globals.stage, self.globals.suggester, SizeBudget(), stack_name=stack_name)
        in_file = {name: Absent.REQUIRED if is_required(raw) else raw for name, raw in self.declared.items()}
        scopes = Scope(isolated, self.sources, in_file), Scope(isolated, self.sources, values)
        found = {}
        for name, raw in self.declared.items():
            written = default = current_default = plain(raw)
            if (name in outside or name in remember) and "${" in repr(written):
                default, current_default = (_resolved(raw, scope) for scope in scopes)
            value, origin = outside.get(name, (current_default, Origin.FILE))
            has_default = not is_required(raw)
            restates = has_default and name in outside and (is_same(value, current_default) or is_same(value, written))
            found[name] = Var(value, origin, written, default, has_default and name in self.staged, restates)
        return found


def _resolved(raw: Any, scope: Scope) -> Any:
    """Expand a default. One that refers to a secret, a resource or another stack stays as it is written."""
    with suppress(BadValueError):
        if not any(nodes_in(value := scope.expand(raw))):
            return plain(value)
    return plain(raw)
