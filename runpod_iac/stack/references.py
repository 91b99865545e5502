"""Expanding `${...}`. Variables and secrets get their values here; references to resources wait for the plan."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from runpod_iac._errors import RpctlError, StackError, did_you_mean
from runpod_iac.kinds import KINDS
from runpod_iac.kinds.values import BadValueError, as_text
from runpod_iac.stack import limits
from runpod_iac.stack.files import read_text
from runpod_iac.stack.model import Hidden, Pieces, Ref
from runpod_iac.stack.spelling import section_remedy

# An escape, or a reference: a name with a dot straight after it. Anything else is the shell's.
_REFERENCE = re.compile(r"\$\$\{|\$\{ *((?:[A-Za-z_]\w*\.|file:(?![-=?+]))(?:[^${}]|\$\{[^{}]*\}|\$)*+)(\})?")
_RESOURCE = re.compile(r"(\w+\.[\w-]+(?:\[\d+\])?)\.([\w.]+)")
_LITERAL = "For a literal `${`, write `$${`."


class Absent(Enum):
    OMITTED = auto()
    """`${env.X:-}` with X unset: the key is left out."""
    REQUIRED = auto()
    """A variable with no default that was not set."""


class UnsetError(BadValueError):
    """A secret or a variable has no value. Some commands can do without."""

    def __init__(self, message: str, remedy: str, *, is_secret: bool) -> None:
        super().__init__(message, remedy)
        self.is_secret = is_secret


class TooLargeError(RpctlError):
    """The whole stack is past a limit, so loading stops."""


class Literal(NamedTuple):
    """A variable's value from the command line or the environment, which is never expanded."""

    value: Any


class _Variable(NamedTuple):
    value: Any
    size: int
    depth: int
    holds_stage: bool


