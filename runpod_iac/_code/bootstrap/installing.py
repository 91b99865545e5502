"""Installing requirements into a folder: with uv, which is several times faster, or else with pip."""

from __future__ import annotations

import configparser
import glob
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import zipfile
from typing import NamedTuple
from urllib.parse import quote

from . import apt
from .reporting import StartError, failure_of, say
from .unpacking import BUNDLED_WHEELS, IN_BUNDLE, TIED_TO, write

_UV = "uv>=0.5,<1"
# With fewer packages than this, pip is done before uv has been fetched.
_WORTH_FETCHING_UV = 8
_CLEAN_AFTER = 5
_PIP_FILES = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


class Order(NamedTuple):
    """What to install."""

    options: list[str]
    lines: list[str]
    in_image: list[str]
    """The names of packages that must not be installed again."""
    lacks_image_packages: bool
    """The pins leave out what these need, so it has to be resolved here."""
    is_for_other_python: bool

    @property
    def must_resolve(self) -> bool:
        return self.lacks_image_packages or self.is_for_other_python


def install(order: Order, target: str, work: str) -> None:
    scratch, here = tempfile.mkdtemp(dir=work), f"file://{quote(work)}/"
    order = order._replace(
        options=[line.replace(BUNDLED_WHEELS, f"--find-links {here}code/") for line in order.options],
        lines=[line.replace(IN_BUNDLE, here) for line in order.lines],
    )
    try:
        uv = shutil.which("uv")
        if not uv and (order.must_resolve or len(order.lines) >= _WORTH_FETCHING_UV):
            uv = _fetch_uv(scratch)
        if any("@ git+" in line for line in order.lines) and not shutil.which("git"):
            apt.provide(["git", "ca-certificates"])
        if problem := _install_all(uv, order, target, scratch):
            raise StartError("The requirements could not be installed.", problem)
    finally:
        # Removing thousands of files can wait until the code has started.
        cleaning = threading.Timer(_CLEAN_AFTER, shutil.rmtree, (scratch, True))
        cleaning.daemon = True
        cleaning.start()


def _install_all(uv: str | None, order: Order, target: str, scratch: str) -> str:
    """Return nothing if all is installed, and otherwise the end of the installer's output."""
    by_index: dict[str, list[str]] = {"": []}
    for line in order.lines:
        pin, _, index = line.partition(TIED_TO)
        by_index.setdefault(index, []).append(pin)
    plain = by_index.pop("")
    tied = [pin.partition("==")[0] for pins in by_index.values() for pin in pins]
    shutil.rmtree(target, ignore_errors=True)
    if plain:
        listed = ["-r", _write_lines(scratch, "requirements.txt", order.options + plain)]
        # uv does not see the image's packages. A marker that is never true keeps it from installing them.
        never = [f"{name}; sys_platform == 'never'" for name in order.in_image + tied]
        for_uv = ["--override", _write_lines(scratch, "overrides.txt", never)] if order.must_resolve else ["--no-deps"]
        if _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on"):
            for_uv.append("--no-index")
        for_pip = [] if order.lacks_image_packages and not tied else ["--no-deps"]
        if problem := _with_either(uv, listed + for_uv, listed + for_pip, dict(os.environ), target, scratch):
            return problem
    for index, pins in by_index.items():
        apart = tempfile.mkdtemp(dir=scratch)
        if problem := _from_one_index(uv, index, pins, apart):
            return problem
        shutil.copytree(apart + "/target", target, copy_function=shutil.move, dirs_exist_ok=True)
    return ""


def _from_one_index(uv: str | None, index: str, pins: list[str], folder: str) -> str:
    """No other index is asked for these pins, as a stranger's package may have the same name there."""
    name, url = index.split("=", 1) if re.match(r"[\w.-]+=", index) else ("", index)
    url = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), url)
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    login = [quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    if any(login) and "@" not in url:
        url = url.replace("://", f"://{':'.join(login)}@", 1)
    project = [
        f'[project]\nname = "rpctl-pins"\nversion = "0"\ndependencies = {json.dumps(pins)}',
        f'[[tool.uv.index]]\nname = "rpctl-tied"\nurl = {json.dumps(url)}\nexplicit = true\n[tool.uv.sources]',
        *(f'"{pin.partition("==")[0]}".index = "rpctl-tied"' for pin in pins),
    ]
    for_uv = ["--no-deps", "-r", _write_lines(folder, "pyproject.toml", project)]
    # An empty variable would not override the image's pip.conf, so that file is put aside.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env.update({"PIP_" + key.upper().replace("-", "_"): value for key, value in _pip_settings().items()})
    env.update(
        PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=url, PIP_EXTRA_INDEX_URL="", PIP_FIND_LINKS="", PIP_NO_INDEX=""
    )
    return _with_either(uv, for_uv, ["--no-deps", *pins], env, folder + "/target", folder)


def _with_either(
    uv: str | None, for_uv: list[str], for_pip: list[str], pip_env: dict[str, str], target: str, scratch: str
) -> str:
    if uv:
        problem = _uv(uv, scratch, *for_uv, "--target", target)
        if not (problem and importlib.util.find_spec("pip")):
            return problem
        # pip may be set up in a way that uv does not follow, so it has the last word.
        say("uv could not install them, so pip is tried.")
        shutil.rmtree(target, ignore_errors=True)
    return _pip(scratch, pip_env, "install", "--no-compile", "--no-user", *for_pip, "--target", target)


def _uv(uv: str, scratch: str, *more: str) -> str:
    words = [uv, "pip", "install", "--quiet", "--python", sys.executable, *more]
    words += ["--cache-dir", scratch + "/cache", "--link-mode", "hardlink", "--index-strategy", "unsafe-first-match"]
    pip = _pip_settings()
    same_as_pip = {
        "UV_INDEX_URL": pip.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(pip.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(pip.get("find-links", "").split()),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
    }
    env = {**{name: value for name, value in same_as_pip.items() if value}, **os.environ, "UV_COMPILE_BYTECODE": "0"}
    return failure_of(words, scratch, env)


def _pip_settings() -> dict[str, str]:
    """How the image has set up pip. Asking pip itself would take half a second."""
    parser = configparser.RawConfigParser(strict=False)
    named = os.environ.get("PIP_CONFIG_FILE", "")
    try:
        if named != os.devnull:
            parser.read([*map(os.path.expanduser, _PIP_FILES), sys.prefix + "/pip.conf", named])
    except (configparser.Error, ValueError):
        return {}
    found = [item for section in ("global", "install") if section in parser for item in parser[section].items()]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in found}


def _fetch_uv(scratch: str) -> str | None:
    _pip(scratch, dict(os.environ), "download", "--no-deps", "--only-binary", ":all:", "--retries", "1", _UV)
    for path in glob.glob(glob.escape(scratch) + "/uv-*.whl"):
        with zipfile.ZipFile(path) as wheel:
            for name in wheel.namelist():
                if name.endswith("/scripts/uv"):
                    write(scratch + "/uv", wheel.read(name), True)
                    return scratch + "/uv"
    return None


def _pip(scratch: str, env: dict[str, str], *words: str) -> str:
    quiet = ["--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]
    return failure_of([sys.executable, "-m", "pip", *words, *quiet], scratch, env)


def _write_lines(folder: str, name: str, lines: list[str]) -> str:
    write(f"{folder}/{name}", "\n".join(lines).encode())
    return f"{folder}/{name}"
