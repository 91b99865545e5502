"""Reads Python source without running it, when the worker's Python may be newer or older than ours."""

from __future__ import annotations

import ast
import re
import symtable
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_NEWEST_KNOWN = (3, 14)
_OLDEST_PARSED = (3, 9)
# For each Python version, a pattern for the lines that use syntax which that version introduced.
_NEW_SYNTAX = {
    (3, 12): re.compile(
        r"""\b(def|class)\s+\w+\s*\[|\btype\s+\w+\s*[\[=]"""
        r"""|(?i:\b(?:r?f|fr))(?P<quote>["'])(?:(?!(?P=quote)).)*\{[^}]*(?:(?P=quote)|\\|\#|$)"""
    ),
    (3, 13): re.compile(r"\b(def|class|type)\s+\w+\s*\[|^\s*\**\w+\s*(:.*)?=.*,\s*$"),
    (3, 14): re.compile(r"""(?i:\b(?:r?t|tr))["']|\bexcept\b.*,"""),
}
_MAKES_NAMES = frozenset({"locals", "vars", "exec", "setattr", "__getattr__"})
_REACHES_GLOBALS = re.compile(rb"\bglobals\b|\bsys\.modules\b")


class Fault(NamedTuple):
    """Why a file does not compile."""

    message: str
    line: int
    is_certain: bool
    """False if the worker's Python is newer than ours and may accept it."""


def parse(data: bytes, python: str, *, is_exact: bool) -> ast.Module | Fault:
    """`is_exact` says that the worker has exactly this version, so that newer syntax is a fault too."""
    ours, wanted = sys.version_info[:2], tuple(map(int, re.findall(r"\d+", python)[:2]))
    if not is_exact:
        wanted = max(wanted, _NEWEST_KNOWN)
    is_older = is_exact and _OLDEST_PARSED <= wanted < ours
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data, feature_version=wanted[1] if is_older else None)
            # Only the compiler notices such faults as a `return` outside a function.
            compile(tree, "<code>", "exec", dont_inherit=True)
    except SyntaxError as error:
        line = error.lineno or 1
        text = b"".join(data.splitlines()[line - 1 : line]).decode(errors="replace")[:2000]
        may_be_new = any(ours < version <= wanted and shape.search(text) for version, shape in _NEW_SYNTAX.items())
        is_unknown = wanted > max(ours, _NEWEST_KNOWN)
        is_in_long_text = ours < (3, 12) <= wanted and re.search("f-string.*(backslash|#|unterminated)", error.msg)
        return Fault(error.msg, line, not (may_be_new or is_unknown or is_in_long_text))
    except ValueError as error:
        return Fault(str(error), 1, is_certain=True)
    except (RecursionError, MemoryError):
        return Fault("it is nested too deeply", 1, is_certain=False)
    return tree


def names_in(data: bytes) -> set[str] | None:
    """Return the names that a valid module could define, except by star imports, or None if they are dynamic."""
    with warnings.catch_warnings(action="ignore"):
        top = symtable.symtable(data, "<code>", "exec")  # type: ignore[arg-type]  # It takes bytes too.
    if _REACHES_GLOBALS.search(data) or not _MAKES_NAMES.isdisjoint(top.get_identifiers()):
        return None
    # A name that any function declares `global` is in the module's table too.
    defined = (
        each for each in top.get_symbols() if each.is_assigned() or each.is_imported() or each.is_declared_global()
    )
    return {each.get_name() for each in defined}


def star_imports(tree: ast.Module, path: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            yield _absolute(node, path)


def certain_imports(tree: ast.Module, path: str, called: str) -> Iterator[str]:
    """Yield the modules that are always imported by the file, or by its function named `called`.

    A name taken from a package may be a module too.
    """
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    for node in [*tree.body, *(node for each in functions if each.name == called for node in each.body)]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{_absolute(node, path)}.{alias.name}".lstrip(".") for alias in node.names)


def _absolute(node: ast.ImportFrom, path: str) -> str:
    package = path.split("/")[: -node.level] if node.level else []
    return ".".join([*package, *filter(None, [node.module])])
