"""Finds every file that a stack's `${file:...}` could name, in any stage and any module.

The loader sees only one stage and the variables that were given. So this module reads the documents as they
are written, and tries each value that any of them gives to a reference in a path.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

from runpod_iac._address import MODULE
from runpod_iac._code.ignoring import SecretFiles
from runpod_iac._errors import StackError
from runpod_iac._kinds.field_types.scalars import BadValueError, as_text
from runpod_iac._stack import loader
from runpod_iac._stack.expand import syntax
from runpod_iac._stack.expand.syntax import Builtin, Computed, Each, Expression, FileRef, Node, Variable
from runpod_iac._stack.model import DEFAULT_STAGE
from runpod_iac._stack.read.module_files import ModuleFiles
from runpod_iac._stack.read.overlay import Table

_ANY = "\0"
"""In a path, this replaces text that the documents do not give, such as the value of a `--var`."""
_MAX_PATHS = 100_000
_MAX_DEPTH = 12
_ENV_REFERENCE = re.compile(r"\$\{ *env\.(\w+)")
_VARIABLE_REFERENCE = r"\$\{ *(var|each)\."

_Resolving = frozenset[object]
"""The references whose values are being worked out."""


def secret_files(stack_path: Path, given: Mapping[str, Any] | None = None) -> SecretFiles:
    """`given` has the variables that were set from outside the file."""
    found = SecretFiles(set(), set(), set(), set())
    if not os.path.isfile(stack_path):
        return found
    with suppress(StackError):
        documents = _Documents(stack_path, given or {})
        found.variables.update(documents.env_names)
        found.stages.update(stage for stage in documents.stages if _ANY not in stage)
        for path in documents.paths():
            place = os.path.join(stack_path.parent, os.path.expanduser(path) if path.startswith("~/") else path)
            if _ANY not in path:
                found.named.add(os.path.realpath(place))
            else:
                pattern = re.sub(f"{_ANY}+", "*", glob.escape(place))
                found.possible.update(map(os.path.realpath, glob.glob(pattern, include_hidden=True)))
    # A folder is not what `${file:...}` reads.
    named, possible = (set(filter(os.path.isfile, paths)) for paths in (found.named, found.possible))
    return found._replace(named=named, possible=possible)


def _is_specific(path: str, is_any_stage: bool) -> bool:
    """`keys/*` and `*-token.txt` say which files are meant. `*` and `*.json` would take the code's own files.

    With a `[stage."*"]`, though, every such file really is that of a stage.
    """
    return any(map(str.isalnum, path if is_any_stage else re.sub(r"\.(txt|json|ya?ml|toml|md|csv)\Z", "", path)))


class _Documents:
    """A stack's document with all its stages, and those of the modules that any stage calls."""

    def __init__(self, stack_path: Path, given: Mapping[str, Any]) -> None:
        root = loader.read(stack_path)[1]
        stages = root["stage"] if isinstance(root.get("stage"), dict) else ()
        self.stages = [DEFAULT_STAGE, *(re.sub(r"[*?]|\[.*]", _ANY, name) for name in ["dev-*", *stages])]
        self._takes_any_stage = _ANY in self.stages
        self._names = [table.get("name") for table in _values_of("stack", root) if isinstance(table, dict)]
        self._variables = {name: [value] for name, value in given.items()}
        self._instances: list[Any] = []
        self.env_names: set[str] = set()
        self._references: list[tuple[str, FileRef]] = []
        self._add(root, "", ModuleFiles(stack_path.parent, {}), set())

    def _add(self, document: Table, folder: str, modules: ModuleFiles, seen: set[str]) -> None:
        self._instances += _values_of("for_each", document)
        for table in _values_of("vars", document):
            for name, value in table.items() if isinstance(table, dict) else ():
                self._variables.setdefault(name, []).append(value)
        texts = [each for each in _leaves(document) if isinstance(each, str) and "${" in each]
        self.env_names.update(name for text in texts for name in _ENV_REFERENCE.findall(text))
        for text in (each for each in texts if "file:" in each):
            nodes = syntax.nodes_in(Expression(syntax.parse(text)))
            self._references += ((folder, node) for node in nodes if isinstance(node, FileRef))
        calls = list(_values_of(MODULE, document))
        for source in self._texts(list(_values_of("source", calls)), frozenset()) if calls else ():
            with suppress(BadValueError, StackError):
                if _ANY not in source and (file := modules.read(folder, source)).identity not in seen:
                    seen.add(file.identity)
                    self._add(file.document, file.folder, modules, seen)

    def paths(self) -> set[str]:
        """Return every path that a `${file:...}` could have, relative to the stack file."""
        return {
            path if path.startswith("~/") else os.path.join(folder, path)
            for folder, reference in dict.fromkeys(self._references)
            for path in self._expansions(reference.path, frozenset())
            if _ANY not in path or _is_specific(path, self._takes_any_stage and Builtin.STAGE in reference.path)
        }

    def _expansions(self, nodes: tuple[Node, ...], resolving: _Resolving) -> Iterator[str]:
        return map("".join, islice(product(*(self._values(node, resolving) for node in nodes)), _MAX_PATHS))

    def _values(self, node: Node, resolving: _Resolving) -> list[str]:
        if isinstance(node, str):
            return [node]
        if node is Builtin.STAGE:
            return [_ANY, *self.stages]
        if node is Builtin.INDEX:
            return [_ANY, *map(str, range(100))]
        known = self._texts(self._written(node, resolving), resolving | {_cycle_key(node)})
        return known if node is Builtin.STACK_NAME else [_ANY, *known]

    def _written(self, node: Node, resolving: _Resolving) -> list[Any]:
        """Return every value that the documents give a reference. Modules share one set of names, to be safe."""
        is_cycle, resolving = _cycle_key(node) in resolving, resolving | {_cycle_key(node)}

        def followed(values: Iterable[Any], steps: list[str]) -> list[Any]:
            # A call's `vars.x = "${var.x}"` looks like a cycle here. Only a value with no reference ends it.
            distinct = {repr(value): value for value in values}
            usable = [
                value for text, value in distinct.items() if not (is_cycle and re.search(_VARIABLE_REFERENCE, text))
            ]
            return self._into(usable, steps, resolving)

        if isinstance(node, Variable):
            name, *steps = syntax.steps(node.name) or [""]
            return followed(self._variables.get(name, ()), steps)
        if isinstance(node, Each):
            tables = followed(self._instances, [])
            keys = [key for table in tables if isinstance(table, dict | list) for key in table]
            return keys if node.path is None else self._into(tables, [_ANY, *node.path], resolving)
        if isinstance(node, Computed) and not is_cycle:
            references = (syntax.sole_node(f"${{{name}}}") for name in self._expansions(node.name, resolving))
            return [value for each in references if each for value in self._written(each, resolving)]
        return self._names if node is Builtin.STACK_NAME and not is_cycle else []

    def _into(self, values: list[Any], steps: list[str], resolving: _Resolving) -> list[Any]:
        """Follows steps into tables and lists, also through a value that is itself a reference to one."""
        found = []
        for value in values:
            node = syntax.sole_node(value)
            is_passed_on = isinstance(node, Variable | Each | Computed) and len(resolving) < _MAX_DEPTH
            for each in self._written(node, resolving) if node and is_passed_on else [value]:
                found += self._into(_step_into(each, steps[0]), steps[1:], resolving) if steps else [each]
        return found

    def _texts(self, values: list[Any], resolving: _Resolving) -> list[str]:
        texts: dict[str, None] = {}
        for value in values:
            if isinstance(value, str) and len(resolving) < _MAX_DEPTH:
                texts |= dict.fromkeys(self._expansions(syntax.parse(value), resolving))
            elif value is not None and not isinstance(value, dict | list):
                with suppress(BadValueError):
                    texts[as_text(value)] = None
        return list(texts)


def _cycle_key(node: Node) -> object:
    return (
        tuple(syntax.steps(node.name)[:1]) if isinstance(node, Variable) else Each if isinstance(node, Each) else node
    )


def _step_into(value: Any, step: str) -> list[Any]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [item for key, item in items if _ANY in step or step == str(key)]


def _values_of(key: str, value: Any) -> Iterator[Any]:
    """Yield the values of this key, at any depth."""
    if isinstance(value, dict) and key in value:
        yield value[key]
    for item in _step_into(value, _ANY):
        if isinstance(item, dict | list):
            yield from _values_of(key, item)


def _leaves(value: Any) -> Iterator[Any]:
    for item in _step_into(value, _ANY):
        yield from _leaves(item) if isinstance(item, dict | list) else [item]
