"""Finds what uv will read for a resource's requirements, so that a plan can tell whether its lock file is up to date.

uv decides what the requirements mean and whether they are valid. This only lists their lines without comments, order
or the split into files, and notes the places that they name: other files, indexes and local packages.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from runpod_iac._code import pyproject
from runpod_iac._code.spec import CodeError, CodeSpec
from runpod_iac._files import display_path
from runpod_iac._text import decode

ARCHIVES = (".whl", ".tar.gz", ".zip")

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-i": "--index-url",
    "-f": "--find-links",
    "-e": "--editable",
}
_OPTION = re.compile(r"(--[a-z-]+|-[a-z]?)[\s=]*(.*)", re.DOTALL)
_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]\s*\S+")
_NAME = re.compile(r"[A-Za-z0-9._-]*")
_NAMED_URL = re.compile(r"[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*(.*)")
_MAX_BYTES = 5_000_000


def name_of(requirement: str) -> str:
    """The package's name as an index spells it."""
    match = _NAME.match(requirement.strip())
    return re.sub(r"[-_.]+", "-", match[0] if match else "").lower()


def version_of(pin: str) -> str:
    """The version in a pin. It is empty for a pin to a URL."""
    match = re.match(r"[\w.-]+==(\S+)", pin)
    return match[1] if match else ""


def local_path(location: str, folder: Path) -> Path | None:
    """The path that a `file:` URL or a path names, or None for any other URL."""
    location = os.path.expandvars(location.replace("${PROJECT_ROOT}", folder.as_posix()))
    if location.startswith("file:"):
        from urllib.request import url2pathname

        location = url2pathname(re.sub(r"^file:(//(localhost)?)?/*(?=/)|^file:(//)?|#.*", "", location))
    return None if "://" in location else Path(os.path.abspath(folder / location))


class Index(NamedTuple):
    """An index that the requirements name. Its URL is as it was written, with any ${NAME} in it."""

    url: str
    name: str = ""
    is_default: bool = False
    is_explicit: bool = False


