"""Finds the values of `${var.*}`, `${each.*}`, `${module.*}` and `${remote.*}`, expanding no more than needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Missing
from runpod_iac._stack.expand.syntax import (
    AllInstances,
    Computed,
    Each,
    Expression,
    ModuleOutput,
    Named,
    Node,
    RemoteOutput,
    Variable,
    sole_node,
    steps,
)
from runpod_iac._stack.model import Ref
from runpod_iac._stack.read.files import parse_if_collection
from runpod_iac._stack.suggestions import Suggester
from runpod_iac._structs import HiddenFields, evolve

_STEP_SIZE = 100
"""The cost of following one reference. It counts against the size limit, so that limit also bounds the time."""


class Globals(Struct):
    """What the stack file and all its modules share."""

    stage: str
    suggester: Suggester
    budget: limits.SizeBudget
    stack_name: str = ""
    remotes: Mapping[str, Callable[[str], Found]] | None = None
    """For each `[remote.KEY]`, a function that finds an output. None until those tables have been read."""


class Instance(Struct, frozen=True):
    """One of the resources or modules that a table declares with `count` or `for_each`."""

    key: int | str
    """A number with `count`, and text with `for_each`."""
    value: Any = None
    """For `${each.value}`, not yet expanded."""


class Foreign(HiddenFields, Struct, frozen=True):
    """A value that another file wrote, and that only that file's scope can expand.

    A caller passes its variables to a module in this form, and a module gives its outputs back in it.
    """

    raw: Any
    scope: Lookup
    instance: Instance | None
    place: Callable[[], Problem]

    def part(self, raw: Any) -> Foreign:
        return raw if isinstance(raw, Foreign) else evolve(self, raw=raw)


class Found(NamedTuple):
    """A value that is not yet expanded, and the rest of the path, which can be followed only after expansion."""

    raw: Any
    rest: tuple[str, ...] = ()


class Expansion(Struct):
    """The result of expanding one value or one variable, and what the expansion used."""

    value: Any = None
    size: int = 0
    depth: int = 0
    holds_stage: bool = False
    holds_index: bool = False
    holds_foreign: bool = False
    missing: dict[Missing, None] = {}


class Neighbours(Protocol):
    """The resources and the modules of the same file."""

    def find(self, node: ModuleOutput | AllInstances) -> Found: ...


class Lookup:
    """Looks up the names that one file can use. The subclass `Scope` expands their values."""

    def __init__(self, globals: Globals, vars: Mapping[str, Any], module: tuple[str, ...]) -> None:
        self.globals = globals
        self.budget = globals.budget
        self.suggester = globals.suggester
        self.vars = vars
        self.module = module
        self.instance: Instance | None = None
        self.neighbours: Neighbours | None = None
        self._used: set[str] = set()

    def at(self, instance: Instance | None) -> AbstractContextManager[None]:
        """Suspend the current expansion, and evaluate values for this instance until the block ends."""
        raise NotImplementedError

    def computed(self, node: Computed) -> Node:
        """Fill in the references inside the name of a reference, and return the resulting reference."""
        raise NotImplementedError

    def expand_foreign(self, foreign: Foreign) -> Expansion:
        """Expand a value of this file for another file that uses it."""
        raise NotImplementedError

    def each(self, *, is_in_variable: bool = False) -> Instance:
        if is_in_variable or not self.instance or not isinstance(self.instance.key, str):
            remedy = "Pass it in `vars`, or add `for_each` here." if self.module else "Add `for_each`, or remove it."
            raise BadValueError("`${each.key}` and `${each.value}` are only known in a table with `for_each`", remedy)
        return self.instance

    def root_of(self, node: Variable) -> list[str]:
        """Return the name of the variable, followed by the path into its value."""
        path = [node.name] if node.name in self.vars else steps(node.name)
        if path and path[0] in self.vars and ":-" not in node.name[len(path[0]) :]:
            self._used.add(path[0])
            return path
        name = path[0] if path else node.name
        remedy = self.suggester.suggest(name, self.vars, "Declare it in [vars].")
        if ":-" in node.name:
            name, remedy = node.name.partition(":-")[0] + ":-...", "A variable takes its default from [vars]."
        raise BadValueError(f"`{name}` is not a variable", remedy)

    def find(self, node: Named, depth: int = 0) -> Found:
        path: Sequence[str]
        if isinstance(node, Variable):
            name, *path = self.root_of(node)
            raw = self.vars[name]
        elif isinstance(node, Each):
            raw, path = (self.each().key, ()) if node.path is None else (self.each().value, node.path)
        elif isinstance(node, RemoteOutput):
            raw, path = self._find_remote(node)
        elif self.neighbours:
            raw, path = self.neighbours.find(node)
        else:
            raise BadValueError("it cannot refer to a resource or a module", "Use a variable.")
        for index, step in enumerate(path):
            table = self.followed(raw, depth + 1)
            inside = table.raw if isinstance(table, Foreign) else table
            if not isinstance(inside, dict | list):
                return Found(raw, tuple(path[index:]))
            raw = self._member(inside, step, node)
            raw = table.part(raw) if isinstance(table, Foreign) else raw
        return Found(raw)

    def _find_remote(self, node: RemoteOutput) -> Found:
        if self.module:
            remedy = "Give the module a variable, and pass the output in the `vars` of its call."
            raise BadValueError("a module cannot refer to another stack", remedy)
        if (remotes := self.globals.remotes) is None:
            raise BadValueError("[stack] and [remote] cannot use another stack's output", "Use a plain value.")
        if node.key not in remotes:
            remedy = self.suggester.suggest(node.key, remotes, f"Declare [remote.{node.key[:200]}].")
            raise BadValueError(f"remote.{node.key[:200]} is not declared", remedy)
        return remotes[node.key](node.rest)

    def reach(self, value: Any, path: Sequence[str], node: Named) -> Any:
        """Follow a path into an expanded value. A path into a link names an attribute of the linked resource."""
        for index, step in enumerate(path):
            match value := parse_if_collection(value):
                case Expression((Ref(address, ""),)):
                    return Expression((Ref(address, ".".join(path[index:])),))
                case dict() | list():
                    value = self._member(value, step, node)
                case _:
                    remedy = "Only a table, a list or a link has parts."
                    raise BadValueError(f"{_written(node)} goes into a plain value at `{step[:200]}`", remedy)
        return value

    def _member(self, table: dict[str, Any] | list[Any], step: str, node: Named) -> Any:
        if isinstance(table, dict) and step in table:
            return table[step]
        if step == "*":
            remedy = "`[*]` is for a resource or a module that has instances. Name one key."
        elif isinstance(table, dict):
            remedy = self.suggester.suggest(step, table, f"Add `{step[:200]}` to that table.")
        elif step.isascii() and step.isdigit() and len(step) < 10 and int(step) < len(table):
            return table[int(step)]
        else:
            remedy = f"That is a list of {len(table)}, and the first is [0]."
        raise BadValueError(f"{_written(node)} finds no `{step[:200]}`", remedy)

    def followed(self, raw: Any, depth: int = 0) -> Any:
        """Follow values that are each a single reference, and return the last one, which is not yet expanded."""
        while True:
            if (depth := depth + 1) > 4 * limits.REFERENCE_DEPTH:
                raise too_deep()
            if isinstance(raw, Foreign):
                with raw.scope.at(raw.instance), suppress(BadValueError):
                    return raw.part(raw.scope.followed(raw.raw, depth))
                # The error is ignored here, because expanding the value reports it at the right place.
                return raw
            node = sole_node(raw)
            node = self.computed(node) if isinstance(node, Computed) else node
            if not isinstance(node, Named):
                return raw
            self.budget.spend(_STEP_SIZE)
            if (found := self.find(node, depth)).rest:
                return raw
            raw = found.raw

    def shape(self, raw: Any) -> dict[str, Any] | list[Any] | None:
        """Return the table or list that a value is or refers to, with its items not yet expanded. Otherwise None."""
        try:
            value = self.followed(raw) if isinstance(raw, str | Foreign) else raw
        except BadValueError:
            return None
        if isinstance(value, Foreign) and isinstance(value.raw, dict | list):
            value = _opened(value, value.raw)
        return value if isinstance(value, dict | list) else None

    def unfold(self, raw: Any) -> Any:
        """Replace a reference to a table or list with that table or list, so that it can be merged."""
        return raw if (value := self.shape(raw)) is None else value

    def count_fields(self, values: Iterable[Any]) -> int:
        """Return how many fields these values of a table may set. A table sets one for each of its keys."""
        count = 0
        for raw in values:
            is_reference = "${" in raw if isinstance(raw, str) else isinstance(raw, Foreign)
            value = self.shape(raw) if is_reference else raw
            count += len(value) if isinstance(value, dict) else 1
        return count


def _opened(foreign: Foreign, raw: Any) -> Any:
    """Copy the tables and lists of a foreign value, and keep only the strings with references as `Foreign`."""
    if isinstance(raw, dict):
        return {key: _opened(foreign, item) for key, item in raw.items()}
    if isinstance(raw, list):
        return [_opened(foreign, item) for item in raw]
    return foreign.part(raw) if isinstance(raw, str) and "${" in raw else raw


def _written(node: Named) -> str:
    if isinstance(node, Each):
        return f"`${{{'.'.join(['each.value', *(node.path or ())])[:200]}}}`"
    if isinstance(node, ModuleOutput | RemoteOutput):
        return f"the output `{node.rest[:200]}`"
    return f"`${{var.{node.name[:200]}}}`" if isinstance(node, Variable) else "the reference"


def too_deep() -> BadValueError:
    return BadValueError(f"variables nest deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten them.")
