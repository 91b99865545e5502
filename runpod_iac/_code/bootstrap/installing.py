"""Installing requirements into a folder: with uv, which is several times faster, or else with pip."""

from __future__ import annotations

import configparser
import glob
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from typing import NamedTuple
from urllib.parse import quote

from .reporting import StartError, say
from .unpacking import BUNDLED_WHEELS, write

_UV = "uv>=0.5,<0.14"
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


def install(order: Order, target: str, work: str) -> None:
    scratch = tempfile.mkdtemp(dir=work)
    try:
        options = [line.replace(BUNDLED_WHEELS, f"--find-links file://{quote(work)}/code/") for line in order.options]
        listed = _write_lines(scratch, "requirements.txt", options + order.lines)
        has_pip = importlib.util.find_spec("pip") is not None
        uv = shutil.which("uv")
        if not uv and (
            order.is_for_other_python or order.lacks_image_packages or len(order.lines) >= _WORTH_FETCHING_UV
        ):
            uv = _fetch_uv(scratch)
        problem = _install_with_uv(uv, order, listed, target, scratch) if uv else ""
        if not uv or (problem and has_pip):
            # pip may be set up in a way that uv does not follow, so it has the last word.
            if uv:
                say("uv could not install them, so pip is tried.")
            shutil.rmtree(target, ignore_errors=True)
            how = ["--no-compile", "--no-user", *([] if order.lacks_image_packages else ["--no-deps"])]
            problem = _pip(scratch, "install", *how, "--target", target, "-r", listed)
        if problem:
            raise StartError("The requirements could not be installed.", problem)
    finally:
        # Removing thousands of files can wait until the code has started.
        cleaning = threading.Timer(_CLEAN_AFTER, shutil.rmtree, (scratch, True))
        cleaning.daemon = True
        cleaning.start()


def _install_with_uv(uv: str, order: Order, listed: str, target: str, scratch: str) -> str:
    words = [uv, "pip", "install", "--quiet", "--python", sys.executable, "--target", target, "-r", listed]
    words += ["--cache-dir", scratch + "/cache", "--link-mode", "hardlink", "--index-strategy", "unsafe-first-match"]
    if order.lacks_image_packages or order.is_for_other_python:
        # uv does not see the image's packages. A marker that is never true keeps it from installing them.
        never = [f"{name}; sys_platform == 'never'" for name in order.in_image]
        words += ["--override", _write_lines(scratch, "overrides.txt", never)] if never else []
    else:
        words.append("--no-deps")
    pip = _pip_settings()
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        words.append("--no-index")
    same_as_pip = {
        "UV_INDEX_URL": pip.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(pip.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(pip.get("find-links", "").split()),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
    }
    env = {**{name: value for name, value in same_as_pip.items() if value}, **os.environ, "UV_COMPILE_BYTECODE": "0"}
    return _run(words, scratch, env)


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
    _pip(scratch, "download", "--no-deps", "--only-binary", ":all:", "--retries", "1", _UV)
    for path in glob.glob(glob.escape(scratch) + "/uv-*.whl"):
        with zipfile.ZipFile(path) as wheel:
            for name in wheel.namelist():
                if name.endswith("/scripts/uv"):
                    write(scratch + "/uv", wheel.read(name), True)
                    return scratch + "/uv"
    return None


def _pip(scratch: str, *words: str) -> str:
    quiet = ["--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]
    return _run([sys.executable, "-m", "pip", *words, *quiet], scratch, dict(os.environ))


def _run(words: list[str], folder: str, env: dict[str, str]) -> str:
    """Nothing if the program succeeds, and otherwise the end of its output."""
    try:
        done = subprocess.run(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        return str(error)
    output = (done.stdout + done.stderr).decode(errors="replace").strip()[-3000:]
    return "" if done.returncode == 0 else output or f"The installer exited with {done.returncode}."


def _write_lines(folder: str, name: str, lines: list[str]) -> str:
    write(f"{folder}/{name}", "\n".join(lines).encode())
    return f"{folder}/{name}"
