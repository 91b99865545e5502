"""Fitting in with the image: its Pythons, its variables and its servers."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.machinery import PathFinder

from .reporting import SANDBOX_IMAGE

_DESCRIBE = (
    "import importlib.util as u, sys; assert sys.version_info >= (3, 8); "
    "print(bool(u.find_spec('torch')), '%d.%d' % sys.version_info[:2])"
)
_RUNPODS_HF_HOME = "/workspace/.cache/huggingface/"
_MODEL_CACHES = {"HF_HOME": "/huggingface", "TORCH_HOME": "/torch", "XDG_CACHE_HOME": ""}


def better_python(wanted: str) -> str | None:
    """In some images `python3` is the system's, and another Python has torch or is the version of the pins."""
    if SANDBOX_IMAGE or PathFinder.find_spec("torch"):
        return None
    is_wanted, better = wanted in ("", "{}.{}".format(*sys.version_info)), None
    for name in ("python", "python" + wanted):
        path = shutil.which(name)
        if not path or _identity(path) == _identity(sys.executable):
            continue
        with suppress(OSError, ValueError):
            has_torch, version = subprocess.run([path, "-c", _DESCRIBE], capture_output=True, text=True).stdout.split()
            if has_torch == "True":
                return path
            if name == "python" and version == wanted and not is_wanted:
                better = path
    return better


def _identity(python: str) -> tuple[str, str]:
    """A virtual environment links to the same program as its base does, from another folder."""
    return os.path.realpath(os.path.dirname(python)), os.path.realpath(python)


def adapt(env: dict[str, str], packages: str) -> None:
    """Change the variables that would make a model's download fail, or be repeated at each start."""
    if not PathFinder.find_spec("hf_transfer", [packages, *sys.path]):
        env.pop("HF_HUB_ENABLE_HF_TRANSFER", None)
    volume = os.environ.get("RPCTL_CODE_CACHE", "")
    if not os.access(volume, os.W_OK) or "XDG_CACHE_HOME" in env:
        return
    for name, folder in _MODEL_CACHES.items():
        # Models that were built into the image stay in use.
        present = env.get(name, os.path.expanduser("~/.cache" + folder))
        if env.get(name) in (None, _RUNPODS_HF_HOME) and not any(files for _, _, files in os.walk(present)):
            env[name] = f"{volume}/.cache{folder}"
