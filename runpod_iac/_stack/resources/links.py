"""Link fields. A stack names the other resource by its key, and Runpod by its id."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runpod_iac._address import KEY, MODULE, Address, prefix_of
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.scalars import BadValueError, as_text, describe
from runpod_iac._kinds.field_types.values import Link, ListOf
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._stack.expand.syntax import Expression, holds_secrets
from runpod_iac._stack.model import Pieces, Ref
from runpod_iac._stack.read.files import parse_if_collection

_DOCKER_MOUNT = re.compile(rf"({KEY}+):(/[\w./-]*+)(?::rw)?")


def _map_links(raw: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert each link of a field, which holds one link, a list of links, or a table whose keys are links."""
    if isinstance(raw, dict):
        return {convert(key): item for key, item in raw.items()}
    return [convert(key) for key in raw] if isinstance(raw, list) else raw if raw == "" else convert(raw)


def _target(spec: Field, key: Any) -> Address:
    if isinstance(key, Address):
        if key.kind != spec.link:
            raise BadValueError(f"{key} is not a {spec.link}", f"Link to a [{spec.link}.KEY].")
        return key
    if type(key) in (str, int):
        text = as_text(key).strip()
        address = Address.parse(text if text.startswith(f"{MODULE}.") else f"{spec.link}.{text}")
        if address and address.kind == spec.link:
            return address
    if isinstance(key, str) and (mount := _DOCKER_MOUNT.fullmatch(key.strip())):
        remedy = f'Write {spec.path} = {{ {mount[1]} = "{mount[2]}" }}.'
        if isinstance(spec.type, ListOf | Link):
            remedy = f'Write only the key, "{mount[1]}". Runpod chooses the path.'
        raise BadValueError(f"{describe(key)} is Docker's form of a mount", remedy)
    meant = re.search(rf"{spec.link}\.({KEY})", str(key))
    remedy = did_you_mean(meant[1], [meant[1]]) if meant else f"Write the key of a [{spec.link}.KEY] table."
    raise BadValueError(f"{describe(key)} is not a key", remedy)


def as_links(spec: Field, expanded: Any, module: tuple[str, ...]) -> Any:
    """Convert to an address each link that was passed as `${KIND.KEY}`, and each key written in a module."""

    def link(value: Any) -> Any:
        if address := value if isinstance(value, Address) else passed_link(value):
            return address
        if not module:
            return value
        if holds_secrets(value):
            raise BadValueError("in a module, a link cannot come from a secret", "Pass ${KIND.KEY} in `vars`.")
        with suppress(BadValueError):
            return _target(spec, value).inside(module)
        return value

    return _map_links(parse_if_collection(expanded) if module else expanded, link)


def as_addresses(expanded: Any, module: tuple[str, ...]) -> Any:
    """Convert the entries of `depends_on`, which are addresses or passed links, to full addresses."""
    expanded = parse_if_collection(expanded)
    if isinstance(expanded, dict) and expanded and all(map(passed_link, expanded.values())):
        expanded = list(expanded.values())
    if isinstance(expanded, list):
        return [as_addresses(item, module) for item in expanded]
    if address := passed_link(expanded):
        return str(address)
    return prefix_of(module) + expanded.strip() if isinstance(expanded, str) and expanded.strip() else expanded


def passed_link(value: Any) -> Address | None:
    """Return the address if the value is exactly `${KIND.KEY}`."""
    match value:
        case Expression((Ref(address, ""),)):
            return address
    return None


def not_a_value(link: Address) -> BadValueError:
    remedy = f"Write ${{{link}.id}}, or another attribute in place of `id`. For a literal `${{`, write `$${{`."
    return BadValueError(f"`${{{link}}}` is a link, which only a link field takes, and only by itself", remedy)


def with_ids(spec: Field, raw: Any) -> Any:
    """Replace each key with a reference to the id of its resource."""
    linked = _map_links(raw, lambda key: Pieces((Ref(_target(spec, key), "id"),)))
    return [linked] if isinstance(linked, Pieces) and isinstance(spec.type, ListOf) else linked


def to_references(spec: Field, expanded: Any) -> Any:
    """Write links as a revision stores them: each key becomes a reference to an id, unless it is a secret."""

    def reference(key: Any) -> Any:
        with suppress(BadValueError):
            return Expression((Ref(_target(spec, key), "id"),))
        return key

    return _map_links(expanded, reference)


def from_references(expanded: Any) -> Any:
    """Convert the stored links of a revision to addresses, which a link field accepts in place of keys."""

    def address_in(value: Any) -> Any:
        match value:
            case Expression((Ref(address, "id"),)):
                return address
        return value

    return _map_links(expanded, address_in)
