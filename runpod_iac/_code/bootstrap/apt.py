"""Installing Debian packages. A volume keeps the downloaded files, so that later starts need no mirror."""

from __future__ import annotations

import glob
import hashlib
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress

from . import caching
from .reporting import SANDBOX_IMAGE, StartError, failure_of, note, say

# Without Pattern-Only, apt takes an unknown name that has a dot or a plus in it for a regular expression.
_INSTALL = ["install", "-y", "--no-install-recommends", "-o", "APT::Cmd::Pattern-Only=true"]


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
