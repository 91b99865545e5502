"""`[remote.KEY]`: other stacks, whose outputs are read when something first refers to one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from runpod_iac._address import KEY
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack.errors import NOT_READ, Missing, UnsetError, VariableError
from runpod_iac._stack.expand.lookup import Found
from runpod_iac._stack.expand.parsing import parse_setting
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.expand.syntax import escaped, steps
from runpod_iac._stack.keys import REMOTE
from runpod_iac._stack.model import Remote
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.report import Report
from runpod_iac._stack.suggestions import unknown_field

ReadOutputs = Callable[[Remote], Mapping[str, Any]]
"""Gives the outputs of another stack, or raises RpctlError."""


class Remotes:
    """The `[remote]` tables of one load, and what has been read of them."""

    def __init__(self, scope: Scope, saved: Mapping[str, Mapping[str, Any]], read: ReadOutputs | None) -> None:
        """`saved` has the outputs from a saved plan. If `read` is None, no other output is known."""
        self.used: dict[str, dict[str, Any]] = {}
        """The outputs that something refers to, by the remote's key."""
        self._scope = scope
        self._saved = saved
        self._read = read
        self._declared: dict[str, Remote | BadValueError] = {}
        self._outputs: dict[str, Mapping[str, Any] | UnsetError] = {}

    def declare(self, tables: Table, secrets: Secrets, report: Report) -> list[Remote]:
        for key, table in tables.items():
            try:
                self._declared[key] = self._remote(key, table, secrets)
            except BadValueError as error:
                self._declared[key] = error
                if not isinstance(error, UnsetError):
                    report.refuse(error, self._scope.problem(("remote", key), "", "", f"remote.{key}"))
        return [each for each in self._declared.values() if isinstance(each, Remote)]

    def _remote(self, key: str, table: Any, secrets: Secrets) -> Remote:
        def fault(path: tuple[str, ...], start: str, error: BadValueError) -> VariableError:
            return VariableError(self._scope.problem(("remote", key, *path), start, "", f"remote.{key}"), error)

        if not isinstance(table, dict):
            raise fault((), "", BadValueError("expected a table", "Write [remote.KEY], and its `state` below that."))
        if not re.fullmatch(KEY, key):
            raise fault((), "", BadValueError("this is not a key", "Use letters, digits, `_` and `-`."))
        settings = {path: spec.default for path, spec in REMOTE.items()}
        for path, raw in table.items():
            if path not in REMOTE:
                raise fault((path,), "", BadValueError(*unknown_field(path, tuple(REMOTE))[:2]))
            try:
                settings[path] = parse_setting(REMOTE[path], self._scope.expand(raw), secrets)
            except (UnsetError, VariableError):
                raise
            except BadValueError as error:
                raise fault((path,), f"`{path}`: ", error) from None
            # Falling back on the default would read another stack's or another stage's outputs.
            if not settings[path]:
                raise fault((path,), "", BadValueError(f"`{path}` is empty", "Give it a value, or remove the line."))
        return Remote(key, settings["state"], settings["stack"] or key, settings["stage"])

    def finders(self) -> dict[str, Callable[[str], Found]]:
        """Return, for each declared key, a function that finds one of that stack's outputs."""
        return {key: partial(self._find, key) for key in self._declared}

    def _find(self, key: str, path: str) -> Found:
        if isinstance(remote := self._declared[key], BadValueError):
            return Found(remote)
        name, *rest = steps(path) or [""]
        outputs: Mapping[str, Any] | UnsetError = self._saved.get(key, {})
        if name not in self._saved.get(key, {}):
            if key not in self._outputs:
                self._outputs[key] = self._fetched(remote)
            outputs = self._outputs[key]
        if isinstance(outputs, UnsetError):
            return Found(outputs)
        if name not in outputs:
            names = ", ".join(sorted(outputs)[:20])
            otherwise = "Add it to that stack's [output], and apply that stack."
            remedy = self._scope.suggester.suggest(
                name, outputs, f"Its outputs are {names}. " * bool(names) + otherwise
            )
            return Found(_unknown(f"{_described(remote)} has no output `{name[:200]}`", remedy))
        self.used.setdefault(key, {})[name] = outputs[name]
        # An output of another stack is escaped, so that it can never refer to this stack's secrets.
        return Found(escaped(outputs[name]), tuple(rest))

    def _fetched(self, remote: Remote) -> Mapping[str, Any] | UnsetError:
        if not self._read:
            return UnsetError([Missing(f"{_described(remote)} was not read", "", False, NOT_READ)])
        try:
            return self._read(remote)
        except RpctlError as error:
            return _unknown(f"{_described(remote)} cannot be read: {error.message.rstrip('.')}", error.remedy)


def _unknown(message: str, remedy: str) -> UnsetError:
    """Treat the output as an unset variable, so that a command that needs no variables can continue."""
    return UnsetError([Missing(message, remedy, is_secret=False)])


def _described(remote: Remote) -> str:
    return f'remote.{remote.key} (the stack "{remote.stack}", stage {remote.stage})'
