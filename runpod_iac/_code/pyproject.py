"""Where uv finds a project's settings, and what it would silently ignore in one."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runpod_iac._code.spec import CodeError
from runpod_iac._files import display_path

_POETRY = "poetry export --output requirements.txt"
_PDM = "pdm export --prod --output requirements.txt"
_PIPENV = "pipenv requirements > requirements.txt"
_CONDA = "pip list --format=freeze > requirements.txt"
_EXPORTS = {
    "poetry.lock": _POETRY,
    "pdm.lock": _PDM,
    "Pipfile": _PIPENV,
    "Pipfile.lock": _PIPENV,
    "environment.yml": _CONDA,
    "environment.yaml": _CONDA,
    "setup.py": "uv pip compile setup.py --output-file requirements.txt",
    "setup.cfg": "uv pip compile setup.cfg --output-file requirements.txt",
    "pylock.toml": "uv export --no-dev --output-file requirements.txt",
}
_RECORDED_ELSEWHERE = ("sources", "index", "constraint-dependencies")
_OF_THE_PROJECT = ("sources", "workspace", "conflicts", "environments", "required-environments")
_WITHOUT_EFFECT = ("dev-dependencies", "default-groups", "package", "managed", "build-backend", "cache-dir")
_MAX_PATCH_VERSION = 40


@contextmanager
def faults_in(path: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, KeyError, ValueError, RecursionError):
        remedy = "`dependencies` under [project] is a list of strings, and each index of uv has a `url`."
        raise CodeError("requirements", "a value has the wrong type", remedy, display_path(path)) from None


def strings(table: dict[str, Any], key: str) -> list[str]:
    if not isinstance(values := table.get(key, []), list):
        raise TypeError(key)
    return [value.strip() for value in values]


def refuse_other_formats(path: Path) -> None:
    if path.name == "uv.lock":
        raise _error(path, "a uv.lock is read through its project", "Name the pyproject.toml beside it.")
    if path.name in _EXPORTS:
        raise _error(path, "rpctl does not read this kind of file", _export(_EXPORTS[path.name]))
    if path.suffix == ".py":
        command = f"uv export --script {shlex.quote(display_path(path))} --output-file requirements.txt"
        raise _error(path, "rpctl does not read requirements from a script", _export(command))


def refuse_what_uv_ignores(path: Path, document: dict[str, Any], python: str) -> None:
    project, tool = document.get("project"), document.get("tool", {})
    poetry, uv = tool.get("poetry", {}), tool.get("uv", {})
    in_poetry = {name: value for name, value in poetry.get("dependencies", {}).items() if name != "python"}
    if (in_poetry and not (project or {}).get("dependencies")) or (poetry and project is None):
        raise _error(path, "its dependencies are in Poetry's table, which uv does not read", _export(_POETRY))
    # Without its source, a private package would be replaced by a stranger's package of the same name.
    has_origin = any(isinstance(each, dict) and each.keys() & {"git", "path", "url"} for each in in_poetry.values())
    if (poetry.get("source") and not uv.get("index")) or (has_origin and not uv.get("sources")):
        raise _error(path, "it names sources of packages for Poetry, which uv does not read", _export(_POETRY))
    if tool.get("pdm", {}).get("source") and not uv.get("index"):
        raise _error(path, "it names sources of packages for PDM, which uv does not read", _export(_PDM))
    if project is None:
        raise _error(path, "it lists no `dependencies` under [project]", "List them there, or name a requirements.txt.")
    check_python(path, document, python)


def check_python(path: Path, document: dict[str, Any], python: str) -> None:
    if not (allowed := document.get("project", {}).get("requires-python")):
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        specifiers = SpecifierSet(allowed.strip())
    except InvalidSpecifier:
        raise _error(path, "`requires-python` is not a range of versions", 'Write it as in ">=3.11".') from None

    def fits(version: str) -> bool:
        return any(f"{version}.{patch}" in specifiers for patch in range(_MAX_PATCH_VERSION))

    if not fits(python):
        others = [version for version in ("3.12", "3.11", "3.13", "3.14", "3.10") if fits(version)]
        remedy = f'Set python = "{others[0]}" in the stack' if others else "Set `python` and `image` to fit"
        message = f"`requires-python` is {allowed}, but the code would run on Python {python}"
        raise _error(path, message, f"{remedy}, or change `requires-python`.")


def uv_tables(
    path: Path, document: dict[str, Any], load: Callable[[Path], dict[str, Any]]
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the project's own settings, the nearest ones if it has none, and those of its workspace."""
    own = document.get("tool", {}).get("uv", {})
    yield path, own
    has_settings = False
    for folder in path.parents:
        file, table = folder / "pyproject.toml", own
        if folder != path.parent:
            table = load(file).get("tool", {}).get("uv", {}) if os.path.isfile(file) else {}
        workspace = table.get("workspace", {})
        is_root = any(path.parent in members(folder, pattern) for pattern in strings(workspace, "members"))
        if (is_root or not has_settings) and os.path.isfile(folder / "uv.toml"):
            has_settings = True
            yield folder / "uv.toml", load(folder / "uv.toml")
        if table is not own and is_root:
            yield file, table
        elif table is not own and table and not has_settings:
            yield file, {key: value for key, value in table.items() if key not in ("workspace", "sources")}
        has_settings |= bool(table)
        if is_root:
            return


def members(root: Path, pattern: str) -> list[Path]:
    found = (Path(os.path.abspath(root / name)) for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)))
    return [folder for folder in found if os.path.isfile(folder / "pyproject.toml")]


def pip_options(table: dict[str, Any]) -> Iterator[str]:
    """Yield the settings that the worker needs too, as the options of a requirements.txt."""
    for settings in (table, table.get("pip", {})):
        if "index-url" in settings:
            yield f"--index-url {settings['index-url']}"
        for key in ("extra-index-url", "find-links"):
            yield from (f"--{key} {value}" for value in strings(settings, key))
        if settings.get("no-index"):
            yield "--no-index"


def for_any_requirements(table: dict[str, Any]) -> dict[str, Any]:
    """The settings that also bear on requirements which are not the project's."""
    settings = table | {"index": [each for each in table.get("index", ()) if not each.get("explicit")]}
    return {key: value for key, value in settings.items() if value and key not in _OF_THE_PROJECT + _WITHOUT_EFFECT}


def other_settings(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in _RECORDED_ELSEWHERE + _WITHOUT_EFFECT}


def build_files(folder: Path, document: dict[str, Any]) -> list[Path]:
    """The files from which a build may take the project's dependencies."""
    if "project" in document and "dependencies" not in document["project"].get("dynamic", ()):
        return []
    named = document.get("tool", {}).get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    paths = [folder / name for name in ("setup.py", "setup.cfg", *([named] if isinstance(named, str) else named))]
    paths += [*folder.glob("requirements*.txt"), *folder.glob("requirements*.in"), *folder.glob("requirements/*")]
    return sorted({path for path in paths if os.path.isfile(path)})


def _export(command: str) -> str:
    return f'Run `{command}`, and set requirements = "requirements.txt".'


def _error(path: Path, message: str, remedy: str) -> CodeError:
    return CodeError("requirements", message, remedy, display_path(path))
