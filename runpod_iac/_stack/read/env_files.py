"""Reads env files into an `Environment`, and refuses values that are probably not what their author meant."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import islice

from runpod_iac._errors import Problem, StackError
from runpod_iac._redaction import looks_like_credential
from runpod_iac._stack import limits
from runpod_iac._stack.read.env_syntax import Entry, Expanded, entries, expand
from runpod_iac._stack.read.environment import OWN_PREFIXES, Environment

_KEEP_THE_DOLLAR = "To keep a `$` as it is, put the value in single quotes."
_SHELL_CODE = re.compile(r"\$\([a-z]{2,}+[ )]|\A`[a-z][^`]*+`\Z|\A\$'")


def combined(files: Iterable[tuple[str, str]], process: Mapping[str, str]) -> Environment:
    """Combine env files, given as name and text, with the process's variables. The process wins, then the last file."""
    reader = _Reader(process)
    for file, text in files:
        found = list(entries(text))
        if bad_lines := list(islice((line for line in found if isinstance(line, int)), limits.PROBLEMS)):
            remedy = 'Write NAME=value or NAME="value", with straight quotes.'
            raise StackError(Problem("this is not a NAME=value line", remedy, "", file, line) for line in bad_lines)
        for entry in found:
            if isinstance(entry, Entry) and not process.get(entry.name):
                reader.add(entry, file)
    environ = reader.environ
    # Continuing without one of rpctl's own variables could reach another stage or another account.
    if refused := [why for name, why in environ.why_unset.items() if name.startswith(OWN_PREFIXES)]:
        raise StackError(refused)
    return environ


class _Reader:
    """Adds entries in order, so that each can use those above it."""

    def __init__(self, process: Mapping[str, str]) -> None:
        self.environ = Environment({name: value for name, value in process.items() if value})
        self._process = process
        self._growth_left = limits.STACK_BYTES
        """How much the files may still grow by expansion."""

    def add(self, entry: Entry, file: str) -> None:
        environ, name = self.environ, entry.name
        asked: list[str] = []

        def lookup(other: str) -> str | None:
            asked.append(other)
            return environ.get(other, self._process.get(other))

        expanded = expand(entry, lookup)
        growth = sum(map(len, expanded.pieces)) - len(entry.typed)
        refusal, warning = self._refusal(entry, expanded, growth), self._warning(entry, expanded)
        ambiguity = _ambiguity(entry, expanded) or next(filter(None, map(environ.ambiguous.get, expanded.used)), None)
        # A value that uses a refused variable is refused too, even if it has a fallback.
        refusal = next(filter(None, map(environ.why_unset.get, asked)), refusal)
        refusal = refusal or (ambiguity if ambiguity and _is_credential(entry, expanded) else None)
        for known in (environ, environ.warnings, environ.why_unset, environ.ambiguous):
            known.pop(name, None)
        if refusal:
            environ.why_unset[name] = _located(refusal, file, entry)
        else:
            if ambiguity:
                environ.ambiguous[name] = _located(ambiguity, file, entry)
            environ[name] = "".join(expanded.pieces)
            self._growth_left -= max(growth, 0)
            if warning:
                environ.warnings[name] = _located(warning, file, entry)

    def _refusal(self, entry: Entry, expanded: Expanded, growth: int) -> Problem | None:
        if expanded.required:
            message = f"{entry.name} requires {_described(entry, expanded.required[0])}, which is not set"
            return Problem(message, f"Export it, or set it on an earlier line. {_KEEP_THE_DOLLAR}")
        if growth > min(self._growth_left, limits.VALUE_SIZE):
            return Problem(f"{entry.name} expands past the limit on size", f"Make it smaller. {_KEEP_THE_DOLLAR}")
        return None

    def _warning(self, entry: Entry, expanded: Expanded) -> Problem | None:
        name = entry.name
        if expanded.unknown:
            other = _described(entry, expanded.unknown[0])
            message = f"{name} refers to {other}, which is not set, so that part of it stays as typed"
            return Problem(message, f"Export it, or set it on an earlier line. {_KEEP_THE_DOLLAR}")
        if entry.quote != "'" and _SHELL_CODE.search(entry.typed):
            message = f"{name} holds shell code, which stays as typed, because an env file is not run"
            return Problem(message, "Export it from your shell. To keep the text, put the value in single quotes.")
        if not entry.quote and entry.typed.endswith("\\"):
            message = f"{name} ends in a backslash, which stays, because it joins no lines in an env file"
            return Problem(message, "Put the value in quotes, which may span lines.")
        return next(filter(None, map(self.environ.warnings.get, expanded.used)), None)


def _located(problem: Problem, file: str, entry: Entry) -> Problem:
    return problem if problem.file else problem._replace(file=file, line=entry.line)


def _is_credential(entry: Entry, expanded: Expanded) -> bool:
    texts = (entry.typed, "".join(expanded.pieces))
    return any(looks_like_credential(entry.name, text) for text in texts)


def _ambiguity(entry: Entry, expanded: Expanded) -> Problem | None:
    """Return why the value may be a mistake. A wrong credential would fail only later, with no visible cause."""
    name, as_typed = entry.name, "To use the text as it is, put the value in single quotes."
    if expanded.may_be_accidental:
        message = f"{name} is ambiguous: a `$` or a backslash in it may be part of a credential, and would be replaced"
        return Problem(message, f"{as_typed} For a variable, write ${{NAME}} with braces.")
    if other := next(filter(None, expanded.unknown), None):
        message = f"{name} refers to {_described(entry, other)}, which is not set"
        return Problem(message, f"Export it, or set it on an earlier line. {as_typed}")
    if entry.quote != "'" and _SHELL_CODE.search(entry.typed):
        return Problem(f"{name} holds shell code, and an env file is not run", f"Export it from your shell. {as_typed}")
    return None


def _described(entry: Entry, name: str) -> str:
    """Name a variable for a message. Text after a `$` may be part of a password, so a doubtful name is hidden."""
    return name if name and (name.isupper() or not looks_like_credential(entry.name, "")) else "a variable"
