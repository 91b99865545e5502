"""Laying one table over another, for stages and for `extends`."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.base import Kind

Table = dict[str, Any]
Unfold = Callable[[Any], Any]
"""Gives the table or list that a whole `${var.x}` stands for, so that it merges as if it were typed there."""


def matching_stage(stage: str, declared: Table) -> str | None:
    return stage if stage in declared else next((name for name in declared if fnmatchcase(stage, name)), None)


def with_stage(document: Table, overlay: Table, unfold: Unfold = lambda value: value) -> Table:
    merged = dict(document)
    for section, tables in overlay.items():
        base = document.get(section, {})
        merged[section] = with_stage_vars(base, tables) if section == "vars" else base | tables
        for key, table in tables.items() if section in KINDS else ():
            if isinstance(base.get(key), dict) and isinstance(table, dict):
                merged[section][key] = over(KINDS[section], base[key], table, unfold)
    return merged


def with_stage_vars(base: Table, staged: Table) -> Table:
    replacing = {name: value for name, value in staged.items() if is_required(value) or is_required(base.get(name))}
    return _merge(base, staged) | replacing


def is_required(variable: Any) -> bool:
    return isinstance(variable, dict) and str(variable.get("required")).lower() == "true"


def over(kind: Kind, base: Table, top: Table, unfold: Unfold) -> Table:
    """One resource over another. `unset` drops from the base, and stays to drop from a template too."""
    base, top = ({key: unfold(value) for key, value in table.items()} for table in (base, top))
    merged = _merge(_without(base, {path for path in _unset_of(top) if isinstance(path, str)}), top)
    merged |= {key: value for key, value in top.items() if key in kind.by_path and not kind.by_path[key].merges}
    if "unset" in top:
        merged["unset"] = _unset_of(base) + _unset_of(top)
    return merged


def _merge(base: Table, top: Table) -> Table:
    return base | {
        key: _merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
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
