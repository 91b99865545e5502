"""The value of each variable: its default, then the stage, then an earlier apply, then RPCTL_VAR_x, then --var."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from runpod_iac._errors import Problem
from runpod_iac._stack.faults import Absent
from runpod_iac._stack.files import structured
from runpod_iac._stack.model import Recalled
from runpod_iac._stack.overlay import Table, is_required
from runpod_iac._stack.report import Report
from runpod_iac._stack.sources import Sources
from runpod_iac._stack.syntax import escaped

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
        else:
            values[name] = escaped(_shaped_like(values[name], text))
    return values


def with_recalled(values: Table, recalled: Mapping[str, Recalled]) -> Table:
    """Text is read as --var would read it. Anything else was a default of the file, and keeps its type."""
    return values | {
        name: escaped(_shaped_like(values[name], value) if isinstance(value, str) else value)
        for name, (value, _, _) in recalled.items()
    }


def _shaped_like(default: Any, text: str) -> Any:
    value = structured(text) if isinstance(default, list | dict) else text
    if isinstance(default, list) and isinstance(value, str):
        return [item.strip() for item in text.split(",") if item.strip()]
    return value
