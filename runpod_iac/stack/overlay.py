"""Laying one table over another, for stages and for `extends`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from runpod_iac.kinds import KINDS

Table = dict[str, Any]


def matching_stage(stage: str, declared: Table) -> str | None:
    return stage if stage in declared else next((name for name in declared if fnmatchcase(stage, name)), None)


def with_stage(document: Table, overlay: Table) -> Table:
    merged = dict(document)
    for section, tables in overlay.items():
        base = document.get(section, {})
        if section not in KINDS:
            merged[section] = base | tables
            continue
        merged[section] = base | {
            key: over(base[key], table) if isinstance(base.get(key), dict) and isinstance(table, dict) else table
            for key, table in tables.items()
        }
    return merged


def over(base: Table, top: Table) -> Table:
    """One resource over another. `unset` drops from the base, and stays to drop from a template too."""
    for path in _unset_of(top):
        base = _without(base, str(path))
    merged = _merge(base, top)
    if "scaling" in top:
        merged["scaling"] = top["scaling"]
    if "unset" in top:
        merged["unset"] = _unset_of(base) + _unset_of(top)
    return merged


def _unset_of(table: Table) -> list[Any]:
    paths = table.get("unset", [])
    return paths if isinstance(paths, list) else [paths]


def _merge(base: Table, top: Table) -> Table:
    return base | {
        key: _merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in top.items()
    }


def _without(table: Table, path: str) -> Table:
    key, _, rest = path.partition(".")
    if path in table:
        return {name: value for name, value in table.items() if name != path}
    return table | {key: _without(table[key], rest)} if isinstance(table.get(key), dict) else table
