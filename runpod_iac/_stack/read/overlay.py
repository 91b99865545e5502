"""Merges one table over another, for stages and for `extends`."""

from __future__ import annotations

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from runpod_iac._address import KEY
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._stack.keys import FOR_EACH

Table = dict[str, Any]
Unfold = Callable[[Any], Any]
"""Returns the table or list that a `${var.x}` refers to, so that it merges as if it were typed there."""


def matching_stage(stage: str, declared: Table) -> str | None:
    return stage if stage in declared else next((name for name in declared if fnmatchcase(stage, name)), None)


def with_stage_vars(base: Table, staged: Table) -> Table:
    replacing = {name: value for name, value in staged.items() if is_required(value) or is_required(base.get(name))}
    return merged(base, staged) | replacing


def is_required(variable: Any) -> bool:
    return isinstance(variable, dict) and str(variable.get("required")).lower() == "true"


def over(kind: Kind, base: Table, top: Table, unfold: Unfold) -> Table:
    """Merge one resource's table over another. `unset` drops keys of the base, and is kept for the template."""
    base, top = (
        {key: value if key == FOR_EACH.path else unfold(value) for key, value in table.items()} for table in (base, top)
    )
    result = merged(_without(base, {path for path in _unset_of(top) if isinstance(path, str)}), top)
    result |= {key: value for key, value in top.items() if key == FOR_EACH.path or _replaces(kind, key)}
    if "unset" in top:
        result["unset"] = _unset_of(base) + _unset_of(top)
    return result


def _replaces(kind: Kind, key: str) -> bool:
    return key in kind.by_path and not kind.by_path[key].merges


def instance_tables(tables: Table) -> dict[str, Table]:
    """A stage's tables for single instances, such as "customer[acme]", by the key of the table that declares them."""
    found: dict[str, Table] = {}
    for step, table in tables.items():
        if "[" in step and (match := re.fullmatch(rf"({KEY}+)\[{KEY}+\]", step)) and isinstance(table, dict):
            found.setdefault(match[1], {})[step] = table
    return found


def mentions_instance(raw: Any) -> bool:
    """Whether a value may differ from one instance of its table to the next."""
    return isinstance(raw, str) and "${" in raw and ("each." in raw or "count." in raw)


def merged(base: Table, top: Table) -> Table:
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in top.items()
    }


def _unset_of(table: Table) -> list[Any]:
    paths = table.get("unset", [])
    return paths if isinstance(paths, list) else [paths]


def _without(table: Table, paths: set[str], prefix: str = "") -> Table:
    if not paths:
        return table
    return {
        key: _without(value, paths, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in table.items()
        if prefix + key not in paths
    }
