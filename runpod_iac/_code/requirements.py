"""Reads requirements from a list, a requirements.txt or a pyproject.toml.

Comments, order and the split into files are dropped, so that only a change of meaning renews the pins.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli

from runpod_iac._code.spec import CodeError, CodeSpec, display
from runpod_iac._text import decode

_SHORT_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-i": "--index-url", "-f": "--find-links"}
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)", re.DOTALL)
_OPTIONS_WITH_A_VALUE = ("--index-url", "--extra-index-url", "--trusted-host")
_IGNORED_OPTIONS = ("--only-binary", "--no-binary", "--prefer-binary", "--require-hashes", "--use-feature")
_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]\s*\S+")
# Nearly all requirements look like this. Matching them here saves a plan from importing the full parser.
_PLAIN = re.compile(r"([A-Za-z0-9]+(?:[-_.][A-Za-z0-9]+)*)((?:[<>=!]=\d+(?:\.\d+)*)?)")
_NAME = re.compile(r"[A-Za-z0-9._-]*")
_MAX_BYTES = 5_000_000


def name_of(requirement: str) -> str:
    """The package's name as an index spells it."""
    match = _NAME.match(requirement.strip())
    return re.sub(r"[-_.]+", "-", match[0] if match else "").lower()


def version_of(pin: str) -> str:
    """The version in a pin. It is empty for a pin to a URL."""
    match = re.match(r"[\w.-]+==(\S+)", pin)
    return match[1] if match else ""


class Requirements:
    """The packages and index options that one resource asks for. Call `read` first."""

    def __init__(self, spec: CodeSpec) -> None:
        self._spec = spec
        self._folder = spec.requirements_folder or spec.folder
        self._seen: set[tuple[str, bool]] = set()
        self.packages: set[str] = set()
        self.constraints: set[str] = set()
        self.options: list[str] = []
        """Lines for the worker's pip."""
        self.folders: list[Path] = []
        """Folders of wheels that were named by a relative path."""
        self.files: list[Path] = []

    def read(self) -> Requirements:
        given = self._spec.requirements
        if not isinstance(given, str):
            for line in given:
                self._line(line.strip(), self._folder, is_constraint=False)
        elif given.endswith(".toml"):
            self._pyproject(self._folder / given)
        else:
            self._file(self._folder / given, is_constraint=False)
        # uv adds these to whatever the user says about the same package.
        self.packages |= {"runpod"} if self._spec.needs_sdk else {"uvicorn"} if self._spec.needs_server else set()
        self.options = list(dict.fromkeys(self.options))
        return self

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
                    error.file, error.line = display(path), number
                raise

    def _text(self, path: Path) -> str:
        self.files.append(path)
        if not os.path.isfile(path):
            remedy = 'Give a path relative to the file that names it. Packages go in a list: ["numpy"].'
            raise _error(f"the file of requirements {display(path)} does not exist", remedy)
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
            if len(data) > _MAX_BYTES:
                raise _error(f"{display(path)} is too large for a file of requirements", "Check the path.")
            return decode(data)
        except OSError as error:
            raise _error(f"couldn't read {display(path)}: {error.strerror}", "Check its permissions.") from None
        except UnicodeDecodeError:
            raise _error(f"{display(path)} is not UTF-8 or UTF-16 text", "Save it as UTF-8.") from None

    def _line(self, line: str, folder: Path, *, is_constraint: bool) -> None:
        if not line.isprintable() and not line.replace("\t", " ").isprintable():
            raise _error("a requirement has a line break or a control character in it", "Write one on each line.")
        if line.startswith("-"):
            for option in re.split(r"\s+(?=--[a-z])", line):
                self._option(option, folder, is_constraint=is_constraint)
        elif line:
            (self.constraints if is_constraint else self.packages).add(_normalized(_HASH.sub("", line).strip()))

    def _option(self, line: str, folder: Path, *, is_constraint: bool) -> None:
        match = _OPTION.fullmatch(line)
        name, value = (_SHORT_OPTIONS.get(match[1], match[1]), match[2].strip("\"'")) if match else (line, "")
        if name in ("--no-index", "--pre") and not value:
            self.options.append(name)
        elif name in ("--requirement", "--constraint") and "://" in value:
            raise _error("requirements cannot be read from a URL, as it can change", "Save a copy beside your code.")
        elif name in ("--requirement", "--constraint") and value:
            self._file(folder / value, is_constraint=is_constraint or name == "--constraint")
        elif name == "--find-links" and value and ":" not in value and not value.startswith(("/", "$")):
            self._wheel_folder(Path(os.path.abspath(folder / value)))
        elif name in (*_OPTIONS_WITH_A_VALUE, "--find-links") and value:
            self.options.append(f"{name} {value.replace(' ', '%20')}")
        elif name in ("-e", "--editable"):
            raise _not_a_wheel()
        elif name not in _IGNORED_OPTIONS:
            remedy = "rpctl reads -r, -c, --index-url, --extra-index-url, --find-links, --no-index and --pre."
            raise _error(f"the option `{name.split()[0]}` is unknown or incomplete", remedy)

    def _wheel_folder(self, folder: Path) -> None:
        """Add a folder of wheels. The worker gets its path only if the folder is in the bundle."""
        self.folders.append(folder)
        code = os.path.abspath(self._spec.folder / self._spec.code)
        if folder.is_relative_to(code):
            self.options.append(f"--find-links {Path('code', folder.relative_to(code)).as_posix()}")

    def _pyproject(self, path: Path) -> None:
        try:
            document = tomli.loads(self._text(path))
            self._project(document)
        except tomli.TOMLDecodeError as error:
            raise CodeError("requirements", f"invalid TOML: {error.msg}", "", display(path), error.lineno) from None
        except (AttributeError, TypeError, KeyError, RecursionError):
            remedy = "`dependencies` under [project] is a list of strings, and each index of uv has a `url`."
            raise CodeError("requirements", "a value has the wrong type", remedy, display(path)) from None
        except CodeError as error:
            error.file = error.file or (display(path) if os.path.isfile(path) else "")
            raise

    def _project(self, document: dict[str, Any]) -> None:
        project, uv = document.get("project"), document.get("tool", {}).get("uv", {})
        if project is None or "dependencies" in project.get("dynamic", ()):
            raise _error("it lists no `dependencies` under [project]", "List them there, or name a requirements.txt.")
        for key, table, found in (
            ("dependencies", project, self.packages),
            ("constraint-dependencies", uv, self.constraints),
        ):
            if not isinstance(lines := table.get(key, []), list):
                raise TypeError(key)
            found.update(_normalized(line.strip()) for line in lines)
        for index in uv.get("index", ()):
            line = f"{'--index-url' if index.get('default') else '--extra-index-url'} {index['url']}"
            self._line(line, self._folder, is_constraint=False)
        names = set(map(name_of, self.packages))
        for name, sources in uv.get("sources", {}).items():
            # Ignoring such a source would install a stranger's package of the same name.
            if name_of(name) in names and any("index" not in each for each in _as_list(sources)):
                raise _not_a_wheel(f"`{name}`")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    start, joined = 0, ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        start, joined = start or number, joined + _COMMENT.sub("", line)
        if joined.endswith("\\"):
            joined = joined[:-1]
        else:
            yield start, joined.strip()
            start, joined = 0, ""


