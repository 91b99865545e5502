"""The first step in reading a value: resolving its variables.

Secrets stay references until `secrets.py` reads them, and references to resources wait for the plan.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from runpod_iac._address import KEY, prefix_of
from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.scalars import BadValueError, as_text
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Absent, Missing, UnsetError, VariableError, too_large
from runpod_iac._stack.expand.lookup import Expansion, Foreign, Globals, Instance, Lookup, too_deep
from runpod_iac._stack.expand.syntax import (
    AllInstances,
    Builtin,
    Computed,
    Each,
    EnvRef,
    Expression,
    FileRef,
    Invalid,
    ModuleOutput,
    Named,
    Node,
    RemoteOutput,
    ShellVariable,
    Variable,
    as_nodes,
    joined,
    parse,
    unknown_reference,
)
from runpod_iac._stack.model import Ref
from runpod_iac._stack.read.files import is_too_deep
from runpod_iac._stack.read.sources import KeyPath, Sources

_MAX_PLAIN_LENGTH = 1000
_ITEM_SIZE = 32
"""The fixed cost of a value or a reference against the size limit, in addition to the length of its text."""


_PLAIN = Expansion()
"""The expansion of a value with no references."""


class Scope(Lookup):
    """Expands the values of one stack file, or of one call of a module. Each variable is expanded once."""

    def __init__(
        self,
        globals: Globals,
        sources: Sources,
        vars: Mapping[str, Any],
        module: tuple[str, ...] = (),
        folder: str = "",
    ) -> None:
        """`folder` is that of a module's file, relative to the stack file."""
        super().__init__(globals, vars, module)
        self.sources = sources
        self.folder = folder
        self._expanded: dict[str, Expansion | VariableError] = {}
        self._expanding: list[str] = []
        self._foreign_in_progress: set[tuple[object, str]] = set()
        """The texts that are being expanded for another scope. A repeat means a cycle."""
        self._foreign_results: dict[str, Expansion] = {}
        """The results for other scopes, so that an output that is used many times is expanded once."""
        self._texts: dict[str, Expansion] = {}
        """The result for each text, because many resources have the same text in a field."""
        self._current = Expansion()

    @property
    def holds_stage(self) -> bool:
        """Whether the last expansion used `${stack.stage}`."""
        return self._current.holds_stage

    @property
    def holds_index(self) -> bool:
        """Whether the last expansion used `${count.index}` or `${each.*}`."""
        return self._current.holds_index

    @property
    def holds_foreign(self) -> bool:
        """Whether the last expansion used something from another file, such as a variable that a caller passed."""
        return self._current.holds_foreign

    @property
    def unused_vars(self) -> list[str]:
        return [name for name in self.vars if name not in self._used]

    def expand(self, raw: Any) -> Any:
        """Resolve the variables in a value. Each string that still holds references becomes an `Expression`."""
        size = len(raw) if isinstance(raw, str) and "${" not in raw else 0 if isinstance(raw, int) else None
        if size is not None and size <= _MAX_PLAIN_LENGTH:
            self._current = _PLAIN
            self.budget.spend(_ITEM_SIZE + size)
            return raw
        if isinstance(raw, str) and (known := self._texts.get(raw)):
            self._current = known
            self.budget.spend(known.size)
            return known.value
        value = self._start_expansion(self._walk, raw)
        if isinstance(raw, str) and self.globals.stack_name and not self.holds_index:
            self._current.value, self._texts[raw] = value, self._current
        return value

    def problem(self, path: KeyPath, message: str, remedy: str, address: str) -> Problem:
        """Return a problem in this file. `address` is written without the module's prefix."""
        return self.sources.problem(path, message, remedy, prefix_of(self.module) + address)

    def variable(self, name: str) -> Any:
        return self._start_expansion(self._variable, Variable(name))

    @contextmanager
    def at(self, instance: Instance | None) -> Iterator[None]:
        outer = self.instance, self._current, self._expanding
        self.instance, self._current, self._expanding = instance, Expansion(), []
        try:
            yield
        finally:
            self.instance, self._current, self._expanding = outer

    def computed(self, node: Computed) -> Node:
        parts = []
        with self.at(None if self._expanding else self.instance):
            for part in node.name:
                text = part if isinstance(part, str) else self._start_expansion(self._value, part)
                if part is not text and not (type(text) in (str, int) and re.fullmatch(KEY, str(text))):
                    message = "a reference inside another one does not give a key"
                    raise BadValueError(message, "It must give letters, digits, `_` and `-`, and cannot be a secret.")
                parts.append(str(text))
        return parse(f"${{{''.join(parts)}}}")[0]

    def _start_expansion(self, expand: Callable[[Any], Any], raw: Any) -> Any:
        self._current = Expansion()
        try:
            value = expand(raw)
        except RecursionError:
            raise too_deep() from None
        finally:
            self.budget.spend(min(self._current.size, limits.VALUE_SIZE))
        # This is raised last, so that the rest of the value is checked for a command that needs no variables.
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
        if isinstance(raw, Foreign):
            return self._use(raw.scope.expand_foreign(raw), is_foreign=True)
        if isinstance(raw, UnsetError):
            self._current.missing |= dict.fromkeys(raw.missing)
            return ""
        if isinstance(raw, BadValueError):
            # An error takes the place of a value that could not be read.
            raise raw.with_traceback(None)
        if isinstance(raw, Expression):
            self._grow(sum(_ITEM_SIZE + (len(node) if isinstance(node, str) else 0) for node in raw.nodes))
        return [self._walk(item) for item in raw] if isinstance(raw, list) else raw

    def _resolve(self, nodes: tuple[Node, ...]) -> Any:
        """Resolve a string. A single reference keeps the type of its value, and anything else becomes text."""
        return self._value(nodes[0]) if len(nodes) == 1 else joined(self._flattened(nodes))

    def _flattened(self, nodes: tuple[Node, ...]) -> list[Node]:
        self._grow(_ITEM_SIZE * len(nodes))
        flattened: list[Node] = []
        for node in nodes:
            value = self._value(node)
            if isinstance(value, dict | list):
                what = f"${{var.{node.name}}}" if isinstance(node, Variable) else "a reference in it"
                raise BadValueError(f"{what} is a list or a table, so it cannot be part of a string", "Use it alone.")
            flattened += value.nodes if isinstance(value, Expression) else [as_text(value)]
        return flattened

    def _value(self, node: Node) -> Any:
        if isinstance(node, str):
            return node
        if isinstance(node, ShellVariable):
            return node.text
        match node:
            case Variable():
                return self._variable(node)
            case Each():
                return self._each(node)
            case ModuleOutput() | RemoteOutput() | AllInstances():
                return self._named(node)
            case Computed():
                return self._computed_value(node)
            case Ref(address, attribute) if self.module:
                return Expression((Ref(address.inside(self.module), attribute),))
            case Builtin():
                return self._builtin(node)
            case Invalid(error):
                raise error.with_traceback(None)
            case EnvRef(name, fallback) if fallback:
                return Expression((EnvRef(name, self._fallback(fallback)),))
            case FileRef(path):
                return Expression((self._file(self._nested(path)),))
        return Expression((node,))

    def _file(self, path: tuple[Node, ...]) -> FileRef:
        """Make the path relative to the stack file, so that a revision can find the file without the module."""
        if not self.folder or len(path) > 1 or not isinstance(name := path[0], str) or name.startswith("~/"):
            return FileRef(path)
        return FileRef((os.path.join(self.folder, name).replace(os.sep, "/"),))

    def _each(self, node: Each) -> Any:
        self._current.holds_index = True
        instance = self.each(is_in_variable=bool(self._expanding))
        if node.path is None:
            return instance.key
        raw, rest = self.find(node)
        # The value was written outside the instance, so it cannot refer to `each` itself.
        self.instance = None
        try:
            return self._into(self._walk(raw), rest, node)
        finally:
            self.instance = instance

    def _named(self, node: Named) -> Any:
        raw, rest = self.find(node)
        return self._into(self._walk(raw), rest, node)

    def _into(self, value: Any, rest: tuple[str, ...], node: Named) -> Any:
        """Follow the rest of a path. If a variable is missing, the value is not known and becomes empty text."""
        return value if not rest else "" if self._current.missing else self.reach(value, rest, node)

    def _computed_value(self, node: Computed) -> Any:
        self._current.holds_index |= any(not isinstance(part, str | Variable) for part in node.name)
        try:
            return self._value(self.computed(node))
        except UnsetError as error:
            self._current.missing |= dict.fromkeys(error.missing)
            return ""

    def expand_foreign(self, foreign: Foreign) -> Expansion:
        """Expand a value of this file for another file. An error is located in this file."""
        key = (foreign.instance and foreign.instance.key, foreign.raw if isinstance(foreign.raw, str) else "")
        is_constant = bool(key[1]) and not foreign.instance
        if is_constant and key[1] in self._foreign_results:
            return self._foreign_results[key[1]]
        if key in self._foreign_in_progress:
            message = "modules need each other's variables and outputs in a cycle"
            raise VariableError(foreign.place(), BadValueError(message, "Give one of them a plain value."))
        self._foreign_in_progress.update([key] if key[1] else [])
        try:
            with self.at(foreign.instance):
                self._current.value = self._walk(foreign.raw)
                if is_constant:
                    self._foreign_results[key[1]] = self._current
                return self._current
        except BadValueError as error:
            raise error if isinstance(error, VariableError) else VariableError(foreign.place(), error) from None
        finally:
            self._foreign_in_progress.discard(key)

    def _nested(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        """Expand the text inside a reference. It counts as one level of depth, as a variable does."""
        outside, self._current.depth = self._current.depth, 0
        value = joined(self._flattened(nodes))
        self._current.depth = max(outside, self._current.depth + 1)
        if self._current.depth > limits.REFERENCE_DEPTH:
            raise too_deep()
        return as_nodes(value)

    def _fallback(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        """Expand a fallback. An error is kept as an `Invalid` node, because it matters only if the fallback is used."""
        outer = self._current
        inner = self._current = Expansion(size=outer.size)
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
            return self.globals.stage
        if builtin is Builtin.INDEX:
            self._current.holds_index = True
            if not self.instance or not isinstance(self.instance.key, int) or self._expanding:
                message = "`${count.index}` is only known in a resource with `count`"
                raise BadValueError(message, "Add `count`, or remove it.")
            return self.instance.key
        if not self.globals.stack_name:
            raise unknown_reference(builtin.value)
        return self.globals.stack_name

    def _variable(self, node: Variable) -> Any:
        name = node.name
        if name in self._expanding:
            loop = " -> ".join([*self._expanding[self._expanding.index(name) :], name])
            raise BadValueError(f"variables refer to each other in a cycle: {loop}", "Give one a plain value.")
        if name not in self._expanded:
            if len(self._expanding) >= limits.REFERENCE_DEPTH:
                raise too_deep()
            self._expanded[name] = self._expand_variable(node)
        if isinstance(variable := self._expanded[name], VariableError):
            raise variable.with_traceback(None)
        return self._use(variable)

    def _use(self, expansion: Expansion, *, is_foreign: bool = False) -> Any:
        self._current.depth = max(self._current.depth, expansion.depth + 1)
        self._current.holds_stage |= expansion.holds_stage
        self._current.holds_foreign |= expansion.holds_foreign or is_foreign
        self._current.missing |= expansion.missing
        self._grow(expansion.size)
        return expansion.value

    def _expand_variable(self, node: Variable) -> Expansion | VariableError:
        """Expand a variable. An error in its value is returned. An unknown name is raised, as the caller's mistake."""
        name, outer, instance = self.root_of(node)[0], self._current, self.instance
        variable, self.instance = Expansion(), None
        self._current = variable
        self._expanding.append(node.name)
        try:
            raw, rest = self.find(node)
            try:
                if raw is Absent.REQUIRED:
                    remedy = f"Pass --var {name}=VALUE, or set RPCTL_VAR_{name}."
                    missing = Missing(f"the variable `{name}` is required and not set", remedy, False, name)
                    variable.missing[missing] = None
                    raw = ""
                value = self._walk(raw)
                if variable.depth >= limits.REFERENCE_DEPTH or is_too_deep(value):
                    raise too_deep()
            except BadValueError as error:
                if isinstance(error, VariableError):
                    return error
                return VariableError(self.problem(("vars", name), "", "", f"var.{name}"), error)
            variable.value = self._into(value, rest, node)
        finally:
            self._expanding.pop()
            self._current, self.instance = outer, instance
        return variable
