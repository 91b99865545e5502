"""Finding and importing what an entry such as `main:predict` names."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from functools import reduce
from typing import Any

from .reporting import StartError


class Entry:
    """A module of the user's, and a name in it."""

    def __init__(self, text: str) -> None:
        self._text = text
        path, _, self._attribute = text.rpartition(":")
        path = os.path.normpath(path[:-3] if path.endswith(".py") else path)
        self._name = path.replace("/", ".")
        self._module: Any = None

    def load(self, *, may_be_script: bool = False) -> None:
        """A worker that starts the SDK under `__main__` is run as a script, as it may load its model there."""
        sys.path.insert(0, os.getcwd())
        # A file such as `queue.py` has the name of a module that is already imported.
        imported = sys.modules.pop(self._name, None)
        spec = importlib.util.find_spec(self._name)
        if not (spec and spec.loader and spec.origin):
            raise StartError(f"The code has no module {self._name}.")
        if self._name in sys.modules:
            # Its package has imported it.
            self._module = sys.modules[self._name]
            return
        self._module = importlib.util.module_from_spec(spec)
        sys.modules[self._name] = imported or self._module
        sys.argv[0] = spec.origin
        if "." in self._name:
            package, _, name = self._name.rpartition(".")
            setattr(sys.modules[package], name, self._module)
            # It may import its neighbours as it would when it is run by its path.
            sys.path.append(os.path.dirname(spec.origin))
        code = spec.loader.get_code(self._name)  # type: ignore[attr-defined]
        if may_be_script and _starts_sdk_as_script(spec.origin):
            self._module.__name__, sys.modules["__main__"] = "__main__", self._module
        # An `import` would hold the module's lock for as long as the SDK runs, if the module starts it.
        exec(code, vars(self._module))

    def find(self, default: Any = None) -> Any:
        try:
            found = reduce(getattr, self._attribute.split("."), self._module)
        except AttributeError:
            found = default
        if not callable(found):
            raise StartError(f"{self._text} {'does not exist' if found is None else 'cannot be called'}.")
        return found


def _starts_sdk_as_script(path: str) -> bool:
    with open(path, "rb") as file:
        nodes = list(ast.walk(ast.parse(file.read())))
    imports = [each for each in nodes if isinstance(each, ast.ImportFrom) and each.module == "runpod.serverless"]
    starts = {alias.asname or "start" for each in imports for alias in each.names if alias.name == "start"}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == "start":
            owner = getattr(node.value, "attr", None) or getattr(node.value, "id", None)
            starts.update(["start"] if owner == "serverless" else [])
    return bool(starts) and any(isinstance(each, ast.Constant) and each.value == "__main__" for each in nodes)
