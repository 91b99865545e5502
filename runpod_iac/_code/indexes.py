"""Where uv looks for packages: first what the requirements say, then the user's settings for uv, then those for pip.

uv reads its own settings but not pip's, and many company mirrors are set up for pip alone. All of this goes to uv
through its environment, so that no password is on a command line and nothing is recorded.
"""

from __future__ import annotations

import configparser
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from runpod_iac._code.requirements import Index, Requirements, local_path
from runpod_iac._text import decode

_PIP_SETTINGS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert")
_TRUE = ("1", "true", "yes", "on")
# These would make the pins depend on the machine in other ways than through its index.
_IGNORED_VARIABLES = (
    *("UV_PYTHON", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_TORCH_BACKEND", "UV_WORKING_DIR", "UV_PROJECT"),
    *("UV_NO_SOURCES", "UV_NO_BUILD", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),
)
_PYTORCH_INDEX = "https://download.pytorch.org/"


def uv_settings(requirements: Requirements, environ: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment for uv."""
    env = {name: value for name, value in environ.items() if name not in _IGNORED_VARIABLES and value}
    pip = _pip_settings(environ)
    asked: dict[str, list[str]] = defaultdict(list)
    for line in requirements.options:
        name, _, value = line.removeprefix("--").partition(" ")
        if not value.startswith("code"):
            asked[name].append(os.path.expandvars(value))

    if defaults := [index for index in requirements.indexes if index.is_default and not index.is_explicit]:
        env.pop("UV_INDEX_URL", None)
        env["UV_DEFAULT_INDEX"] = _for_uv(defaults[-1], requirements.folder)
    elif pip.get("index-url") and not ("UV_DEFAULT_INDEX" in env or "UV_INDEX_URL" in env):
        env["UV_DEFAULT_INDEX"] = pip["index-url"]

    def add(variable: str, option: str, separator: str, *more: str) -> None:
        own = env.get(variable, "").split(separator)
        values = [*asked[option], *more, *own, *pip.get(option, "").split()]
        if option != "trusted-host":
            values = [location for value in values if value and (location := _absolute_location(value))]
        env.pop(variable, None)
        if any(values):
            env[variable] = separator.join(filter(None, values))

    # uv would ask the machine's indexes before those of the requirements, and does not expand ${NAME} in a project.
    asked.pop("extra-index-url", None)
    extra = [
        each for each in requirements.indexes if not each.is_default and (not each.is_explicit or "${" in each.url)
    ]
    if extra:
        first = [_for_uv(index, requirements.folder) for index in extra]
        env["UV_INDEX"] = " ".join([*first, *env.get("UV_INDEX", "").split()])
    add("UV_EXTRA_INDEX_URL", "extra-index-url", " ")
    add("UV_FIND_LINKS", "find-links", ",", *map(str, requirements.folders))
    add("UV_INSECURE_HOST", "trusted-host", " ")
    if os.path.isfile(pip.get("cert", "")):
        env.setdefault("SSL_CERT_FILE", os.path.abspath(pip["cert"]))
    # uv takes a package from the first index that has it, so a stranger's higher version cannot replace a private one.
    # Mirrors that are set up for pip, and PyTorch's index with its old copies of common packages, need pip's rule.
    if all(index.url.startswith(_PYTORCH_INDEX) and not requirements.has_uv_settings for index in extra):
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    has_no_index = any(value.lower() in _TRUE for value in (pip.get("no-index", ""), env.get("UV_NO_INDEX", "")))
    arguments = ["--no-index"] if has_no_index or "no-index" in asked else []
    return arguments + (["--prerelease", "allow"] if "pre" in asked else []), env


def location_of(index: Index, folder: Path) -> str:
    """The index's URL with its variables filled in."""
    path = local_path(index.url, folder)
    return path.as_uri() if path else os.path.expandvars(index.url)


def _for_uv(index: Index, folder: Path) -> str:
    return f"{index.name}=" * bool(index.name) + location_of(index, folder)


def _absolute_location(value: str) -> str | None:
    """uv runs in another folder, so a path is made absolute. Like pip, this skips one that does not exist."""
    if value.startswith("file:"):
        return value if os.path.exists(url2pathname(urlsplit(value).path)) else None
    if "://" in value:
        return value
    paths = (Path(os.path.abspath(os.path.expanduser(each))) for each in (value, url2pathname(value)))
    return next((path.as_uri() for path in paths if os.path.exists(path)), None)


def _pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files(environ):
        with suppress(configparser.Error, OSError, UnicodeDecodeError):
            parser.read_string(decode(Path(path).read_bytes()))
    found = {
        name.replace("_", "-"): value.strip()
        for section in ("global", "install")
        if parser.has_section(section)
        for name, value in parser.items(section)
    }
    given = {name: environ.get("PIP_" + name.upper().replace("-", "_")) for name in _PIP_SETTINGS}
    return found | {name: value for name, value in given.items() if value}


def _pip_files(environ: Mapping[str, str]) -> Iterator[str]:
    """Yield pip's configuration files in pip's order. A later file overrides an earlier one."""
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return
    home = os.path.expanduser("~")
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    shared = [*environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), "/Library/Application Support"]
    yield from (os.path.join(folder, "pip", name) for folder in [*shared, environ.get("PROGRAMDATA")] if folder)
    yield "/etc/pip.conf"
    if not os.path.exists(chosen):
        yield os.path.join(home, ".pip", name)
        own = [f"{home}/Library/Application Support", environ.get("XDG_CONFIG_HOME") or f"{home}/.config"]
        yield from (os.path.join(folder, "pip", name) for folder in [*own, environ.get("APPDATA")] if folder)
    yield os.path.join(sys.prefix, name)
    yield chosen
