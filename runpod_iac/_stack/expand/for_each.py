"""Finds the instances that a `for_each` declares."""

from __future__ import annotations

import re
from typing import Any

from runpod_iac._address import KEY
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._stack import limits
from runpod_iac._stack.expand.lookup import Foreign, Instance
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.syntax import Expression, escaped
from runpod_iac._stack.read.files import parse_if_collection

_FORMS = 'Write a table, a list of names such as ["a", "b"], or "${var.NAME}" for a variable that holds one.'
_VERSION = re.compile(r"[\w-]*(?:\d\.\d|\.\d-)[\w-]*")
"""A name such as `llama-3.1` or `flux.1-dev`."""


def instances_of(scope: Scope, raw: Any) -> list[Instance]:
    """Return the instances, or raise BadValueError. A table's values are expanded only where they are used."""
    collection = scope.shape(raw)
    if collection is None:
        collection = _from_text(scope.expand(raw), is_typed=isinstance(raw, str) and "${" not in raw)
    limits.enforce(len(collection), limits.RESOURCES, "resources")
    if isinstance(collection, dict):
        _refuse_split_names(scope, collection)
        return [Instance(_checked(key), value) for key, value in collection.items()]
    instances: dict[str, Instance] = {}
    for item in collection:
        if (key := _checked(scope.expand(item))) in instances:
            raise BadValueError(f"{describe(key)} is in the list twice", "Remove one.")
        instances[key] = Instance(key, key)
    return list(instances.values())


def _refuse_split_names(scope: Scope, collection: dict[str, Any]) -> None:
    """TOML reads `llama-3.1 = ...` as a table `llama-3` with the key `1`, which would merge all such instances."""
    tables = {key: value for key, value in collection.items() if isinstance(value, dict)}
    names = [f"{key}.{inner}" for key, table in tables.items() for inner in table]
    if not (names := list(filter(_VERSION.fullmatch, names))):
        return
    texts = _texts(scope)
    keys, whole = "\n".join(key for text in texts for key in _written_keys(text)), "\n".join(texts)
    for name in names:
        key, _, inner = name.partition(".")
        # A table that is written out as one, or whose key a reference reads, is meant to be nested.
        is_read = re.search(rf"\$\{{ *(?:each\.value|var\.[\w.-]*\.{key})\.(?:{inner}(?![\w-])|\$\{{)", whole)
        if not is_read and re.search(rf"(?<![\w-]){key}\.{inner}(?![\w-])", keys):
            raise BadValueError(
                f"the dot in `{name}` makes it a table `{key}` with the key `{inner}`, not the name of an instance",
                f"A name cannot have a dot, so write `{key}-{inner}`. If you mean a table, write {key} = {{ ... }}.",
            )


def _texts(scope: Scope) -> list[str]:
    """Return the text of the scope's files, and of the files that passed it variables."""
    callers = {id(each.scope): each.scope for each in scope.vars.values() if isinstance(each, Foreign)}
    above = (text for each in callers.values() if isinstance(each, Scope) for text in _texts(each))
    return [*scope.sources.texts, *above]


def _written_keys(text: str) -> list[str]:
    from runpod_iac._toml.scanning import Layout

    layout = Layout(text)
    headers = [text[block.start : block.end] for block in layout.blocks if not block.is_inline]
    return [*headers, *(text[entry.start : entry.key_end] for _, entry in layout.entries())]


def _from_text(value: Any, *, is_typed: bool) -> dict[str, Any] | list[Any]:
    """Parse text as a list or a table. `--var` gives text to a required variable, which has no default shape."""
    if isinstance(value := parse_if_collection(value), str) and not is_typed:
        if not value.strip():
            # In CI an empty value usually comes from an unset shell variable, and would delete every instance.
            raise BadValueError("its variable is empty", "To have no instances, pass [] or {}.")
        value = [item.strip() for item in value.split(",") if item.strip()]
    if not isinstance(value, dict | list):
        _refuse_unknown(value)
        raise BadValueError(f"expected a table or a list, not {describe(value)}", _FORMS)
    collection: dict[str, Any] | list[Any] = escaped(value)
    return collection


def _checked(key: Any) -> str:
    _refuse_unknown(key)
    if isinstance(key, dict | list):
        remedy = "Give each one a name, as in { small = { ... }, large = { ... } }."
        raise BadValueError(f"a list holds names, and this one holds {describe(key)}", remedy)
    if type(key) not in (str, int) or not re.fullmatch(KEY, str(key)) or len(str(key)) > limits.NAME_LENGTH:
        remedy = f"A name has up to {limits.NAME_LENGTH} letters, digits, `_` and `-`. "
        remedy += 'For other text use a table, as in { qwen = "Qwen/Qwen3-8B" }, and ${each.value}.'
        raise BadValueError(f"{describe(key)} cannot name an instance", remedy)
    return str(key)


def _refuse_unknown(value: Any) -> None:
    if isinstance(value, Expression):
        message = "the names of instances cannot come from a secret or from a resource's attribute"
        raise BadValueError(message, "They must be known before the plan, and they are shown. Use a variable.")
