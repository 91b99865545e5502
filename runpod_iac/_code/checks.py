"""Checks code before it is deployed. Only code that is certain to fail is refused."""

from __future__ import annotations

import ast
import base64
import json
import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from runpod_iac._code import syntax
from runpod_iac._code.bundle import BundleFile
from runpod_iac._code.ignoring import OWN_IGNORE, is_ignored_by_default
from runpod_iac._code.requirements import Requirements, name_of
from runpod_iac._code.spec import CodeError, CodeSpec
from runpod_iac._code.syntax import Fault
from runpod_iac._errors import did_you_mean
from runpod_iac._files import display_path
from runpod_iac._redaction import looks_like_credential
from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH
from runpod_iac._redaction.passwords import SHORT_PASSWORD

_MAX_WARNINGS = 5
_MAX_OTHER_FILES = 200
"""With more files than this, those that the entry point does not import are not parsed, to keep a deploy fast."""
_PATHS_START_AT_CODE = "The path starts at the folder that `code` names."
_PLAIN_WORD = re.compile(r"[A-Za-z]{1,12}|sandbox-key")
_RUNS_A_FILE = re.compile(r"\s*python[\d.]*(?:\s+-[uBO]+)*\s+(?:\./)?(\w[\w./-]*\.py)(?:\s|$)")
_RUNS_A_SCRIPT = re.compile(r"\s*(?:(?:ba)?sh(?:\s+-[eux]+)*\s+(?:\./)?|\./)(\w[\w./-]*\.(?:sh|py))(?:\s|$)")
_OTHER_THAN_THE_SDK = re.compile(rb"^[ \t]*(?!runpod(?![\w.-]))\w", re.MULTILINE)


def check(spec: CodeSpec, files: Mapping[str, BundleFile], secrets: Mapping[str, str]) -> list[CodeError]:
    """Raise the first error, or return the warnings. `secrets` maps the name to use in a message to each value."""
    code = _Code(spec, files)
    code.refuse_secrets(secrets)
    starts = code.entry_files() if spec.entry_field else code.files_in_command()
    code.refuse_syntax_errors(starts)
    if spec.entry_field and starts:
        code.refuse_missing_name(starts[-1])
    return list(code.warnings())[:_MAX_WARNINGS]


