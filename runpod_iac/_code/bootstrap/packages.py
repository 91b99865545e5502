"""The folder of packages that the code runs with: kept from an earlier start, taken from a volume, or installed."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from urllib.parse import unquote

from . import caching
from .reporting import SANDBOX_IMAGE, TORCH_ADVICE, note, say
from .unpacking import BUNDLED_WHEELS, IN_BUNDLE, TIED_TO, Needs, write

_PIN = re.compile(r"([\w.-]+)(?:==([^\s;]+)$)?")
_RECORD = re.compile(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info")
_COUNT = ".rpctl-count"


class Packages:
    """The pins that the image lacks. After `provide` they are in `folder`."""

    def __init__(self, needs: Needs, python: str, work: str) -> None:
        have, local = _in_image(), "{}.{}".format(*sys.version_info)
        needs = _for_this_image(needs, have)
        lacking = [line for line in needs.from_image if _pin(line)[0] not in have]
        if lacking and SANDBOX_IMAGE:
            # They would come with gigabytes of CUDA libraries.
            lacking = []
            if "torch" not in have and TORCH_ADVICE:
                note(TORCH_ADVICE)
        self._lines = [line for line in needs.install if not _is_met(line, have)]
        self._in_image = [
            _pin(line)[0] for line in needs.install + needs.from_image if line not in self._lines + lacking
        ]
        self._lacks_image_packages = bool(lacking) and not any(
            _pin(line)[0] == "torch" and _is_met(line, have) for line in needs.from_image
        )
        if self._lacks_image_packages:
            # torchvision and its like work only with the torch that they were built for.
            lacking, self._in_image = needs.from_image, [_pin(line)[0] for line in needs.install if _is_met(line, have)]
        self._lines += lacking
        self._is_for_other_python = bool(self._lines) and python not in ("", local)
        if self._is_for_other_python:
            say(f"The pins are for Python {python}, and this is {local}. Older versions may be used.")
            self._lines = [re.sub(r"==(?=[^\s;+]+$)", "<=", line) for line in self._lines]
        self._options, self._work, self._has_setup = needs.options, work, bool(needs.setup)
        # Scripts name their interpreter, and wheels are chosen for the system's C library.
        system = [sys.executable, sys.version, sysconfig.get_platform(), _c_library(), *_bundled_packages(needs, work)]
        key = _hash(system, needs.options, self._lines, self._in_image, needs.apt)
        # `setup` may change the folder, but never the copy on the volume.
        self.folder = os.path.join(_private_folder(work), _hash(key, needs.setup))
        self._on_volume = caching.path_on_volume(key + ".packages") if self._lines else ""
        self._is_unsaved = self.is_new = False

    def provide(self) -> None:
        if not self._lines:
            return
        if _is_whole(self.folder):
            os.utime(self.folder)
            self._is_unsaved = not (self._has_setup or os.path.exists(self._on_volume))
            return
        began, draft = time.monotonic(), f"{self.folder}.{os.urandom(8).hex()}.part"
        try:
            if self._on_volume and caching.restore(self._on_volume, draft):
                say(f"Took the packages from the volume in {time.monotonic() - began:.1f} s.")
            else:
                self._install(draft)
                say(f"Installed them in {time.monotonic() - began:.1f} s.")
            # Another container with the same temporary folder may have been quicker.
            if not _is_whole(self.folder):
                shutil.rmtree(self.folder, ignore_errors=True)
                with suppress(OSError):
                    os.rename(draft, self.folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        caching.remove_unused(os.path.dirname(self.folder), 7)

    def _install(self, target: str) -> None:
        from .installing import Order, install

        say(f"Installing {len(self._lines)} package{'s' * (len(self._lines) > 1)}.")
        order = Order(self._options, self._lines, self._in_image, self._lacks_image_packages, self._is_for_other_python)
        install(order, target, self._work)
        os.makedirs(target, exist_ok=True)
        write(os.path.join(target, _COUNT), b"%d" % (_count(target) + 1))
        self._is_unsaved = self.is_new = True

    def save(self) -> None:
        """Call it once the code has been imported, so that the bytecode of what it uses is kept too."""
        if self._on_volume and self._is_unsaved:
            self._is_unsaved = False
            caching.store(self.folder, self._on_volume)


def _for_this_image(needs: Needs, have: dict[str, str]) -> Needs:
    """A torch that is in both lists replaces another in the image, and the rest that is in both comes only with it."""
    torch = [line for line in needs.from_image if _pin(line)[0] == "torch"]
    others = [line for line in needs.install if line.partition(TIED_TO)[0] not in needs.from_image]
    if others == needs.install:
        return needs
    if SANDBOX_IMAGE or _is_met(torch[0], have):
        return needs._replace(install=others, from_image=torch)
    return needs._replace(from_image=[])


def _hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _pin(line: str) -> tuple[str, str | None]:
    found = _PIN.match(line)
    return (_normal(found[1]), found[2]) if found else (line, None)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _is_met(line: str, have: dict[str, str]) -> bool:
    # Only a version such as 2.8.0+cu128 shows which index the image's package came from.
    pin = line.partition(TIED_TO)[0]
    name, version = _pin(pin if "+" in pin else line)
    return name in have and version in (have[name], have[name].partition("+")[0])


def _in_image() -> dict[str, str]:
    """Versions by name, read from the names of folders, which is far quicker than `importlib.metadata`."""
    have = {}
    for folder in reversed(sys.path):
        with suppress(OSError):
            have.update({_normal(found[1]): found[2] for found in map(_RECORD.fullmatch, os.listdir(folder)) if found})
    return have


def _bundled_packages(needs: Needs, work: str) -> list[str]:
    """Their hashes, because a package of the user's own may be built again with the same version."""
    places = [unquote(line.partition(IN_BUNDLE)[2].partition("#")[0]) for line in needs.install if IN_BUNDLE in line]
    patterns = [glob.escape(place) + rest for place in places for rest in ("", "/**")]
    if any(line.startswith(BUNDLED_WHEELS) for line in needs.options):
        patterns += [f"code/**/*.{ending}" for ending in ("whl", "tar.gz", "zip")]
    hashes = []
    for pattern in patterns:
        for path in filter(os.path.isfile, glob.glob(f"{glob.escape(work)}/{pattern}", recursive=True)):
            with open(path, "rb") as file:
                hashes.append(path[len(work) :] + hashlib.sha256(file.read()).hexdigest())
    return sorted(hashes)


def _c_library() -> str | None:
    with suppress(ValueError, OSError):
        return os.confstr("CS_GNU_LIBC_VERSION")
    return None


def _private_folder(work: str) -> str:
    """One that outlasts this start, unless another user could have put code into it."""
    folder = os.path.join(tempfile.gettempdir(), f"rpctl-packages-{os.getuid()}")
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.lstat(folder).st_uid == os.stat(folder).st_uid == os.getuid() and not os.stat(folder).st_mode & 0o022:
            return folder
    return tempfile.mkdtemp(dir=work)


def _count(folder: str) -> int:
    return sum(len(names) for path, _, names in os.walk(folder) if not path.endswith("__pycache__"))


def _is_whole(folder: str) -> bool:
    """Some systems remove old temporary files one by one."""
    with suppress(OSError, ValueError), open(os.path.join(folder, _COUNT)) as file:
        return _count(folder) >= int(file.read())
    return False
