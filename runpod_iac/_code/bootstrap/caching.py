"""Installed packages as one file on a volume, which a network disk reads far faster than thousands of small ones.

A file is written under another name and then renamed, so workers never see half of one. Each member has a checksum.
Whatever goes wrong here only costs an install.
"""

from __future__ import annotations

import os
import shutil
import time
import zipfile
from contextlib import suppress

from .reporting import say
from .unpacking import stays_inside

_DAY = 86400
_UNFINISHED = ".part"


def restore(path: str, target: str) -> bool:
    if not os.path.exists(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if archive.comment.decode() != _label(path, len(members)) or not all(map(stays_inside, archive.namelist())):
                raise ValueError("it holds other files")
            for folder in {os.path.dirname(each.filename) for each in members}:
                os.makedirs(os.path.join(target, folder), exist_ok=True)
            for member in members:
                _extract(archive, member, os.path.join(target, member.filename))
    except Exception as error:
        say(f"The packages in {path} cannot be used ({error}).")
        shutil.rmtree(target, ignore_errors=True)
        return False
    with suppress(OSError):
        os.utime(path)
    return True


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str) -> None:
    mode, modified = map(int, member.comment.split())
    with archive.open(member) as source, open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        shutil.copyfileobj(source, file, 1 << 20)
    # Python compiles a module again unless its time is exactly the one in its bytecode, and a zip rounds times.
    if path.endswith(".py"):
        os.utime(path, (modified, modified))


def store(source: str, path: str) -> None:
    draft = f"{path}.{os.urandom(8).hex()}{_UNFINISHED}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb", buffering=1 << 22) as file, zipfile.ZipFile(file, "w") as archive:
            for folder, _, names in os.walk(source):
                for name in names:
                    _add(archive, os.path.join(folder, name), len(source) + 1)
            archive.comment = _label(path, len(archive.infolist())).encode()
        os.replace(draft, path)
        say(f"Kept the packages in {path} for the next start.")
    except (OSError, ValueError) as error:
        say(f"Couldn't keep the packages in {path} ({error}).")
    finally:
        with suppress(OSError):
            os.unlink(draft)
    remove_unused(os.path.dirname(path), 30)


def _add(archive: zipfile.ZipFile, path: str, prefix: int) -> None:
    found, member = os.stat(path), zipfile.ZipInfo(path[prefix:])
    member.comment, member.file_size = b"%d %d" % (found.st_mode & 0o777, found.st_mtime), found.st_size
    with open(path, "rb") as source, archive.open(member, "w") as file:
        shutil.copyfileobj(source, file, 1 << 20)


def _label(path: str, count: int) -> str:
    return f"{os.path.basename(path)} {count}"


def remove_unused(folder: str, days: int) -> None:
    """Remove what has not been used for so many days, and what a killed worker left unfinished."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.stat().st_mtime < time.time() - _DAY * (1 if entry.name.endswith(_UNFINISHED) else days):
                shutil.rmtree(entry.path) if entry.is_dir() else os.unlink(entry.path)