class _Code:
    """The files of one resource, each parsed at most once."""

    def __init__(self, spec: CodeSpec, files: Mapping[str, BundleFile]) -> None:
        self._spec = spec
        self._files = files
        self._parsed: dict[str, ast.Module | Fault] = {}
        self._importers: dict[str, str] = {}
        """For each module that is sure to be imported, one file that does so."""
        path = spec.folder / spec.code
        self._folder = path if os.path.isdir(path) else path.parent
        self._doubts: list[CodeError] = []
        module, _, attribute = spec.entry.partition(":") if spec.entry_field else ("", "", "")
        is_path = module.endswith(".py") or "/" in module
        self._stem = posixpath.normpath(module.removesuffix(".py")) if is_path else module.replace(".", "/")
        """The entry's file, without its ending."""
        self._name = re.split(r"[.(]", attribute)[0]
        """It is empty for a handler that is a file alone."""
        self._roots = ["", "src/"]
        """The folders in which an import is looked for, as the starts of paths."""
        if beside := posixpath.dirname(self._stem):
            self._roots.insert(len(self._roots) if self._name else 0, f"{beside}/")

    def refuse_secrets(self, secrets: Mapping[str, str]) -> None:
        requirements = Requirements(self._spec).read()
        deployed = "\n".join([*requirements.options, *requirements.packages]).encode(errors="replace")
        for name, value in secrets.items():
            for spelling in _spellings(name, value.strip()):
                if spelling in deployed:
                    remedy = "Write ${NAME} in a requirements.txt, and set NAME in the resource's `env`."
                    raise CodeError(
                        "requirements", f"the requirements hold the value of {name}, which is secret", remedy
                    )
                if spelling in self._spec.setup.encode(errors="replace"):
                    remedy = "Give the secret to the container in `env`, and read it in the script as $NAME."
                    raise CodeError("setup", f"the script holds the value of {name}, which is secret", remedy)
                for path, file in self._files.items():
                    if (at := file.data.find(spelling)) >= 0:
                        remedy = (
                            f"Pass it through `env` and read os.environ, or name the file in {OWN_IGNORE}. "
                            "If the value is no secret, make it a variable under [vars]."
                        )
                        line = file.data.count(b"\n", 0, at) + 1
                        raise self._error(path, line, f"the code holds the value of {name}, which is secret", remedy)

    def entry_files(self) -> list[str]:
        """Return the files that run when the entry is loaded, ending with its own, or nothing if it has no source."""
        stem = self._stem
        if not self._name and f"{stem}.py" in self._files:
            return [f"{stem}.py"]
        if self._file_at(stem):
            return self._files_at(stem)
        starts = tuple(f"{root}{stem}." for root in self._roots)
        is_compiled = any(path.startswith(starts) and path.endswith((".so", ".pyc")) for path in self._files)
        installed = {part for line in Requirements(self._spec).read().packages for part in _import_names(line)}
        top = stem.partition("/")[0]
        if not (self._name and (is_compiled or top in sys.stdlib_module_names or top.lower() in installed)):
            self._refuse_missing_file(f"{stem}.py", self._spec.entry_field, may_be_installed=bool(self._name))
        return []

    def files_in_command(self) -> list[str]:
        command = self._spec.entry
        first = _RUNS_A_FILE.match(command) or _RUNS_A_SCRIPT.match(command)
        if first and posixpath.normpath(first[1]) not in self._files:
            self._refuse_missing_file(first[1], "code", may_be_installed=False)
        named = [word.removeprefix("./") for word in re.findall(r"[\w./-]+\.py\b", command)]
        for module in re.findall(r"\s-m\s+([\w.]+)", command):
            named += self._files_of(f"{module}.__main__")
        return [path for path in named if path in self._files]

    def _refuse_missing_file(self, path: str, field: str, *, may_be_installed: bool) -> None:
        """If `setup` may fetch the file, or the user's image may have the module, only a likely typo is refused."""
        if os.path.isfile(self._folder / path):
            raise self._left_out(path, field)
        sources = [each for each in self._files if each.endswith(".py")]
        same_name = next((f"Did you mean `{each}`?" for each in sources if each.endswith(f"/{path}")), "")
        guess, message = (
            same_name or did_you_mean(path, sources),
            f"there is no file {display_path(self._folder / path)}",
        )
        if guess or not (self._spec.setup or (may_be_installed and self._spec.image)):
            raise CodeError(field, message, guess or _PATHS_START_AT_CODE)
        if not self._spec.setup:
            self._doubts.append(
                CodeError(field, f"{message}, so the image must have that module", _PATHS_START_AT_CODE)
            )

    def _left_out(self, path: str, field: str) -> CodeError:
        shown = display_path(self._folder / path)
        if not os.path.isdir(self._spec.folder / self._spec.code):
            return CodeError(
                field, f"{shown} is not deployed, as `code` names one other file", "Set `code` to their folder."
            )
        parts = path.split("/")
        folders = ["/".join(parts[: at + 1]) for at, name in enumerate(parts[:-1]) if is_ignored_by_default(name)]
        lines = " and ".join(f"`!/{each}`" for each in [*folders, path])
        own_file = display_path(self._folder / OWN_IGNORE)
        remedy = f"To bring it back, add {lines} to {own_file}, and remove any line there that names its folder."
        return CodeError(field, f"{shown} is left out of the code", remedy)

    def refuse_syntax_errors(self, starts: Collection[str]) -> None:
        waiting = list(starts)
        while waiting:
            if (path := waiting.pop()) in self._parsed:
                continue
            parsed = self._parse(path)
            if isinstance(parsed, ast.Module):
                for module in syntax.certain_imports(parsed, path, self._name if path in starts else ""):
                    waiting += self._files_of(module)
                    self._importers.setdefault(module, path)
            elif parsed.is_certain:
                raise self._error(path, parsed.line, f"syntax error: {parsed.message}", "Correct it, and try again.")

    def refuse_missing_name(self, path: str) -> None:
        if not self._name or (self._spec.entry_field == "handler" and self._may_start_sdk()):
            return
        names = self._names(path, set())
        if names is None or self._name in names or self._file_at(f"{self._stem}/{self._name}"):
            return
        tree = self._parse(path)
        body = tree.body if isinstance(tree, ast.Module) else []
        functions = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        otherwise = f"Its functions are {', '.join(functions[:8])}." if functions else "Define it at the top level."
        message = f"{display_path(self._folder / path)} does not define `{self._name}`"
        raise CodeError(self._spec.entry_field, message, did_you_mean(self._name, sorted(names), otherwise))

    def _may_start_sdk(self) -> bool:
        """What a handler's file passes to the SDK is what serves, so such a file need not define the name."""
        return any(b"runpod" in self._files[path].data and b"start" in self._files[path].data for path in self._parsed)

    def _names(self, path: str, seen: set[str]) -> set[str] | None:
        seen.add(path)
        tree = self._parse(path)
        if isinstance(tree, Fault):
            source = self._files[path].data.decode(errors="replace")
            return None if re.search(r"import\s*\*", source) else set(re.findall(r"\w+", source))
        names = syntax.names_in(self._files[path].data)
        for module in syntax.star_imports(tree, path):
            file = self._file_at(module.replace(".", "/"))
            more = None if file is None else set() if file in seen else self._names(file, seen)
            names = None if names is None or more is None else names | more
        return names

    def warnings(self) -> Iterator[CodeError]:
        yield from self._doubts
        yield from self._imports_not_shipped()
        yield from self._unused_requirements()
        sources = sorted(path for path in self._files if path.endswith(".py"))
        checked = sources if len(sources) - len(self._parsed) <= _MAX_OTHER_FILES else sorted(self._parsed)
        for path in checked:
            if not isinstance(fault := self._parse(path), Fault):
                continue
            if fault.is_certain:
                remedy = f"It will fail if it is imported. Correct it, or name it in {OWN_IGNORE}."
                yield self._error(path, fault.line, f"syntax error: {fault.message}", remedy)
            else:
                ours = "{}.{}".format(*sys.version_info)
                message = f"this file was not checked, as rpctl runs on Python {ours}, which cannot read this line"
                yield self._error(path, fault.line, message, f"Python {self._spec.python} may accept it.")

    def _unused_requirements(self) -> Iterator[CodeError]:
        """Warn of a requirements.txt that is not used, unless the user's own image may have its packages."""
        file = self._files.get("requirements.txt")
        if file and not (self._spec.requirements or self._spec.image) and _OTHER_THAN_THE_SDK.search(file.data):
            remedy = "To install its packages, give its path as `requirements`."
            yield self._error("requirements.txt", 0, "nothing is installed from this file", remedy)

    def _imports_not_shipped(self) -> Iterator[CodeError]:
        """Warn of an import of a local file that is not shipped. An installed package may have the same name."""
        seen = set()
        for module, importer in self._importers.items():
            parts = module.split(".")
            stems = ("/".join(parts[: end + 1]) for end in range(len(parts)))
            for path in (stem + ending for stem in stems if parts[0] for ending in (".py", "/__init__.py")):
                if path not in self._files and path not in seen and os.path.isfile(self._folder / path):
                    seen.add(path)
                    why = self._left_out(path, "code")
                    yield self._error(importer, 0, f"it imports `{parts[0]}`, but {why.message}", why.remedy)
                    break

    def _parse(self, path: str) -> ast.Module | Fault:
        if path not in self._parsed:
            data = self._files[path].data
            self._parsed[path] = syntax.parse(data, self._spec.python, is_exact=not self._spec.image)
        return self._parsed[path]

    def _file_at(self, stem: str) -> str | None:
        paths = (f"{root}{stem}{ending}" for root in self._roots for ending in ("/__init__.py", ".py"))
        return next((path for path in paths if path in self._files), None)

    def _files_at(self, stem: str) -> list[str]:
        """Return every file that runs when the module with this path is imported."""
        parts = stem.split("/")
        return list(filter(None, (self._file_at("/".join(parts[: end + 1])) for end in range(len(parts)))))

    def _files_of(self, module: str) -> list[str]:
        return self._files_at(module.replace(".", "/"))

    def _error(self, path: str, line: int, message: str, remedy: str) -> CodeError:
        return CodeError("code", message, remedy, display_path(Path(self._folder, path)), line)


def _spellings(name: str, value: str) -> set[bytes]:
    """Return the forms of a secret to search for. A short value or a plain word would match by chance."""
    is_word = _PLAIN_WORD.fullmatch(value) and (value == "sandbox-key" or not looks_like_credential(name, value))
    if SHORT_PASSWORD.fullmatch(value) and looks_like_credential(name, ""):
        return {f"{quote}{value}{quote}".encode(errors="replace") for quote in "\"'"}
    if len(value) < DISTINCTIVE_LENGTH or is_word:
        return set()
    plain = value.encode(errors="replace")
    escaped = json.dumps(value)[1:-1].encode()
    return {plain, escaped, value.encode("utf-16-le", "replace"), base64.b64encode(plain).rstrip(b"=")}


def _import_names(requirement: str) -> set[str]:
    """What a package's module is likely to be called."""
    name = name_of(requirement)
    return {name.replace("-", "_"), name.replace("-", ""), name.removeprefix("python-").partition("-")[0]}
