"""Finding and running what an entry such as `main:predict` or `handler.py` names, as `python` would."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.machinery import PathFinder
from typing import Any

from .reporting import StartError

# Python has imported these before it looks at a script's folder.
_NEVER_SHADOWED = ("__main__", "abc", "codecs", "encodings", "io", "os", "site", "stat", "sys", "time")


class Entry:
    """A file of the user's, and perhaps a name in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        place, _, self.attribute = text.rpartition(":") if ":" in text else (text, "", "")
        is_path = place.endswith(".py") or "/" in place
        stem = os.path.normpath(place[:-3] if place.endswith(".py") else place) if is_path else place.replace(".", "/")
        root = os.getcwd()
        self._base, self._file = _locate(stem, [root, root + "/src"])
        self._parts, folder = stem.split("/"), os.path.dirname(self._file)
        self._is_lone_file = is_path and not self.attribute
        # A package's folder comes last, as it may hold a module such as `types.py`.
        is_run_by_path = self._is_lone_file or (is_path and not os.path.exists(folder + "/__init__.py"))
        self._first = list(dict.fromkeys([folder, self._base] if is_run_by_path else [self._base]))
        self._last = [each for each in (root, root + "/src", folder) if each not in self._first]
        self._module: Any = None

    @cached_property
    def words(self) -> set[str]:
        """The names and texts in the file, and in the user's modules that it imports, directly or not."""
        words: set[str] = set()
        files = [self._file]
        for file in files:
            with suppress(SyntaxError, ValueError), open(file, "rb") as source:
                for node in ast.walk(ast.parse(source.read())):
                    for name in _names_in(node):
                        words.update(name.split("."))
                    for stem in _imported_by(node):
                        for folder in (os.path.dirname(file), *self._first, *self._last):
                            files += [each for each in _files_of(stem, folder) if each not in files]
        return words

    @property
    def is_script(self) -> bool:
        """Whether it starts the SDK itself. In any other file, what is under `__main__` is for trying it by hand."""
        return not self.attribute or ("serverless" in self.words and bool({"start", "*"} & self.words))

    def load(self, *, as_main: bool = False) -> None:
        self._put_on_path()
        _describe_project()
        name = ".".join(self._parts) if self._is_importable() else self._parts[-1]
        package, _, last = name.rpartition(".")
        parent = importlib.import_module(package) if package else None
        if getattr(sys.modules.get(name), "__file__", None) == self._file and not as_main:
            # Its package has imported it.
            self._module = sys.modules[name]
            return
        spec: Any = importlib.util.spec_from_file_location(name, self._file)
        module = self._module = importlib.util.module_from_spec(spec)
        sys.argv[0], self._name = self._file, name
        if not (as_main and "__main__" in self.words):
            self.register()
            if parent:
                setattr(parent, last, module)
        if as_main:
            module.__name__, sys.modules["__main__"] = "__main__", module
            if not package:
                module.__spec__ = None
        else:
            # A pickle that was written by running the file names its classes under `__main__`.
            vars(sys.modules["__main__"])["__getattr__"] = lambda name: getattr(
                None if name[:2] == "__" else module, name
            )
        # An `import` would hold the module's lock for as long as the SDK runs, if the module starts it.
        with open(self._file, "rb") as source:
            code = compile(source.read(), self._file, "exec", dont_inherit=True)
        exec(code, vars(module))

    def register(self) -> None:
        """Let other modules import this one without running it again, unless it is named like `queue`."""
        sys.modules.setdefault(self._name, self._module)

    def _put_on_path(self) -> None:
        sys.path[:] = [*self._first, *sys.path, *self._last]
        if self._base == os.getcwd() + "/src" and self._parts[1:]:
            # A Python that the code starts finds the package too.
            os.environ["PYTHONPATH"] = os.environ.get("PYTHONPATH", "") + os.pathsep + self._base
        # What the SDK or the bootstrap has imported must not hide a module of the user's with the same name.
        names = {name.partition(".")[0] for folder in self._first for name in os.listdir(folder)}
        for name in names.intersection(sys.modules).difference(_NEVER_SHADOWED, [".".join(self._parts)]):
            if getattr(PathFinder.find_spec(name, self._first), "origin", None):
                for imported in [each for each in sys.modules if each.partition(".")[0] == name]:
                    del sys.modules[imported]

    def _is_importable(self) -> bool:
        """Whether `import` would reach the file. It would not in `.runpod`, or in a folder named like a package."""
        if self._is_lone_file or any("." in part for part in self._parts):
            return False
        top = importlib.util.find_spec(self._parts[0]) if self._parts[1:] else None
        return f"{self._base}/{self._parts[0]}" in (getattr(top, "submodule_search_locations", None) or [])

    def find(self) -> Any:
        found = self._module
        for name in self.attribute.split("."):
            if inspect.isclass(found) and hasattr(found, name):
                needs_instance = not isinstance(inspect.getattr_static(found, name, None), (staticmethod, classmethod))
                found = found() if needs_instance and not inspect.isclass(getattr(found, name)) else found
            found = getattr(found, name[:-2] if name.endswith("()") else name, None)
        if not callable(found):
            raise StartError(f"{self.text} {'does not exist' if found is None else 'cannot be called'}.")
        return found


def _describe_project() -> None:
    """The code's own project is not installed, but packages often ask `importlib.metadata` for their version."""
    with suppress(OSError, ValueError, KeyError), open("pyproject.toml", encoding="utf-8") as file:
        table = file.read().partition("[project]")[2].partition("\n[")[0]
        found = dict(re.findall(r"(?m)^(name|version) *= *.([\w.+-]+)", table))
        sys.path.append(tempfile.mkdtemp())
        with open(f"{sys.path[-1]}/{re.sub('[-.]', '_', found['name'])}.egg-info", "w") as record:
            record.write(f"Name: {found['name']}\nVersion: {found.get('version', 0)}\n")


def _locate(stem: str, bases: list[str]) -> tuple[str, str]:
    for base in bases:
        for file in (f"{base}/{stem}/__init__.py", f"{base}/{stem}.py"):
            if os.path.isfile(file):
                return base, file
    raise StartError(f"The code has no module {stem}.")


def _names_in(node: ast.AST) -> list[str]:
    values = (getattr(node, field, None) for field in ("id", "attr", "name", "module", "value"))
    return [value for value in values if isinstance(value, str) and " " not in value]


def _imported_by(node: ast.AST) -> list[str]:
    """The modules that a statement may import, as paths."""
    if not isinstance(node, (ast.Import, ast.ImportFrom)):
        return []
    above = "../" * (getattr(node, "level", 0) - 1)
    return [
        above + f"{getattr(node, 'module', '') or ''}.{each.name}".strip(".").replace(".", "/") for each in node.names
    ]


def _files_of(stem: str, folder: str) -> Iterator[str]:
    """The files that importing a module runs: its own, and those of its packages."""
    for part in stem.split("/"):
        folder = os.path.normpath(f"{folder}/{part}")
        yield from filter(os.path.isfile, (folder + ".py", folder + "/__init__.py"))