class Requirements:
    """What one resource asks for. Call `read` first."""

    def __init__(self, spec: CodeSpec) -> None:
        self._spec = spec
        self._seen: set[tuple[str, bool]] = set()
        self._settings: list[Any] = []
        given, folder = spec.requirements, spec.requirements_folder or spec.folder
        self.path = Path(os.path.abspath(folder / given)) if isinstance(given, str) else None
        self.folder = self.path.parent if self.path else Path(os.path.abspath(folder))
        """Where uv runs."""
        self.code = Path(os.path.abspath(spec.folder / spec.code))
        self.is_project = bool(self.path and self.path.suffix == ".toml")
        self.has_uv_settings = self.is_project
        """Whether uv is to read the settings that it finds from `folder`."""
        self.own = ["runpod"] if spec.needs_sdk else ["uvicorn"] if spec.needs_server else []
        """What rpctl needs. uv adds it to whatever the user says about the same package."""
        self.packages: set[str] = set(self.own)
        self.constraints: set[str] = set()
        self.sources: dict[str, str] = {}
        """The entries of [tool.uv.sources], as text."""
        self.options: list[str] = []
        """As pip reads them."""
        self.indexes: list[Index] = []
        self.folders: list[Path] = []
        """Folders of wheels that were named by a relative path."""
        self.local_packages: dict[str, Path] = {}
        """Archives and projects, by the path as it was written."""
        self.uv_lock: Path | None = None
        self.is_dynamic = False
        """Whether only a build of the project tells what it needs."""
        self.files: list[Path] = []

    def read(self) -> Requirements:
        if self.path is None:
            for line in self._spec.requirements:
                self._listed(line.strip())
        else:
            pyproject.refuse_other_formats(self.path)
            if self.is_project:
                self._main_project(self.path)
            else:
                self._file(self.path, is_constraint=False)
                self._settings_beside_file()
        self.options = list(dict.fromkeys(self.options))
        return self

    @property
    def is_empty(self) -> bool:
        return not (self.packages or self.is_dynamic)

    @property
    def local_paths(self) -> tuple[Path, ...]:
        """The archives, and the folders of them, that the worker installs from the bundle."""
        archives = [path for path in self.local_packages.values() if path.name.endswith(ARCHIVES)]
        return tuple(sorted({path for path in [*self.folders, *archives] if path.is_relative_to(self.code)}))

    def settings_digest(self) -> str:
        """Stands for all that uv reads besides the packages, constraints, sources and options."""
        return _digest(json.dumps(self._settings, sort_keys=True, default=str).encode()) if self._settings else ""

    def archives_digest(self) -> str:
        paths = [each for path in self.local_paths for each in (sorted(path.glob("*")) if path.is_dir() else [path])]
        found = [path for path in paths if path.name.endswith(ARCHIVES) and os.access(path, os.R_OK) and path.is_file()]
        return _digest("".join(path.name + _digest(path.read_bytes()) for path in found).encode()) if found else ""

    def _listed(self, line: str) -> None:
        if not line.replace("\t", " ").isprintable():
            raise _error("a requirement has a line break or a control character in it", "Write one on each line.")
        if line.endswith((".txt", ".toml")) and not line.startswith("-") and "@" not in line:
            remedy = 'To name a file, leave out the brackets: requirements = "requirements.txt".'
            raise _error(f"`{line.rpartition('/')[2]}` is a file, not the name of a package", remedy)
        self._line(_COMMENT.sub("", line), self.folder, is_constraint=False)

    def _file(self, path: Path, *, is_constraint: bool) -> None:
        text = self._text(path)
        if (key := (os.path.realpath(path), is_constraint)) in self._seen:
            return
        self._seen.add(key)
        for number, line in _logical_lines(text):
            try:
                self._line(line, path.parent, is_constraint=is_constraint)
            except CodeError as error:
                if not error.file:
                    error.file, error.line = display_path(path), number
                raise

    def _text(self, path: Path) -> str:
        self.files.append(path)
        if not os.path.isfile(path):
            remedy = 'Give a path relative to the file that names it. Packages go in a list: ["numpy"].'
            raise _error(f"the file of requirements {display_path(path)} does not exist", remedy)
        try:
            if path.stat().st_size > _MAX_BYTES and path.name != "uv.lock":
                raise _error(f"{display_path(path)} is too large for a file of requirements", "Check the path.")
            return decode(path.read_bytes())
        except OSError as error:
            raise _error(f"couldn't read {display_path(path)}: {error.strerror}", "Check its permissions.") from None
        except UnicodeDecodeError:
            raise _error(f"{display_path(path)} is not UTF-8 or UTF-16 text", "Save it as UTF-8.") from None

    def _line(self, line: str, folder: Path, *, is_constraint: bool) -> None:
        if "\0" in line:
            raise _error("a requirement has a control character in it", "Save the file as UTF-8.")
        if line.startswith("-"):
            for option in re.split(r"\s+(?=--[a-z])", line):
                self._option(option, folder, is_constraint=is_constraint)
        elif line := _HASH.sub("", line).strip():
            (self.constraints if is_constraint else self.packages).add(self._package(line))

    def _package(self, line: str) -> str:
        """Return the line in one spelling, and note the local package that it may name."""
        named, first = _NAMED_URL.fullmatch(line), re.split(r"[\s;\[]", line)[0]
        if named or first.startswith(".") or "/" in first or first.endswith(ARCHIVES):
            self._local_package(re.split(r"\s*;\s|\s+;|\[", named[1] if named else line)[0].strip(), self.folder)
            if not named:
                return line
        rest = _NAME.sub("", line, count=1)
        if named:
            return f"{name_of(line)} {rest.strip()}"
        versions, semicolon, marker = rest.partition(";")
        return name_of(line) + "".join(versions.split()) + (f"; {marker.strip()}" if semicolon else "")

    def _option(self, line: str, folder: Path, *, is_constraint: bool) -> None:
        match = _OPTION.fullmatch(line)
        name, value = (_SHORT_OPTIONS.get(match[1], match[1]), match[2].strip("\"'")) if match else (line, "")
        if name in ("--requirement", "--constraint") and "://" in value:
            raise _error("requirements cannot be read from a URL, as it can change", "Save a copy beside your code.")
        if name in ("--requirement", "--constraint") and value:
            self._file(folder / os.path.expandvars(value), is_constraint=is_constraint or name == "--constraint")
        elif name == "--editable":
            self.packages.add(self._package(value))
        elif name == "--find-links" and value and ":" not in value and not value.startswith(("/", "$")):
            self._wheel_folder(Path(os.path.abspath(folder / value)))
        elif name in ("--index-url", "--extra-index-url") and value:
            self._index(Index(value.replace(" ", "%20"), is_default=name == "--index-url"))
        elif name in ("--find-links", "--trusted-host", "--no-index", "--pre", "--no-binary"):
            self.options.append(f"{name} {value.replace(' ', '%20')}".strip())
        elif name not in ("--prefer-binary", "--require-hashes", "--use-feature"):
            self._settings.append(line)

    def _index(self, index: Index) -> None:
        self.indexes.append(index)
        if not index.is_explicit:
            self.options.append(f"{'--index-url' if index.is_default else '--extra-index-url'} {index.url}")

    def _wheel_folder(self, folder: Path) -> None:
        """Add a folder of wheels. The worker gets its path only if the folder is in the bundle."""
        self.folders.append(folder)
        if folder.is_relative_to(self.code):
            self.options.append(f"--find-links {Path('code', folder.relative_to(self.code)).as_posix()}")

    def _local_package(self, written: str, folder: Path) -> None:
        if path := local_path(written, folder):
            self.local_packages[written] = path
            if path == self.folder and not self.has_uv_settings and os.path.isfile(path / "pyproject.toml"):
                self._named_project(path / "pyproject.toml")
            elif os.path.isdir(path):
                self._other_project(path)

    def _main_project(self, path: Path) -> None:
        document = self._toml(path)
        self._seen.add((os.path.realpath(path.parent), False))
        with pyproject.faults_in(path):
            pyproject.refuse_what_uv_ignores(path, document, self._spec.python)
            project = document["project"]
            dependencies = pyproject.strings(project, "dependencies")
            self.packages.update(self._package(line.strip()) for line in dependencies)
            self.is_dynamic = "dependencies" in project.get("dynamic", ())
            if self.is_dynamic:
                self._build_files(path.parent, document)
            tables = self._project_settings(path, document)
            if name_of(project.get("name", "")) in set(map(name_of, dependencies)) or any(
                "pip" in each for each in tables
            ):
                self._settings += [project.get("optional-dependencies"), document.get("dependency-groups")]
        self._read_uv_lock()

    def _named_project(self, path: Path) -> None:
        """A line such as `.[gpu]` or `-e .` asks for the project as it is meant, with its indexes and its lock."""
        self.has_uv_settings, document = True, self._toml(path)
        self._seen.add((os.path.realpath(path.parent), False))
        with pyproject.faults_in(path):
            pyproject.check_python(path, document, self._spec.python)
            self._build_files(path.parent, document)
            self._project_settings(path, document)
        self._read_uv_lock()

    def _project_settings(self, path: Path, document: dict[str, Any]) -> list[dict[str, Any]]:
        tables = list(pyproject.uv_tables(path, document, self._toml))
        for file, table in tables:
            self._uv_table(table, file.parent, is_main=True)
            if file == path or "workspace" in table:
                self.files.append(lock := file.with_name("uv.lock"))
                self.uv_lock = lock if os.path.isfile(lock) else self.uv_lock
        return [table for _, table in tables]

    def _read_uv_lock(self) -> None:
        if self.uv_lock:
            self._settings.append(self._text(self.uv_lock).splitlines())

    def _settings_beside_file(self) -> None:
        """uv applies these to a requirements.txt too. Without its index, a private package would be a stranger's."""
        if self.has_uv_settings:
            return
        path = self.folder / "pyproject.toml"
        with pyproject.faults_in(path):
            for file, table in pyproject.uv_tables(path, self._toml(path) if os.path.isfile(path) else {}, self._toml):
                if settings := pyproject.for_any_requirements(table):
                    self.has_uv_settings = True
                    self._uv_table(settings, file.parent, is_main=True)

    def _other_project(self, folder: Path) -> None:
        if (key := (os.path.realpath(folder), False)) in self._seen:
            return
        self._seen.add(key)
        document = self._toml(path) if os.path.isfile(path := folder / "pyproject.toml") else {}
        with pyproject.faults_in(path):
            self._build_files(folder, document)
            self._uv_table(document.get("tool", {}).get("uv", {}), folder, is_main=False)

    def _build_files(self, folder: Path, document: dict[str, Any]) -> None:
        tools = [document.get("tool", {}).get(name) for name in ("uv", "poetry", "setuptools", "hatch")]
        self._settings += [document.get("project"), document.get("build-system"), tools]
        self._settings += [self._text(path).splitlines() for path in pyproject.build_files(folder, document)]

    def _uv_table(self, table: dict[str, Any], folder: Path, *, is_main: bool) -> None:
        for name, sources in table.get("sources", {}).items():
            self.sources.setdefault(name_of(name), json.dumps(sources, sort_keys=True, default=str))
            for source in sources if isinstance(sources, list) else [sources]:
                if "path" in source:
                    self._local_package(source["path"], folder)
        for pattern in pyproject.strings(table.get("workspace", {}), "members"):
            for member in pyproject.members(folder, pattern):
                self._local_package(os.path.relpath(member, self.folder), self.folder)
        for each in table.get("index", ()):
            url, path = each["url"].replace(" ", "%20"), local_path(each["url"], folder)
            index = Index(url, each.get("name", ""), bool(each.get("default")), bool(each.get("explicit")))
            if path and each.get("format") == "flat":
                if index.is_explicit and not path.is_relative_to(self.code):
                    # The worker would look for its packages on the usual index, where a stranger may have the names.
                    message = f"the index {display_path(path)} is outside the code's folder and would not be deployed"
                    raise _error(message, "Move it into that folder, or set `code` to a folder that holds both.")
                self._wheel_folder(path)
            else:
                # uv uses the index of a project that is only a dependency for that project's sources alone.
                self._index(index if is_main else index._replace(is_default=False, is_explicit=True))
            if index.is_explicit or each.keys() - {"name", "url", "default"}:
                self._settings.append(each)
        if is_main:
            self.constraints.update(map(self._package, pyproject.strings(table, "constraint-dependencies")))
            for line in pyproject.strings(table, "override-dependencies"):
                self._package(line)
            for option in pyproject.pip_options(table):
                self._option(option, folder, is_constraint=False)
            if rest := pyproject.other_settings(table):
                self._settings.append(rest)

    def _toml(self, path: Path) -> dict[str, Any]:
        try:
            return tomli.loads(self._text(path))
        except tomli.TOMLDecodeError as error:
            raise CodeError(
                "requirements", f"invalid TOML: {error.msg}", "", display_path(path), error.lineno
            ) from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    start, joined = 0, ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        start, joined = start or number, joined + _COMMENT.sub("", line)
        if joined.endswith("\\"):
            joined = joined[:-1]
        else:
            yield start, joined.strip()
            start, joined = 0, ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _error(message: str, remedy: str) -> CodeError:
    return CodeError("requirements", message, remedy)
