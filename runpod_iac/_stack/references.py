"""Expanding `${...}`. Variables and secrets get their values here; references to resources wait for the plan."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from attrs import define, field

from runpod_iac._errors import StackError, did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.values import BadValueError, as_text
from runpod_iac._stack import limits
from runpod_iac._stack.files import is_too_deep, read_text
from runpod_iac._stack.model import Pieces, Ref, SecretText
from runpod_iac._stack.suggestions import Suggester, section_remedy

# An escape, or a reference: a name with a dot straight after it. Anything else is the shell's.
_REFERENCE = re.compile(r"\$\$\{|\$\{ *((?:[A-Za-z_]\w*\.|file:(?![-=?+]))(?:[^${}]|\$\{[^{}]*\}|\$)*+)(\})?")
_RESOURCE = re.compile(r"(\w+\.[\w-]+(?:\[\d+\])?)\.([\w.]+)")
_WHOLE_VARIABLE = re.compile(r"\$\{var\.([^${}]+)\}")
_ITEM_SIZE = 32
"""What a value or a reference counts for beside its text, since it costs more to go through than a character."""
_LITERAL = "For a literal `${`, write `$${`."


class Absent(Enum):
    OMITTED = auto()
    """`${env.X:-}` with X unset: the key is left out."""
    REQUIRED = auto()
    """A variable with no default that was not set."""


class Missing(NamedTuple):
    """A secret or a variable that has no value. Some commands can do without."""

    message: str
    remedy: str
    is_secret: bool


class UnsetError(BadValueError):
    def __init__(self, missing: list[Missing]) -> None:
        super().__init__(missing[0].message, missing[0].remedy)
        self.missing = missing
        self.is_secret = any(each.is_secret for each in missing)


class VariableError(BadValueError):
    """The fault is in a variable's own value, not where it is used."""

    def __init__(self, name: str, error: BadValueError) -> None:
        super().__init__(error.message, error.remedy)
        self.name = name


class Literal(NamedTuple):
    """A variable's value from the command line or the environment, which is never expanded."""

    value: Any


@define
class _Expansion:
    value: Any = None
    size: int = 0
    depth: int = 0
    holds_stage: bool = False
    missing: dict[Missing, None] = field(factory=dict)


