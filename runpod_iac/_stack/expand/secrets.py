"""The second step in reading a value: filling in its secrets, from the environment and from files."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from msgspec import Struct

from runpod_iac._errors import StackError
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Absent, Missing, UnsetError, too_large
from runpod_iac._stack.expand.syntax import EnvRef, Expression, FileRef, Invalid, Node, ShellVariable
from runpod_iac._stack.model import Pieces, Ref, SecretText
from runpod_iac._stack.read.environment import Environment
from runpod_iac._stack.read.files import read_text

_Part = str | SecretText | Ref


class UnreadableSecretError(BadValueError):
    """A secret exists, but is not usable text."""


class Filled(Struct, frozen=True):
    """A value with its secrets in it."""

    value: Any
    """TOML data in which each string that holds secrets or references is `Pieces`, or else `Absent.OMITTED`."""
    sources: frozenset[str] = frozenset()
    uses_literal_fallback: bool = False
    lacks_variable: bool = False


class Secrets:
    """Reads each secret once, and remembers it so that it can be masked."""

    def __init__(self, folder: Path, environ: Mapping[str, str], budget: limits.SizeBudget) -> None:
        self.environ = Environment.of(environ)
        self.values: dict[str, str] = {}
        """The value of each secret that was read, by its source: `env.X` or `file:PATH`."""
        self.names: set[str] = set()
        """The environment variables that were asked for."""
        self.files: list[Path] = []
        self._folder = folder
        self.budget = budget
        self._texts: dict[str, str | Missing | BadValueError] = {}

    def fill(self, expanded: Any) -> Filled:
        """Fill in the secrets of a value. Raises UnsetError with every secret that is missing."""
        if not isinstance(expanded, Expression | dict | list):
            return Filled(expanded)
        filler = _Filler(self)
        value = filler.walk(expanded)
        self.budget.spend(filler.size)
        if filler.missing:
            raise UnsetError(list(filler.missing))
        return Filled(value, frozenset(filler.sources), filler.uses_literal_fallback, filler.lacks_variable)

    def text_of(self, name: str) -> str | Missing:
        """Return the text of a file. Each file is read only once, since it may be a pipe."""
        if name not in self._texts:
            self._texts[name] = self._read(name)
        if isinstance(text := self._texts[name], BadValueError):
            raise text.with_traceback(None)
        return text

    def _read(self, name: str) -> str | Missing | BadValueError:
        path = self._folder / (os.path.expanduser(name) if name.startswith("~/") else name)
        self.files.append(path)
        try:
            return read_text(path, limits.VALUE_SIZE)
        except StackError as error:
            message, remedy = f"{error.problems[0].file}: {error.problems[0].message}", error.problems[0].remedy
        is_there = os.path.exists(path) and os.access(path, os.R_OK)
        return UnreadableSecretError(message, remedy) if is_there else Missing(message, remedy, is_secret=True)


class _Filler:
    """Fills in one value."""

    def __init__(self, secrets: Secrets) -> None:
        self.size = 0
        self.sources: set[str] = set()
        self.missing: dict[Missing, None] = {}
        self.uses_literal_fallback = False
        self.lacks_variable = False
        self._secrets = secrets

    def walk(self, value: Any) -> Any:
        if isinstance(value, Expression):
            parts = self._parts(value.nodes)
            return Absent.OMITTED if not parts and value.is_optional else _joined(parts)
        if isinstance(value, dict):
            return {key: filled for key, item in value.items() if (filled := self.walk(item)) is not Absent.OMITTED}
        if isinstance(value, list):
            return [filled for item in value if (filled := self.walk(item)) is not Absent.OMITTED]
        return value

    def _parts(self, nodes: tuple[Node, ...]) -> list[_Part]:
        parts: list[_Part] = []
        for node in nodes:
            match node:
                case str() | Ref():
                    parts.append(node)
                case ShellVariable(_, text):
                    parts.append(text)
                case EnvRef():
                    parts += self._variable(node)
                case FileRef():
                    parts += self._file(node)
                case Invalid(UnsetError() as error):
                    self.missing |= dict.fromkeys(error.missing)
                case Invalid(error):
                    raise error.with_traceback(None)
                case _:
                    raise BadValueError("it refers to a variable, and there are none here", "Write the value itself.")
        return parts

    def _variable(self, node: EnvRef) -> list[_Part]:
        name, environ = node.name, self._secrets.environ
        self._secrets.names.add(name)
        if text := environ.get(name):
            if not text.isascii() and re.search("[\ud800-\udfff]", text):
                message = f"the environment variable {name} is not valid text"
                raise UnreadableSecretError(message, "Set it to UTF-8 text.")
            return [self._secret(f"env.{name}", text)]
        if node.fallback is None or name in environ.why_unset:
            self.missing[_not_set(name, environ)] = None
        if not node.fallback:
            self.lacks_variable = True
            return []
        self.uses_literal_fallback |= has_literal(node.fallback)
        # The field stays secret, so that it is hashed the same way whether or not the variable is set.
        self.sources.add(source := f"env.{name}")
        return [SecretText("", source), *self._parts(node.fallback)]

    def _file(self, node: FileRef) -> list[_Part]:
        if not isinstance(name := _joined(self._parts(node.path)), str):
            raise BadValueError("a file's path can only be built from variables", "Use ${var.x} in it.")
        if isinstance(text := self._secrets.text_of(name), Missing):
            self.missing[text] = None
            return []
        # Editors add a line end after a token, so it is dropped. A key of several lines needs its last one.
        is_one_line = text.find("\n") == len(text) - 1
        return [self._secret(f"file:{name}", text[:-1] if is_one_line else text)]

    def _secret(self, source: str, text: str) -> SecretText:
        self._secrets.values[source] = text
        self.sources.add(source)
        self.size += len(text)
        if self.size > limits.VALUE_SIZE:
            raise too_large()
        return SecretText(text, source)


def has_literal(fallback: tuple[Node, ...]) -> bool:
    """Whether a fallback is text from the stack file, and takes nothing from another secret or a resource."""
    return all(isinstance(node, str) for node in fallback) and bool(fallback)


def _not_set(name: str, environ: Environment) -> Missing:
    if reason := environ.why_unset.get(name):
        return Missing(f"{reason.message} ({reason.file}:{reason.line})", reason.remedy, is_secret=True)
    remedy = "Export it, or put it in a file and pass that with --env-file."
    return Missing(f"the environment variable {name} is not set", remedy, is_secret=True)


def _joined(parts: list[_Part]) -> str | Pieces:
    merged: list[_Part] = []
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):
        if not is_text:
            merged += run
        elif text := "".join(map(str, run)):
            merged.append(text)
    return only if len(merged) <= 1 and isinstance(only := merged[0] if merged else "", str) else Pieces(tuple(merged))
