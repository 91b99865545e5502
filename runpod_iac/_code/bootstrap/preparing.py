"""Making the place where the code runs: its files, apt packages, requirements, `setup` and env, in that order."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from typing import Any

from . import apt, image
from .packages import Packages
from .reporting import SANDBOX_IMAGE, StartError, failure_of, say
from .supervising import Child
from .unpacking import Needs, unpack, write

_CARRIER_KEY = re.compile(r"RPCTL_CODE(_BOOT|_FILE|_CACHE|_SEAL|_\d+)?")
_COMPILE_SDK = "import sys; sys.dont_write_bytecode = False; import runpod.serverless"


def own_env() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _CARRIER_KEY.fullmatch(name)}


class Workspace:
    """A step that has succeeded is not repeated when a later one fails and is tried again."""

    def __init__(self, settings: dict[str, Any], work: str) -> None:
        self._settings, self._work = settings, work
        self.code = os.path.join(work, "code")
        self._needs: Needs | None = None
        self._packages: Packages | None = None
        self._weights: Any = None
        self._is_set_up = False
        apt.offer_compiler(work)

    def prepare(self, *, is_watched: bool) -> Packages:
        """`is_watched` says whether a failure goes to callers too, and not only to the log."""
        if not self._needs:
            self._needs = unpack(self._settings, self.code)
        if self._settings.get("weights") and not self._weights:
            from .weights import Weights

            # It reads ahead while the packages are installed.
            self._weights = Weights(self._work)
        if not self._packages:
            apt.provide(self._needs.apt)
            self._packages = Packages(self._needs, self._settings["python"], self._work)
        if not self._is_set_up:
            self._packages.provide()
            if self._weights:
                self._weights.provide(self.env())
            if self._needs.setup:
                if self._packages.is_new:
                    # The volume gets the packages before `setup` can change them, and the SDK's bytecode with them.
                    failure_of([sys.executable, "-c", _COMPILE_SDK], "/", {**self.env(), "RUNPOD_ENDPOINT_ID": ""})
                self._packages.save()
                self._set_up(self._needs.setup, is_watched)
            self._is_set_up = True
        return self._packages

    def save(self) -> None:
        if self._packages:
            self._packages.save()

    def _set_up(self, script: str, is_watched: bool) -> None:
        say("Running `setup`.")
        write(self._work + "/setup", script.encode())
        words, env = [shutil.which("bash") or "sh", "-e", self._work + "/setup"], self.env(with_code=True)
        child = Child()
        if is_watched:
            child.run(words, self.code, env, [])
        else:
            # A pod's command replaces this process, which would close the pipes of a server that `setup` has started.
            child.exit_code = subprocess.call(words, cwd=self.code, env=env)
        if child.was_stopped:
            sys.exit(child.exit_code)
        if child.exit_code:
            raise StartError(f"`setup` exited with {child.exit_code}.", child.output)

    def env(self, *, with_code: bool = False) -> dict[str, str]:
        """The env in which Python finds the requirements, and perhaps the code, ahead of the image's packages."""
        assert self._packages
        env, packages, programs = own_env(), self._packages.folder, self._work + "/bin"
        # A package may name further folders in a .pth file, which Python does not read on PYTHONPATH.
        before = list(sys.path)
        site.addsitedir(packages)
        paths = [packages, *(path for path in sys.path if path not in before)]
        sys.path[:] = before
        ours = os.pathsep.join(dict.fromkeys([self.code, *paths, *self._src_folder()] if with_code else paths))
        # Scripts often set PYTHONPATH themselves, so `python` is a wrapper that adds the packages again.
        wrapper = f'#!/bin/sh\nPYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(ours)} '
        os.makedirs(programs, exist_ok=True)
        pips = ("pip", "pip3") if importlib.util.find_spec("pip") else ()
        for name in ("python", "python3", *pips):
            command = shlex.quote(sys.executable) + " -m pip" * (name in pips)
            write(f"{programs}/{name}", f'{wrapper}exec {command} "$@"\n'.encode(), True)
        env["PATH"] = os.pathsep.join([programs, packages + "/bin", env.get("PATH", os.defpath)])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [ours, env.get("PYTHONPATH")]))
        if SANDBOX_IMAGE:
            # What `setup` installs must not end up in the Python that runs rpctl.
            env["PIP_TARGET"] = packages
        image.adapt(env, packages)
        if self._weights:
            self._weights.adapt(env)
        return {"PYTHONUNBUFFERED": "1", **env, "PWD": self.code}

    def _src_folder(self) -> list[str]:
        """The folder of a src layout, unless it would hide a module of the standard library."""
        src = self.code + "/src"
        standard = set(os.listdir(os.path.dirname(os.__file__))) - {"__pycache__"}
        return [src] if os.path.isdir(src) and standard.isdisjoint(os.listdir(src)) else []
