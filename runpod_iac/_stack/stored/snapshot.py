"""A snapshot as JSON, for history and saved plans."""

from __future__ import annotations

from typing import Any

from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._stack.model import Recalled, SavedModule, Snapshot


def to_json(snapshot: Snapshot) -> dict[str, Any]:
    modules = {source: [name, _encode(document)] for source, (name, document) in snapshot.modules.items()}
    optional: dict[str, Any] = {
        "modules": modules,
        "recalled": {name: list(each) for name, each in (snapshot.recalled or {}).items()},
    }
    optional["remotes"] = snapshot.remotes
    return {"document": _encode(snapshot.document), "vars": snapshot.vars} | {k: v for k, v in optional.items() if v}


def from_json(data: dict[str, Any]) -> Snapshot:
    modules = {at: SavedModule(str(name), dict(_decode(kept))) for at, (name, kept) in data.get("modules", {}).items()}
    given = {name: str(text) for name, text in data["vars"].items()}
    recalled = {name: Recalled(*each) for name, each in data.get("recalled", {}).items()}
    remotes = {key: dict(outputs) for key, outputs in data.get("remotes", {}).items()}
    return Snapshot(dict(_decode(data["document"])), given, modules, recalled, remotes)


def _encode(value: Any) -> Any:
    """TOML has no null, so `[null, text]` can only be a decimal as it was typed."""
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, Decimal):
        return [None, value.text]
    return value if isinstance(value, str | int) else str(value)


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decode(item) for key, item in value.items()}
    if isinstance(value, list):
        return Decimal(value[1]) if value[:1] == [None] else [_decode(item) for item in value]
    return value