class Scope:
    def __init__(
        self, stage: str, folder: Path, vars: Mapping[str, Any], environ: Mapping[str, str], suggester: Suggester
    ) -> None:
        self.stack_name = ""
        self.index: int | None = None
        self.secrets: dict[str, str] = {}
        self.files: list[Path] = []
        self.total_size = 0
        self.suggester = suggester
        self._stage = stage
        self._folder = folder
        self._vars = vars
        self._environ = environ
        self._expanded: dict[str, _Expansion | VariableError] = {}
        self._expanding: list[str] = []
        self._unfolded: set[str] = set()
        self._current = _Expansion()

    @property
    def holds_stage(self) -> bool:
        """Whether the last expansion used `${stack.stage}`."""
        return self._current.holds_stage

    @property
    def unused_vars(self) -> list[str]:
        return [name for name in self._vars if name not in self._expanded and name not in self._unfolded]

    def expand(self, raw: Any) -> Any:
        return self._afresh(self._walk, raw)

    def variable(self, name: str) -> Any:
        return self._afresh(self._variable, name)

    def unfold(self, raw: Any) -> Any:
        """The table or list, not yet expanded, that a whole `${var.x}` stands for. Anything else as it is."""
        value = raw
        for _ in range(limits.REFERENCE_DEPTH):
            if not (whole := isinstance(value, str) and _WHOLE_VARIABLE.fullmatch(value)):
                break
            value = self._vars.get(whole[1])
            self._unfolded.add(whole[1])
        if isinstance(value, Literal) and isinstance(value.value, dict | list):
            return escaped(value.value)
        return value if isinstance(value, dict | list) else raw

    def count(self, size: int) -> None:
        self.total_size += size
        limits.enforce(self.total_size, limits.EXPANDED_SIZE, "characters, once expanded")

    def _afresh(self, expand: Callable[[Any], Any], raw: Any) -> Any:
        self._current = _Expansion()
        try:
            value = expand(raw)
        except RecursionError:
            raise _too_deep() from None
        finally:
            self.count(min(self._current.size, limits.VALUE_SIZE))
        # Raised last, so that a command which does without a secret still sees the rest of the value checked.
        if self._current.missing:
            raise UnsetError(list(self._current.missing))
        return value

    def _lack(self, message: str, remedy: str, *, is_secret: bool) -> str:
        self._current.missing[Missing(message, remedy, is_secret)] = None
        return ""

    def _grow(self, size: int) -> None:
        self._current.size += size
        if self._current.size > limits.VALUE_SIZE:
            raise BadValueError(
                f"it expands past the limit of {limits.VALUE_SIZE:,} characters",
                "Runpod takes no larger request. Put large data in the image or on a volume.",
            )

    def _walk(self, raw: Any) -> Any:
        self._grow(_ITEM_SIZE + (len(raw) if isinstance(raw, str) else 0))
        if isinstance(raw, dict):
            self._grow(sum(map(len, raw)))
            return {key: value for key, item in raw.items() if (value := self._walk(item)) is not Absent.OMITTED}
        if isinstance(raw, list):
            return [value for item in raw if (value := self._walk(item)) is not Absent.OMITTED]
        return self._string(raw) if isinstance(raw, str) and "${" in raw else raw

    def _string(self, text: str) -> Any:
        parts: list[str | SecretText | Ref] = []
        position = 0
        for match in _REFERENCE.finditer(text):
            if match[1] and not match[2]:
                raise BadValueError("a `${` is never closed", f"Add the `}}`. {_LITERAL}")
            self._grow(_ITEM_SIZE)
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
            self._current.holds_stage = True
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
        raise BadValueError(f"`${{{reference.partition(':')[0][:200]}}}` refers to nothing", f"{remedy} {_LITERAL}")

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
                raw = self._lack(f"the variable `{name}` is required and not set", remedy, is_secret=False)
            variable.value = self._walk(escaped(raw.value) if isinstance(raw, Literal) else raw)
            if variable.depth >= limits.REFERENCE_DEPTH or is_too_deep(variable.value):
                raise _too_deep()
        except BadValueError as error:
            return error if isinstance(error, VariableError) else VariableError(name, error)
        finally:
            self._expanding.pop()
            self._current = outer
        return variable

    def _env(self, reference: str) -> Any:
        name, has_fallback, fallback = reference.partition(":-")
        if not re.fullmatch(r"\w+", name):
            # It stays out of the message, as it may end in a fallback that is a password.
            raise BadValueError(
                "`${env.` is not followed by a variable's name", "Write ${env.NAME} or ${env.NAME:-fallback}."
            )
        if value := self._environ.get(name):
            if re.search("[\ud800-\udfff]", value):
                raise BadValueError(f"the environment variable {name} is not valid text", "Set it to UTF-8 text.")
            return self._secret(f"env.{name}", value)
        if not has_fallback:
            remedy = f"Export it, pass --env-file, or give a fallback: ${{env.{name}:-value}}."
            return self._lack(f"the environment variable {name} is not set", remedy, is_secret=True)
        if not fallback:
            return Absent.OMITTED
        return Pieces((SecretText("", f"env.{name}"), *_parts_of(self._walk(fallback), fallback)))

    def _file(self, reference: str) -> Pieces | str:
        if reference in self.secrets:
            return self._secret(reference, self.secrets[reference])
        name = self._walk(reference.removeprefix("file:").strip())
        if any(not missing.is_secret for missing in self._current.missing):
            return ""
        if not isinstance(name, str):
            raise BadValueError("a file's path can only be built from variables", "Use ${var.x} in it.")
        path = self._folder / (os.path.expanduser(name) if name.startswith("~/") else name)
        self.files.append(path)
        try:
            text = read_text(path, limits.VALUE_SIZE)
        except StackError as error:
            message, remedy = f"{error.problems[0].file}: {error.problems[0].message}", error.problems[0].remedy
            if os.path.exists(path) and os.access(path, os.R_OK):
                raise BadValueError(message, remedy) from None
            return self._lack(message, remedy, is_secret=True)
        return self._secret(reference, text)

    def _secret(self, reference: str, text: str) -> Pieces:
        self.secrets[reference] = text
        self._grow(len(text))
        return Pieces((SecretText(text, reference),))


def _too_deep() -> BadValueError:
    return BadValueError(f"variables nest deeper than the limit of {limits.REFERENCE_DEPTH}", "Flatten them.")


def escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def _parts_of(value: Any, reference: str) -> tuple[str | SecretText | Ref, ...]:
    if isinstance(value, dict | list):
        raise BadValueError(f"{reference} is a list or a table, so it cannot be part of a string", "Use it alone.")
    return value.parts if isinstance(value, Pieces) else () if value is Absent.OMITTED else (as_text(value),)