class Scope:
    def __init__(self, stage: str, folder: Path, vars: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        self.stack_name = ""
        self.index: int | None = None
        self.secrets: dict[str, str] = {}
        self.files: list[Path] = []
        self.holds_stage = False
        """Whether the last expansion used `${stack.stage}`."""
        self._stage = stage
        self._folder = folder
        self._vars = vars
        self._environ = environ
        self._expanded: dict[str, _Variable] = {}
        self._expanding: list[str] = []
        self._size = self._total_size = self._depth = 0

    def expand(self, raw: Any) -> Any:
        self._size, self._depth, self.holds_stage = 0, 0, False
        try:
            return self._walk(raw)
        finally:
            self._total_size += min(self._size, limits.VALUE_SIZE)
            if self._total_size > limits.EXPANDED_SIZE:
                raise TooLargeError(f"the stack expands past the limit of {limits.EXPANDED_SIZE:,} characters")

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > limits.VALUE_SIZE:
            raise BadValueError(
                f"it expands past the limit of {limits.VALUE_SIZE:,} characters",
                "Runpod takes no larger request. Put large data in the image or on a volume.",
            )

    def _walk(self, raw: Any) -> Any:
        # A list or a table counts for more than a character, since it costs more to go through.
        self._grow(len(raw) if isinstance(raw, str) else 16)
        if isinstance(raw, dict):
            return {key: value for key, item in raw.items() if (value := self._walk(item)) is not Absent.OMITTED}
        if isinstance(raw, list):
            return [value for item in raw if (value := self._walk(item)) is not Absent.OMITTED]
        return self._string(raw) if isinstance(raw, str) and "${" in raw else raw

    def _string(self, text: str) -> Any:
        parts: list[str | Hidden | Ref] = []
        position = 0
        for match in _REFERENCE.finditer(text):
            if match[1] and not match[2]:
                raise BadValueError("a `${` is never closed", f"Add the `}}`. {_LITERAL}")
            value = self._value(match[1].strip()) if match[1] else "${"
            if match[0] == text:
                return value
            parts += [text[position : match.start()], *_parts_of(value, match[0])]
            position = match.end()
        parts.append(text[position:])
        plain = [part for part in parts if isinstance(part, str)]
        return "".join(plain) if len(plain) == len(parts) else Pieces(tuple(parts))

    def _value(self, reference: str) -> Any:
        if reference.startswith("file:"):
            return self._file(reference)
        root, _, rest = reference.partition(".")
        if root == "var":
            return self._variable(rest)
        if root == "env":
            return self._env(rest)
        if reference == "stack.name" and self.stack_name:
            return self.stack_name
        if reference == "stack.stage":
            self.holds_stage = True
            return self._stage
        if reference == "count.index":
            if self.index is None or self._expanding:
                raise BadValueError(
                    "`${count.index}` is only known in a pod with `count`", "Add `count`, or remove it."
                )
            return self.index
        if root in KINDS and (resource := _RESOURCE.fullmatch(reference)):
            return Pieces((Ref(resource[1], resource[2]),))
        if root in KINDS:
            remedy = f"Write ${{{root}.KEY.id}}, or another attribute in place of `id`."
        elif root in ("stack", "count"):
            remedy = "There are ${stack.name}, ${stack.stage} and ${count.index}."
        else:
            remedy = did_you_mean(root, ["var", "env"], section_remedy(root, list(KINDS)))
        raise BadValueError(f"`${{{reference}}}` refers to nothing", f"{remedy} {_LITERAL}")

    def _variable(self, name: str) -> Any:
        if name not in self._vars:
            raise BadValueError(f"`{name}` is not a variable", did_you_mean(name, self._vars, "Declare it in [vars]."))
        if name in self._expanding:
            loop = " -> ".join([*self._expanding[self._expanding.index(name) :], name])
            raise BadValueError(f"variables refer to each other in a cycle: {loop}", "Give one a plain value.")
        if name not in self._expanded and len(self._expanding) < limits.REFERENCE_DEPTH:
            self._expanded[name] = self._expand_variable(name)
        variable = self._expanded.get(name)
        if variable is None or variable.depth > limits.REFERENCE_DEPTH:
            raise BadValueError(f"variables nest deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten them.")
        self._depth = max(self._depth, variable.depth)
        self.holds_stage |= variable.holds_stage
        self._grow(variable.size)
        return variable.value

    def _expand_variable(self, name: str) -> _Variable:
        raw = self._vars[name]
        if raw is Absent.REQUIRED:
            remedy = f"Pass --var {name}=VALUE, or set RPCTL_VAR_{name}."
            raise UnsetError(f"the variable `{name}` is required and not set", remedy, is_secret=False)
        if isinstance(raw, Literal):
            return _Variable(raw.value, len(str(raw.value)), 1, False)
        outer = self._size, self._depth, self.holds_stage
        self._size, self._depth, self.holds_stage = 0, 0, False
        self._expanding.append(name)
        try:
            return _Variable(self._walk(raw), self._size, self._depth + 1, self.holds_stage)
        finally:
            self._expanding.pop()
            self._size, self._depth, self.holds_stage = outer

    def _env(self, reference: str) -> Any:
        name, has_fallback, fallback = reference.partition(":-")
        if not re.fullmatch(r"\w+", name):
            raise BadValueError(f"`{name}` is not a variable's name", "Write ${env.NAME} or ${env.NAME:-fallback}.")
        if value := self._environ.get(name):
            if re.search("[\ud800-\udfff]", value):
                raise BadValueError(f"the environment variable {name} is not valid text", "Set it to UTF-8 text.")
            return self._secret(f"env.{name}", value)
        if not has_fallback:
            remedy = f"Export it, pass --env-file, or give a fallback: ${{env.{name}:-value}}."
            raise UnsetError(f"the environment variable {name} is not set", remedy, is_secret=True)
        if not fallback:
            return Absent.OMITTED
        return Pieces((Hidden("", f"env.{name}"), *_parts_of(self._walk(fallback), fallback)))

    def _file(self, reference: str) -> Pieces:
        if reference in self.secrets:
            return self._secret(reference, self.secrets[reference])
        name = self._walk(reference.removeprefix("file:").strip())
        if not isinstance(name, str):
            raise BadValueError("a file's path can only be built from variables", "Use ${var.x} in it.")
        path = Path.home() / name[2:] if name.startswith("~/") else self._folder / name
        self.files.append(path)
        try:
            return self._secret(reference, read_text(path, limits.VALUE_SIZE))
        except StackError as error:
            problem = error.problems[0]
            raise UnsetError(f"{problem.file}: {problem.message}", problem.remedy, is_secret=True) from None

    def _secret(self, reference: str, text: str) -> Pieces:
        self.secrets[reference] = text
        self._grow(len(text))
        return Pieces((Hidden(text, reference),))


def _parts_of(value: Any, reference: str) -> tuple[str | Hidden | Ref, ...]:
    if isinstance(value, dict | list):
        raise BadValueError(f"{reference} is a list or a table, so it cannot be part of a string", "Use it alone.")
    return value.parts if isinstance(value, Pieces) else () if value is Absent.OMITTED else (as_text(value),)
