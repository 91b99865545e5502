"""The bootstrap as one short program, which holds only the modules that a container uses."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).with_name("bootstrap")
# What a module imports at its top travels with it. One that is imported inside a function must be named here, or by
# `Launch.modules` if only some containers use it.
_ALWAYS = ("__init__", "start", "installing")
MODULES_BY_ENTRY = {
    "": ("command",),
    "function": ("serving", "worker", "jobs", "packs"),
    "handler": ("serving", "worker", "jobs"),
    "app": ("serving", "worker", "web"),
    "task": ("command", "task"),
}
# zlib looks back only 32 KB, so modules with the same words are neighbours. This saves a thirtieth. Others come last.
_ORDER = """packages installing loading unpacking apt image preparing supervising reporting caching worker standing_in
__init__ sdk jobs results container fitness serving start packs channel"""

# The loader writes the modules to a folder, because child processes must import them too.
_LOADER = """
import os, sys, tempfile
work = tempfile.mkdtemp(prefix="rpctl-")
os.mkdir(work + "/rpctl_bootstrap")
for name, source in SOURCES.items():
 with open(f"{work}/rpctl_bootstrap/{name}.py", "w", encoding="utf-8") as file:
  file.write(source)
sys.path[:] = [work, *filter(None, sys.path)]
sys.dont_write_bytecode = True
from rpctl_bootstrap.start import main
main(work)
"""


def program(entry_field: str, more: Iterable[str] = ()) -> str:
    """`more` names modules that this kind of entry does not always need."""
    sources = _with_imports([*_ALWAYS, *MODULES_BY_ENTRY[entry_field], *more])
    # Raw text compresses better than what `repr` makes of it.
    items = (f"{name!r}:r'''{text}'''" if "'''" not in text else f"{name!r}:{text!r}" for name, text in sources.items())
    return f"SOURCES = {{{','.join(items)}}}{_LOADER}"


def _with_imports(names: Iterable[str]) -> dict[str, str]:
    """The sources of these modules, and of those that they import at their tops."""
    wanted = list(names)
    for name in wanted:
        for module, imported in re.findall(r"(?m)^from \.(\w*) import (.*)", _text(name)):
            wanted += [each for each in ([module] if module else imported.split(", ")) if each not in wanted]
    return {name: _source(name) for name in [*_ORDER.split(), *sorted(wanted)] if name in wanted}


@cache
def _source(name: str) -> str:
    """A module in as few bytes as is safe. What `ast.unparse` writes cannot always be read by an older Python."""
    return _without_spaces(_with_short_names(_without_remarks(_text(name))))


@cache
def _text(name: str) -> str:
    return (_FOLDER / f"{name}.py").read_text(encoding="utf-8")


def _without_remarks(source: str) -> str:
    """Drop comments, docstrings, empty lines and the annotations of functions."""
    annotation = r"(?<!lambda): [\w.]+(\[([^][]|\[[^][]*\])*\])?( \| None)?(?=[,)\n]| =)| -> .*(?=:$)"
    text = re.sub(r'(?m)^ *(?:#.*|"""(?s:.*?)""")?\n', "", source)
    return re.sub(r"(?ms)\bdef .*?:$", lambda signature: re.sub(annotation, "", signature[0]), text)


def _with_short_names(source: str) -> str:
    """Number the private names that the module defines, except those that it also uses in text or on other objects."""
    defined = re.findall(r"(?m)(?:^|def |class |self\.)(_[A-Za-z]\w*)", source)
    foreign = re.findall(r"""(?:(?<!self)\.|["'])(_\w+)""", source)
    short = {name: f"_{index}" for index, name in enumerate(dict.fromkeys(defined)) if name not in foreign}
    return re.sub(r"\b_\w+", lambda name: short.get(name[0], name[0]), source)


def _without_spaces(source: str) -> str:
    depth = 0

    def shorter(found: re.Match[str]) -> str:
        nonlocal depth
        if found["text"]:
            return found[0]
        if found["bracket"]:
            depth += 1 if found[0] in "([{" else -1
            return found[0]
        if "\n" in found[0] and not depth:
            return "\n" + " " * (len(found[0].rpartition("\n")[2]) // 4)
        neighbours = source[found.start() - 1] + source[found.end() : found.end() + 1]
        return " " if re.fullmatch(r"""\w[\w"']|""|''""", neighbours) else ""

    text = r"""(?P<text>(?P<quote>["'])(?:\\.|[^\\\n])*?(?P=quote))"""
    return re.sub(text + r"|(?P<bracket>[][(){}])|(?:\s|#.*)+", shorter, source)
