"""The first step in reading a value: resolving its variables.

Secrets stay references until `secret_values` reads them, and references to resources wait for the plan.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attrs import define, field

from runpod_iac._kinds.values import BadValueError, as_text
from runpod_iac._stack import limits
from runpod_iac._stack.faults import Absent, Missing, UnsetError, VariableError, too_large
from runpod_iac._stack.files import is_too_deep
from runpod_iac._stack.suggestions import Suggester
from runpod_iac._stack.syntax import (
    Builtin,
    EnvRef,
    Expression,
    FileRef,
    Invalid,
    Node,
    ShellVariable,
    Variable,
    as_nodes,
    escape,
    joined,
    parse,
    sole_node,
    unknown_reference,
)

_SHORT = 1000
_ITEM_SIZE = 32
"""What a value or a reference counts for beside its text, since it costs more to go through than a character."""


class Literal(NamedTuple):
    """A value that is not expanded: it came from the command line or the environment, or it is expanded already."""

    value: Any


@define
class _Expansion:
    """What expanding one value or one variable has found so far."""

    value: Any = None
    size: int = 0
    depth: int = 0
    holds_stage: bool = False
    holds_index: bool = False
    missing: dict[Missing, None] = field(factory=dict)


_PLAIN = _Expansion()
"""The expansion of a value with no references."""


class Scope:
    """What the names in `${...}` stand for. Each variable is expanded once, however often it is used."""

    def __init__(
        self,
        stage: str,
        vars: Mapping[str, Any],
        suggester: Suggester,
        budget: limits.SizeBudget,
        *,
        is_first_release: bool = False,
    ) -> None:
        self.stack_name = ""
        self.index: int | None = None
        self.suggester = suggester
        self.budget = budget
        self.is_first_release = is_first_release
        """Whether to read the stack as the first release did."""
        self.differs_from_first_release = False
        """Set on meeting something that the first release may have read differently."""
        self._stage = stage
        self._vars = vars
        self._expanded: dict[str, _Expansion | VariableError] = {}
        self._expanding: list[str] = []
        self._texts: dict[str, _Expansion] = {}
        """Many resources have the same text in a field, and it is expanded once."""
        self._unfolded: set[str] = set()
        self._current = _Expansion()

    @property
    def holds_stage(self) -> bool:
        """Whether the last expansion used `${stack.stage}`."""
        return self._current.holds_stage

    @property
    def holds_index(self) -> bool:
        """Whether the last expansion used `${count.index}`."""
        return self._current.holds_index

    @property
    def unused_vars(self) -> list[str]:
        return [name for name in self._vars if name not in self._expanded and name not in self._unfolded]

    def expand(self, raw: Any) -> Any:
        """TOML data in which each string that still holds references is an `Expression`."""
        if isinstance(raw, int) or (isinstance(raw, str) and len(raw) <= _SHORT and "${" not in raw):
            self._current = _PLAIN
            self.budget.spend(_ITEM_SIZE + (len(raw) if isinstance(raw, str) else 0))
            return raw
        if isinstance(raw, str) and (known := self._texts.get(raw)):
            self._current = known
            self.budget.spend(known.size)
            return known.value
        value = self._afresh(self._walk, raw)
        if isinstance(raw, str) and self.stack_name and not self.holds_index:
            self._current.value, self._texts[raw] = value, self._current
        return value

    def variable(self, name: str) -> Any:
        return self._afresh(self._variable, name)

    def unfold(self, raw: Any) -> Any:
        """The table or list, not yet expanded, that a whole `${var.x}` stands for. Anything else as it is."""
        value, has_spaces = self._follow(raw)
        if not isinstance(value, dict | list):
            return raw
        # The first release did not unfold `${ var.x }`, so that it replaced a table instead of merging with it.
        self.differs_from_first_release |= has_spaces
        return raw if has_spaces and self.is_first_release else value

    def width(self, raw: Any) -> int:
        """How many fields the value of one key may set."""
        value = self._follow(raw)[0] if isinstance(raw, str) else raw
        return len(value) if isinstance(value, dict) else 1

    def _follow(self, value: Any) -> tuple[Any, bool]:
        """Where a chain of whole variables ends, and whether any of them was written with spaces."""
        has_spaces = False
        for _ in range(limits.REFERENCE_DEPTH):
            if not isinstance(node := sole_node(value), Variable):
                break
            has_spaces |= value != f"${{var.{node.name}}}"
            value = self._vars.get(node.name)
            self._unfolded.add(node.name)
        if isinstance(value, Literal) and isinstance(value.value, dict | list):
            value = escaped(value.value)
        return value, has_spaces

    def _afresh(self, expand: Callable[[Any], Any], raw: Any) -> Any:
        self._current = _Expansion()
        try:
            value = expand(raw)
        except RecursionError:
            raise _too_deep() from None
        finally:
            self.budget.spend(min(self._current.size, limits.VALUE_SIZE))
        # Raised last, so that a command which does without a variable still sees the rest of the value checked.
        if self._current.missing:
            raise UnsetError(list(self._current.missing), value)
        return value

    def _grow(self, size: int) -> None:
        self._current.size += size
        if self._current.size > limits.VALUE_SIZE:
            raise too_large()

    def _walk(self, raw: Any) -> Any:
        if isinstance(raw, str):
            self._grow(_ITEM_SIZE + len(raw))
            return self._resolve(parse(raw)) if "${" in raw else raw
        if isinstance(raw, dict):
            self._grow(_ITEM_SIZE + sum(map(len, raw)))
            return {key: self._walk(item) for key, item in raw.items()}
        self._grow(_ITEM_SIZE)
        return [self._walk(item) for item in raw] if isinstance(raw, list) else raw

    def _resolve(self, nodes: tuple[Node, ...]) -> Any:
        """One reference alone keeps the type of its value. Anything else is text."""
        return self._value(nodes[0]) if len(nodes) == 1 else joined(self._flattened(nodes))

    def _flattened(self, nodes: tuple[Node, ...]) -> list[Node]:
        self._grow(_ITEM_SIZE * len(nodes))
        flattened: list[Node] = []
        for node in nodes:
            value = self._value(node)
            if isinstance(value, dict | list) and isinstance(node, Variable):
                message = f"${{var.{node.name}}} is a list or a table, so it cannot be part of a string"
                raise BadValueError(message, "Use it alone.")
            flattened += value.nodes if isinstance(value, Expression) else [as_text(value)]
        return flattened

    def _value(self, node: Node) -> Any:
        if isinstance(node, str):
            return node
        if isinstance(node, ShellVariable):
            return node.text
        match node:
            case Variable(name):
                return self._variable(name)
            case Builtin():
                return self._builtin(node)
            case Invalid(error):
                raise error.with_traceback(None)
            case EnvRef(name, fallback) if fallback:
                return Expression((EnvRef(name, self._fallback(fallback)),))
            case FileRef(path, typed):
                return Expression((FileRef(self._nested(path), typed),))
        return Expression((node,))

    def _nested(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        """The text inside a reference. It counts as a level of depth, as a variable does."""
        outside, self._current.depth = self._current.depth, 0
        value = joined(self._flattened(nodes))
        self._current.depth = max(outside, self._current.depth + 1)
        if self._current.depth > limits.REFERENCE_DEPTH:
            raise _too_deep()
        return as_nodes(value)

    def _fallback(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        """What is wrong with a fallback, or missing for it, matters only if it is used."""
        outer = self._current
        inner = self._current = _Expansion(size=outer.size)
        try:
            resolved = self._nested(nodes)
        except BadValueError as error:
            self.budget.spend(min(inner.size - outer.size, limits.VALUE_SIZE))
            return (Invalid(error),)
        finally:
            self._current = outer
            outer.holds_index |= inner.holds_index
        outer.size, outer.depth = inner.size, max(outer.depth, inner.depth)
        return (Invalid(UnsetError(list(inner.missing))),) if inner.missing else resolved

    def _builtin(self, builtin: Builtin) -> str | int:
        if builtin is Builtin.STAGE:
            self._current.holds_stage = True
            return self._stage
        if builtin is Builtin.INDEX:
            self._current.holds_index = True
            if self.index is None or self._expanding:
                message = "`${count.index}` is only known in a resource with `count`"
                raise BadValueError(message, "Add `count`, or remove it.")
            return self.index
        if not self.stack_name:
            raise unknown_reference(builtin.value)
        return self.stack_name

    def _variable(self, name: str) -> Any:
        if name not in self._vars:
            remedy = self.suggester.suggest(name, self._vars, "Declare it in [vars].")
            if ":-" in name:
                name, remedy = name.partition(":-")[0] + ":-...", "A variable takes its default from [vars]."
            raise BadValueError(f"`{name}` is not a variable", remedy)
        if name in self._expanding:
            loop = " -> ".join([*self._expanding[self._expanding.index(name) :], name])
            raise BadValueError(f"variables refer to each other in a cycle: {loop}", "Give one a plain value.")
        if name not in self._expanded:
            if len(self._expanding) >= limits.REFERENCE_DEPTH:
                raise _too_deep()
            self._expanded[name] = self._expand_variable(name)
        if isinstance(variable := self._expanded[name], VariableError):
            raise variable.with_traceback(None)
        self._current.depth = max(self._current.depth, variable.depth + 1)
        self._current.holds_stage |= variable.holds_stage
        self._current.missing |= variable.missing
        self._grow(variable.size)
        return variable.value

    def _expand_variable(self, name: str) -> _Expansion | VariableError:
        raw, outer = self._vars[name], self._current
        variable = self._current = _Expansion()
        self._expanding.append(name)
        try:
            if raw is Absent.REQUIRED:
                remedy = f"Pass --var {name}=VALUE, or set RPCTL_VAR_{name}."
                variable.missing[Missing(f"the variable `{name}` is required and not set", remedy, False)] = None
                raw = ""
            variable.value = self._walk(escaped(raw.value) if isinstance(raw, Literal) else raw)
            if variable.depth >= limits.REFERENCE_DEPTH or is_too_deep(variable.value):
                raise _too_deep()
        except BadValueError as error:
            return error if isinstance(error, VariableError) else VariableError(name, error)
        finally:
            self._expanding.pop()
            self._current = outer
        return variable


def _too_deep() -> BadValueError:
    return BadValueError(f"variables nest deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten them.")


def escaped(value: Any) -> Any:
    """The same data, written so that a stack file takes every string in it as plain text."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return escape(value) if isinstance(value, str) else value