def _normalized(line: str) -> str:
    if line.endswith((".whl", ".txt", ".toml")) and "@" not in line:
        remedy = 'For a file write requirements = "requirements.txt". For wheels use --find-links and the name.'
        raise _error(f"`{line.rpartition('/')[2]}` is a file, not the name of a package", remedy)
    if plain := _PLAIN.fullmatch(line):
        return name_of(plain[1]) + plain[2]
    from packaging.requirements import InvalidRequirement, Requirement

    if line.startswith((".", "/")) or re.match(r"[\w+]+://", line):
        raise _not_a_wheel()
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        # A URL may hold a token.
        shown = re.sub(r"://\S*", "://...", line)[:80]
        raise _error(f"`{shown}` is not a requirement", "Write it as pip does: numpy, or numpy>=2,<3.") from None
    name = name_of(requirement.name)
    if requirement.url and not re.match(r"https?://[^?#]+\.whl($|[?#])", requirement.url):
        raise _not_a_wheel(f"`{name}`")
    # The rest stays as it was typed, because another version of the parser might print it differently.
    rest = line[len(requirement.name) :]
    if requirement.url:
        return f"{name} {rest.strip()}"
    versions, semicolon, marker = rest.partition(";")
    return name + "".join(versions.split()) + (f"; {marker.strip()}" if semicolon else "")


def _not_a_wheel(what: str = "a requirement") -> CodeError:
    return _error(
        f"{what} comes from a path, a repository or a source archive, and only wheels are installed",
        "Use a released version or `name @ https://.../name.whl`, or copy the package into the code's folder.",
    )


def _error(message: str, remedy: str) -> CodeError:
    return CodeError("requirements", message, remedy)
