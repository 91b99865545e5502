"""The files of a stack: joining them into one document, and finding where a key was written."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from runpod_iac._address import MODULE
from runpod_iac._errors import Problem, StackError
from runpod_iac._files import display_path
from runpod_iac._stack import limits
from runpod_iac._stack.read.files import parse_toml_file, read_text

KeyPath = tuple[str | int, ...]
"""The way to a value in a document. A number is an index into a list."""

REMOTE_SOURCE = re.compile(r"\w+(?:\+\w+)?://|git::|git@|github\.com/")


class _File:
    """One TOML file. The lines of its keys are found only when a problem needs them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path, limits.STACK_BYTES)

    @cached_property
    def name(self) -> str:
        return display_path(self.path)

    @cached_property
    def lines(self) -> dict[KeyPath, int]:
        from runpod_iac._toml.scanning import key_lines

        return key_lines(self.text)

    @cached_property
    def document(self) -> dict[str, Any]:
        """A separate parse of this file, because joining the files changes the tables of the first parse."""
        return parse_toml_file(self.path, self.text)


def _table_at(document: Any, path: KeyPath) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _locate_modules(document: dict[str, Any], folder: str) -> None:
    """Make each `source` of an included file relative to the stack file, which is all that a saved plan knows."""
    stages = document.get("stage")
    for section in [document, *(stages.values() if isinstance(stages, dict) else ())]:
        calls = _table_at(section, (MODULE,))
        for call in calls.values() if isinstance(calls, dict) and folder != os.curdir else ():
            if isinstance(source := _table_at(call, ("source",)), str) and source and not REMOTE_SOURCE.match(source):
                call["source"] = os.path.join(folder, source).replace(os.sep, "/")


class Sources:
    """The files that a stack was read from, so that a problem can name its file and line."""

    def __init__(self, label: str) -> None:
        """`label` is shown as the location of anything that is in no file, such as a key of a saved revision."""
        self.overlay: str | None = None
        """The name of the stage table in use, whose keys win."""
        self.includes: list[str] = []
        """The globs of `include` that were searched."""
        self.looked_for: list[Path] = []
        """The included files, also those that could not be read."""
        self._label = label
        self._files: list[_File] = []
        self._caller: Callable[[], Problem] | None = None

    def as_called(self, caller: Callable[[], Problem]) -> Sources:
        """Return a copy whose problems also name the place of the module's call."""
        called = copy.copy(self)
        called._caller = caller
        return called

    def with_caller(self, remedy: str) -> str:
        """Add to a remedy the place from which the module was called, if this is a module."""
        if not self._caller:
            return remedy
        call = self._caller()
        place = f"{call.file}:{call.line}" if call.line else call.file
        return f"{remedy} Called from {place}. {call.remedy}".strip()

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self._files]

    @property
    def texts(self) -> list[str]:
        return [file.text for file in self._files]

    def locate(self, tables: Sequence[KeyPath], path: KeyPath = ()) -> tuple[str, int]:
        """Return the file and line of `path` in the first table that has it, or else of its nearest parent."""
        own = sorted(tables[:2], key=lambda table: table[:1] == ("stage",))
        candidates = [(*table, *path[:depth]) for depth in range(len(path), 0, -1) for table in tables]
        return self._first([*candidates, *own])

    def file_of(self, tables: Sequence[KeyPath], key: str) -> Path | None:
        """Return the file of the first of these tables that has the key. None means the main file."""
        if len(self._files) < 2:
            return self._files[0].path if self._caller and self._files else None
        for table in tables:
            for file in self._files:
                if isinstance(found := _table_at(file.document, table), dict) and key in found:
                    return file.path
        return None

    def problem(self, path: KeyPath, message: str, remedy: str, address: str = "") -> Problem:
        tables: list[KeyPath] = [("stage", self.overlay), ()] if self.overlay else [()]
        candidates = ((*table, *path[:depth]) for depth in range(len(path), 0, -1) for table in tables)
        return Problem(message, self.with_caller(remedy), address, *self._first(candidates))

    def _first(self, candidates: Iterable[KeyPath]) -> tuple[str, int]:
        for candidate in candidates:
            for file in self._files:
                if line := file.lines.get(candidate):
                    return file.name, line
        return self._label, 0

    def read_alone(self, path: Path) -> dict[str, Any]:
        file = _File(path)
        document = parse_toml_file(path, file.text)
        self._files.append(file)
        return document

    def read(self, path: Path) -> dict[str, Any]:
        """The stack file with everything that it includes."""
        document = self.read_alone(path)
        problems: list[Problem] = []
        size = len(self._files[0].text.encode())
        for included in self._included(path, document, problems):
            try:
                self.looked_for.append(included)
                file = _File(included)
                if (size := size + len(file.text.encode())) > limits.STACK_BYTES:
                    message = f"the stack's files are over the limit of {limits.STACK_BYTES:,} bytes"
                    problems.append(self.problem(("stack", "include"), message, "Split it into several stacks."))
                    break
                part = parse_toml_file(included, file.text)
                self._files.append(file)
                _locate_modules(part, os.path.relpath(included.parent, path.parent))
                self._join(document, part, (), problems)
            except StackError as error:
                problems += error.problems
        if problems:
            raise StackError(problems)
        return document

    def _included(self, path: Path, document: dict[str, Any], problems: list[Problem]) -> list[Path]:
        settings = document.get("stack")
        patterns = settings.pop("include", []) if isinstance(settings, dict) else []
        if patterns == []:
            return []
        from runpod_iac._stack.read.globbing import TooManyFoldersError, matching_files

        found = {path.resolve(): path}
        for pattern in patterns if isinstance(patterns, list) else [patterns]:
            if not isinstance(pattern, str) or "\0" in pattern or len(re.findall(r"[/\\]", pattern)) > limits.NESTING:
                problems.append(self.problem(("stack", "include"), "`include` takes globs", 'Write ["infra/*.toml"].'))
                continue
            try:
                matches = matching_files(path.parent, pattern)
            except TooManyFoldersError:
                message = f'"{pattern}" searches more than the limit of {limits.FOLDERS:,} folders'
                problems.append(self.problem(("stack", "include"), message, "Start it with the name of a folder."))
                continue
            self.includes.append(pattern)
            if not matches:
                # Ignoring it would plan to delete whatever the missing files declare.
                remedy = "Globs are relative to the stack file. Fix it, or remove it."
                problems.append(self.problem(("stack", "include"), f'"{pattern}" matches no file', remedy))
            for match in matches:
                found.setdefault(match.resolve(), match)
        return list(found.values())[1:]

    def _join(self, into: dict[str, Any], more: dict[str, Any], at: tuple[str, ...], problems: list[Problem]) -> None:
        file = self._files[-1]
        for key, value in more.items():
            path = (*at, key)
            holds_addresses = len(path) < (4 if path[0] == "stage" else 2)
            if path == ("stack",):
                remedy = "Keep [stack] in the main file alone."
                problems.append(
                    Problem("an included file has a [stack] table", remedy, "", file.name, file.lines[path])
                )
            elif key not in into:
                into[key] = value
            elif holds_addresses and isinstance(value, dict) and isinstance(into[key], dict):
                self._join(into[key], value, path, problems)
            elif len(problems) < limits.PROBLEMS:
                first = "{}:{}".format(*self.locate([path]))
                message, remedy = f"it is declared twice, also at {first}", "Remove one, or give it another key."
                problems.append(Problem(message, remedy, ".".join(path), file.name, file.lines[path]))
