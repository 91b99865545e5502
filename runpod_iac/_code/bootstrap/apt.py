"""Installing Debian packages. A volume keeps the downloaded files, so that later starts need no mirror."""

from __future__ import annotations

import fcntl
import glob
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress

from . import caching
from .reporting import SANDBOX_IMAGE, StartError, failure_of, note, say
from .unpacking import write

# Without Pattern-Only, apt takes an unknown name that has a dot or a plus in it for a regular expression.
_INSTALL = ["install", "-y", "--no-install-recommends", "-o", "APT::Cmd::Pattern-Only=true"]
_BUILD_TOOLS = ("cc", "gcc", "c++", "g++", "make")
_RUN_TOOL = "import sys; sys.path[0] = sys.argv[1]; from rpctl_bootstrap.apt import run_tool; run_tool(*sys.argv[1:])"


def provide(names: list[str]) -> None:
    listing = _listing() if names else ""
    if not (missing := [name for name in names if not _is_installed(name, listing)]):
        return
    listed = ", ".join(missing)
    if SANDBOX_IMAGE:
        note(f"The sandbox never installs apt packages, and this machine lacks: {listed}.")
        return
    if not shutil.which("apt-get"):
        raise StartError(f"The image has no apt-get to install {listed}. Use one that is based on Debian or Ubuntu.")
    say(f"Installing with apt: {listed}.")
    # Which files are needed depends on what the image already has.
    key = hashlib.sha256(repr([missing, listing]).encode()).hexdigest()[:32]
    cache = caching.path_on_volume(key + ".apt")
    with tempfile.TemporaryDirectory() as scratch:
        if cache and caching.restore(cache, scratch + "/kept"):
            files = _debs(scratch + "/kept")
            if files and not _apt_get(*_INSTALL, *files):
                return
        folder = scratch + "/new"
        os.makedirs(folder + "/partial")
        keep = ["-o", f"Dir::Cache::archives={folder}", "-o", "APT::Keep-Downloaded-Packages=true"]
        # One broken source fails the update, although the others may have all that is needed.
        update_problem = _apt_get("update")
        if problem := _apt_get(*_INSTALL, *keep, *missing):
            raise StartError(f"apt could not install {listed}.", f"{update_problem}\n{problem}")
        if cache and _debs(folder):
            caching.store(folder, cache)


def offer_compiler(work: str) -> None:
    """Put stand-ins last on PATH, so that a build, triton or `torch.compile` gets a compiler when it calls one."""
    if SANDBOX_IMAGE or not shutil.which("apt-get"):
        return
    os.mkdir(tools := work + "/tools")
    for name in _BUILD_TOOLS:
        words = [sys.executable, "-Ec", _RUN_TOOL, work, os.environ.get("RPCTL_CODE_CACHE", ""), name]
        write(f"{tools}/{name}", f'#!/bin/sh\nexec {shlex.join(words)} "$@"'.encode(), True)
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), tools])


def run_tool(work: str, volume: str, *words: str) -> None:
    os.environ.update(PATH=os.environ["PATH"].replace(work + "/tools", work), RPCTL_CODE_CACHE=volume)
    # With this option ctypes only looks for a library, and it has other ways to find one.
    if "-Wl,-t" in words:
        sys.exit(1)
    with open(work + "/apt.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not shutil.which(words[0]):
                provide(["build-essential"])
        except StartError as error:
            sys.exit(error.text)
    os.execvp(words[0], words)


def _listing() -> str:
    """One line for each package that dpkg knows: its status, name, architecture and version."""
    with suppress(OSError, subprocess.CalledProcessError):
        form = "${db:Status-Status} ${Package} ${Architecture} ${Version}\n"
        return subprocess.check_output(["dpkg-query", "-W", "-f", form], text=True, stderr=subprocess.DEVNULL)
    return ""


def _is_installed(wanted: str, listing: str) -> bool:
    package, _, version = wanted.partition("=")
    if SANDBOX_IMAGE and shutil.which(package):
        # The user's machine may have the program from elsewhere.
        return True
    rows = (line.split() for line in listing.splitlines() if line.startswith("installed "))
    return any(package in (row[1], f"{row[1]}:{row[2]}") and version in ("", row[3]) for row in rows)


def _debs(folder: str) -> list[str]:
    return sorted(glob.glob(glob.escape(folder) + "/*.deb"))


def _apt_get(*words: str) -> str:
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    return failure_of(["apt-get", *words, "-q", "-o", "Acquire::Retries=3"], "/", env)
