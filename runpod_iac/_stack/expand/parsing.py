"""Parses an expanded value into the canonical form of its field or setting."""

from __future__ import annotations

import re
from typing import Any

from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Absent, Missing, UnsetError
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.expand.syntax import EnvRef, holds_secrets, nodes_in
from runpod_iac._stack.keys import needs_a_value
from runpod_iac._stack.model import Pieces, Ref, parts_in, render
from runpod_iac._stack.read.files import parse_if_collection


def parse_plain(spec: Field, plain: Any) -> Any:
    """Return the canonical form of TOML data that holds no references."""
    return spec.type.parse(plain if spec.type.is_text or spec.path == NAME.path else parse_if_collection(plain))


def parse_filled(spec: Field, raw: Any, *, is_secret: bool) -> Any:
    """Return the canonical form of a value, with a placeholder for each attribute of a resource."""
    try:
        return parse_plain(spec, render(raw, _placeholder))
    except BadValueError as error:
        if is_secret:
            # The message would quote the value, perhaps in a spelling that masking does not know.
            raise BadValueError("the value from the environment or the file is not valid", error.remedy) from None
        if not spec.link and _is_all_references(raw):
            raise BadValueError("it cannot be built from a resource's attribute", error.remedy) from None
        raise


def _is_all_references(raw: Any) -> bool:
    if isinstance(raw, dict | list):
        return bool(raw) and all(map(_is_all_references, raw.values() if isinstance(raw, dict) else raw))
    return isinstance(raw, Pieces)


def _placeholder(ref: Ref) -> str:
    return re.sub(r"\W", "-", ref.address)


def parse_setting(spec: Field, expanded: Any, secrets: Secrets, *, is_shown: bool = False) -> Any:
    """Parse a value that must be known while loading. With `is_shown` it is printed, so it cannot hold a secret."""
    if is_shown and holds_secrets(expanded):
        raise BadValueError("it cannot hold a secret", "Use ${var.x} with --var, not ${env.X} or a file.")
    is_name = spec.path == NAME.path
    try:
        result = secrets.fill(expanded)
    except UnsetError as error:
        if is_name and error.is_secret:
            raise _secret_in_name() from None
        raise
    filled = result.value
    parts = list(parts_in(filled))
    if any(isinstance(part, Ref) for part in parts):
        raise BadValueError("it cannot refer to a resource", "It must be known before the plan: use a variable.")
    if is_name and parts:
        raise _secret_in_name()
    if result.lacks_variable and needs_a_value(spec) and render(filled, _placeholder) in (Absent.OMITTED, ""):
        raise _empty_fallback(expanded)
    value = spec.default if filled is Absent.OMITTED else parse_filled(spec, filled, is_secret=bool(parts))
    if is_name and len(value or "") > limits.NAME_LENGTH:
        raise BadValueError(f"it is over the limit of {limits.NAME_LENGTH} characters", "Shorten it.")
    return value


def _empty_fallback(expanded: Any) -> UnsetError:
    name = next((node.name for node in nodes_in(expanded) if isinstance(node, EnvRef)), "")
    message = f"the environment variable {name} is not set, and the default could delete something or lift a safeguard"
    remedy = f"Export {name}, or write a value after the `:-`."
    return UnsetError([Missing(message, remedy, is_secret=True)])


def _secret_in_name() -> BadValueError:
    return BadValueError("a name cannot hold a secret", "Use ${var.x} with --var, not ${env.X} or a file.")
