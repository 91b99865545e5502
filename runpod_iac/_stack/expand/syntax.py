"""The one parser for `${...}`. It turns text into a small tree, and a tree back into text, in linear time."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from itertools import groupby
from typing import Any

from msgspec import Struct

from runpod_iac._address import KEY, MODULE, Address
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.model import Ref
from runpod_iac._stack.suggestions import section_remedy
from runpod_iac._structs import HiddenFields

# An escape, the start of a reference (a name with a dot straight after it), or a whole shell variable.
_OPENING = re.compile(
    r"\$\$\{|\$\{ *+(?:(?P<reference>[A-Za-z_]\w*+\.|file:(?![-=?+]))|(?:env:)?(?P<shell>\w++) *+\})",
)
_BRACE = re.compile(r"[{}]")
_STEP = rf"{KEY}+(?:\[{KEY}+\])?"
_RESOURCE = re.compile(rf"((?:module\.{_STEP}\.)*+\w++\.{_STEP})(?:\.([\w.]++))?")
_ALL_INSTANCES = re.compile(rf"(\w++\.{KEY}+)\[\*\](?:\.([\w.]++))?")
_OUTPUT = re.compile(rf"{MODULE}\.({KEY}+)(?:\[({KEY}+|\*)\])?\.(.++)", re.DOTALL)
_BARE_INDEX = re.compile(r"\[ *+((?:each|var|count)\.[\w.-]++) *+\]")
_QUOTED_INDEX = re.compile(rf"""\[["']({KEY}+)["']\]""")
_HEX = re.compile(r"hex\.((?:[0-9a-f]{2})*+)")
_LITERAL = "For a literal `${`, write `$${`."
_MAX_CACHED_LENGTH = 1000


class Builtin(Enum):
    """A value that rpctl itself supplies."""

    STACK_NAME = "stack.name"
    STAGE = "stack.stage"
    INDEX = "count.index"


class Variable(Struct, frozen=True):
    """`${var.NAME}`. The name may go on into a table or a list, as in `sizes.large`."""

    name: str


class Each(Struct, frozen=True):
    """`${each.key}`, or `${each.value}` with the steps that lead into that value."""

    path: tuple[str, ...] | None
    """None for the key."""


class ModuleOutput(Struct, frozen=True):
    """`${module.KEY.OUTPUT}`, `${module.KEY[NAME].OUTPUT}` or `${module.KEY[*].OUTPUT}`."""

    key: str
    instance: str | None
    rest: str


class RemoteOutput(Struct, frozen=True):
    """`${remote.KEY.OUTPUT}`."""

    key: str
    rest: str


class AllInstances(Struct, frozen=True):
    """`${KIND.KEY[*].ATTRIBUTE}`."""

    table: Address
    attribute: str


class Computed(Struct, frozen=True):
    """A reference that has others in its name, such as `${volume.cache[${each.key}].id}`."""

    name: tuple[Node, ...]


class EnvRef(HiddenFields, Struct, frozen=True):
    """`${env.NAME}`, or `${env.NAME:-FALLBACK}`."""

    name: str
    fallback: tuple[Node, ...] | None = None
    """Empty for `${env.NAME:-}`, which leaves the value out."""


class FileRef(Struct, frozen=True):
    """`${file:PATH}`."""

    path: tuple[Node, ...]


class ShellVariable(Struct, frozen=True):
    """`${NAME}`. It is text like any other, but its author may have meant `${env.NAME}`."""

    name: str
    text: str


class Invalid(Struct, frozen=True):
    """A mistake. It is raised only when the value is needed, because an unused fallback may be invalid."""

    error: BadValueError


Named = Variable | Each | ModuleOutput | RemoteOutput | AllInstances
"""The references whose value is written in the stack's files or in another stack's outputs."""

Node = str | Builtin | Named | Computed | EnvRef | FileRef | Ref | ShellVariable | Invalid


class Expression(Struct, frozen=True):
    """A string whose variables are resolved, and whose secrets and resources are still references."""

    nodes: tuple[Node, ...]

    @property
    def is_optional(self) -> bool:
        """Whether it is `${env.NAME:-}` alone."""
        return len(self.nodes) == 1 and isinstance(only := self.nodes[0], EnvRef) and only.fallback == ()


def parse(text: str) -> tuple[Node, ...]:
    """Parse a string of a stack file into nodes."""
    return _parse_cached(text) if len(text) <= _MAX_CACHED_LENGTH else _parse(text, False, 0)


def parse_stored(text: str) -> str | Expression:
    """Parse a string that `stored_text` wrote."""
    if "${" not in text:
        return text
    return _parse_stored_cached(text) if len(text) <= _MAX_CACHED_LENGTH else joined(_parse(text, True, 0))


@lru_cache(maxsize=1024)
def _parse_stored_cached(text: str) -> str | Expression:
    return joined(_parse(text, True, 0))


@lru_cache(maxsize=1024)
def _parse_cached(text: str) -> tuple[Node, ...]:
    return _parse(text, False, 0)


def _parse(text: str, is_stored: bool, depth: int) -> tuple[Node, ...]:
    nodes: list[Node] = []
    position = 0
    while opening := _OPENING.search(text, position):
        if opening.start() > position:
            nodes.append(text[position : opening.start()])
        position = opening.end()
        if not opening["reference"]:
            nodes.append(ShellVariable(opening["shell"], opening[0]) if opening["shell"] else "${")
        elif (end := _closing_brace(text, position)) is None:
            return (*nodes, _invalid("a `${` is never closed", f"Add the `}}`. {_LITERAL}"))
        else:
            nodes.append(_reference(text[opening.start("reference") : end].rstrip(), is_stored, depth + 1))
            position = end + 1
    return (*nodes, text[position:]) if position < len(text) else tuple(nodes)


def _closing_brace(text: str, position: int) -> int | None:
    still_open = 1
    for brace in _BRACE.finditer(text, position):
        still_open += 1 if brace[0] == "{" else -1
        if not still_open:
            return brace.start()
    return None


def _reference(body: str, is_stored: bool, depth: int) -> Node:
    root, _, rest = body.partition(".")
    if is_stored and (coded := _HEX.fullmatch(body)):
        return bytes.fromhex(coded[1]).decode(errors="replace")
    if depth > limits.REFERENCE_DEPTH + 1:
        return _invalid(f"references nest deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten them.")
    if body.startswith("file:"):
        return FileRef(_inside(body.removeprefix("file:").lstrip(), is_stored, depth))
    if is_stored and root == "var":
        return Variable(rest)
    if not is_stored and (root in ("var", "each", "remote", MODULE) or root in KINDS):
        # Terraform's ways to name an instance mean the same here.
        body = _BARE_INDEX.sub(r"[${\1}]", _QUOTED_INDEX.sub(r"[\1]", body))
        if node := _named(body, depth):
            return node
    if root == "env":
        name, has_fallback, fallback = rest.partition(":-")
        if re.fullmatch(r"\w++", name):
            return EnvRef(name, _inside(fallback, is_stored, depth) if has_fallback else None)
        # The text stays out of the message, as it may end in a password.
        return _invalid("`${env.` is not followed by a variable's name", "Write ${env.NAME}.")
    if builtin := next((each for each in Builtin if each.value == body), None):
        return builtin
    if (resource := _RESOURCE.fullmatch(body)) and (address := Address.parse(resource[1])) and address.kind in KINDS:
        return Ref(address, resource[2] or "")
    return Invalid(unknown_reference(body))


def _named(body: str, depth: int) -> Named | Computed | None:
    if "${" in body and ":-" not in body:
        return Computed(_parse(body, False, depth))
    root, _, rest = body.partition(".")
    if root == "var":
        return Variable(rest)
    if root == "each":
        first, *path = steps(rest) or [""]
        return Each(tuple(path)) if first == "value" else Each(None) if rest == "key" else None
    if root == "remote":
        key, _, name = rest.partition(".")
        return RemoteOutput(key, name) if re.fullmatch(KEY, key) and name and ":-" not in name else None
    if output := _OUTPUT.fullmatch(body):
        return ModuleOutput(*output.groups())
    found = _ALL_INSTANCES.fullmatch(body) if root != MODULE else None
    return AllInstances(Address(found[1]), found[2] or "") if found else None


def steps(path: str) -> list[str]:
    """Split a path such as `a.b[0]` into its keys and indexes."""
    return re.findall(r"[^.\[\]]++", path)


def _inside(text: str, is_stored: bool, depth: int) -> tuple[Node, ...]:
    nodes = _parse(text, is_stored, depth)
    return as_nodes(joined(nodes)) if is_stored and nodes else nodes


def unknown_reference(body: str) -> BadValueError:
    root = body.partition(".")[0]
    if root in KINDS:
        remedy = f"Write ${{{root}.KEY.id}}, or another attribute in place of `id`."
    elif root == MODULE:
        remedy = "Write ${module.KEY.OUTPUT}, with a name from the module's [output]."
    elif root == "remote":
        remedy = "Write ${remote.KEY.OUTPUT}, with a name from that stack's [output]. It takes no fallback."
    elif root == "each":
        remedy = "There are ${each.key} and ${each.value}."
    elif root in ("stack", "count"):
        remedy = "There are ${stack.name}, ${stack.stage} and ${count.index}."
    else:
        remedy = _root_remedy(root[:200])
    return BadValueError(f"`${{{body.partition(':')[0][:200]}}}` refers to nothing", f"{remedy} {_LITERAL}")


@lru_cache(maxsize=256)
def _root_remedy(root: str) -> str:
    return did_you_mean(root, ["var", "env", "each", "remote", MODULE], section_remedy(root, list(KINDS)))


def _invalid(message: str, remedy: str) -> Invalid:
    return Invalid(BadValueError(message, remedy))


def sole_node(raw: Any) -> Node | None:
    """Return the reference if the value is exactly one reference, and otherwise None."""
    if not (isinstance(raw, str) and raw.startswith("${") and len(raw) <= _MAX_CACHED_LENGTH):
        return None
    nodes = parse(raw)
    return nodes[0] if len(nodes) == 1 else None


def joined(nodes: tuple[Node, ...] | list[Node]) -> str | Expression:
    """Combine nodes into one value. Adjacent texts are joined, so that equal meanings compare equal."""
    merged: list[Node] = []
    for is_text, run in groupby(nodes, key=lambda node: isinstance(node, str)):
        if not is_text:
            merged += run
        elif text := "".join(map(str, run)):
            merged.append(text)
    if len(merged) <= 1 and isinstance(only := merged[0] if merged else "", str):
        return only
    expression = Expression(tuple(merged))
    # Beside other text, even empty text, `${env.X:-}` does not leave the value out.
    return Expression((*merged, "")) if len(nodes) > 1 and expression.is_optional else expression


def as_nodes(value: str | Expression) -> tuple[Node, ...]:
    return value.nodes if isinstance(value, Expression) else (value,)


def nodes_in(value: Any) -> Iterator[Node]:
    """Yield every node of an expanded value, including the nodes in fallbacks."""
    if isinstance(value, Expression):
        yield from _descendants(value.nodes)
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            if isinstance(item, Expression | dict | list):
                yield from nodes_in(item)


def _descendants(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, EnvRef) and node.fallback:
            yield from _descendants(node.fallback)


def holds_secrets(value: Any) -> bool:
    return isinstance(value, Expression | dict | list) and any(
        isinstance(node, EnvRef | FileRef) for node in nodes_in(value)
    )


def escape(text: str) -> str:
    return text.replace("${", "$${")


def escaped(value: Any) -> Any:
    """Escape every string in the data, so that a stack file reads it as plain text."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return escape(value) if isinstance(value, str) else value


def stored_text(nodes: tuple[Node, ...], *, is_nested: bool = False) -> str:
    """The text of an expression, for a revision.

    A variable can put text where the syntax of a stack file cannot spell it: a `$` before a reference, or a `}` in a
    fallback. Such text is written as `${hex.24}`, which only `parse_stored` reads.
    """
    return "".join(_node_text(node, is_nested, index == len(nodes) - 1) for index, node in enumerate(nodes))


def _node_text(node: Node, is_nested: bool, is_last: bool) -> str:
    if isinstance(node, Ref):
        return f"${{{node.address}.{node.attribute}}}" if node.attribute else f"${{{node.address}}}"
    if isinstance(node, FileRef):
        return f"${{file:{stored_text(node.path, is_nested=True)}}}"
    if isinstance(node, EnvRef):
        # A fallback that has no value could not have been used, so the variable was set.
        if node.fallback is None or any(isinstance(each, Invalid) for each in node.fallback):
            return f"${{env.{node.name}}}"
        return f"${{env.{node.name}:-{stored_text(node.fallback, is_nested=True)}}}"
    if not isinstance(node, str):
        raise TypeError(f"{node!r} should have been resolved")
    if not node:
        return _as_hex(node)
    if is_nested:
        return re.sub(r"[${}]++|\A\s|\s\Z", lambda match: _as_hex(match[0]), node)
    kept = node if is_last else node.rstrip("$")
    return escape(kept) + (_as_hex(node[len(kept) :]) if kept != node else "")


def _as_hex(text: str) -> str:
    return f"${{hex.{text.encode().hex()}}}"
