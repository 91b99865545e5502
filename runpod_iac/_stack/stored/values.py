"""Expanded values as JSON, and back. This is a stored format: every later release must read it the same way."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._stack.expand.syntax import (
    EnvRef,
    Expression,
    FileRef,
    Node,
    escape,
    nodes_in,
    parse_stored,
    stored_text,
)
from runpod_iac._stack.model import Pieces, Ref, SecretText


def to_stored(value: Any) -> Any:
    """Convert a value to JSON. References, also in keys, are written as in a stack file. Other text is escaped."""
    if isinstance(value, str):
        return escape(str(value))
    if isinstance(value, dict):
        return {to_stored(key): to_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_stored(item) for item in value]
    if isinstance(value, Expression):
        return stored_text(value.nodes)
    if isinstance(value, Pieces):
        return stored_text(tuple(map(_without_secret, value.parts)))
    if isinstance(value, Decimal):
        # TOML has no null, so `[null, "0.90"]` can only be a decimal that JSON would spell another way.
        number = float(value)
        return number if math.isfinite(number) and repr(number) == value.text else [None, value.text]
    return value if value is None or isinstance(value, int | float) else str(value)


def _without_secret(part: str | SecretText | Ref) -> Node:
    if isinstance(part, SecretText):
        raise TypeError(f"the value of {part.source} must never be stored")
    return part


def from_stored(stored: Any) -> Any:
    match stored:
        case str():
            return parse_stored(stored)
        case dict():
            return {parse_stored(key): from_stored(item) for key, item in stored.items()}
        case [None, str() as text]:
            return Decimal(text)
        case list():
            return [from_stored(item) for item in stored]
    return Decimal(repr(stored)) if isinstance(stored, float) else stored


def map_references(stored: Any, convert: Callable[[Ref], Ref]) -> Any:
    """The same stored value with each reference to a resource converted."""
    if isinstance(stored, dict):
        return {map_references(key, convert): map_references(item, convert) for key, item in stored.items()}
    if isinstance(stored, list):
        return [map_references(item, convert) for item in stored]
    if isinstance(stored, str) and isinstance(expression := parse_stored(stored), Expression):
        nodes = _converted(expression.nodes, convert)
        return stored if nodes == expression.nodes else stored_text(nodes)
    return stored


def _converted(nodes: tuple[Node, ...], convert: Callable[[Ref], Ref]) -> tuple[Node, ...]:
    def converted(node: Node) -> Node:
        if isinstance(node, EnvRef) and node.fallback:
            return EnvRef(node.name, _converted(node.fallback, convert))
        return convert(node) if isinstance(node, Ref) else node

    return tuple(map(converted, nodes))


def secrets_in(stored: Any) -> set[str]:
    """The secrets that a stored value is built from, as a revision names their fingerprints."""
    found = set()
    for node in nodes_in(from_stored(stored)):
        if isinstance(node, EnvRef):
            found.add(f"env.{node.name}")
        elif isinstance(node, FileRef):
            found.add("file:" + "".join(part for part in node.path if isinstance(part, str)))
    return found
