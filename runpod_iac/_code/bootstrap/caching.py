"""Installed packages as one file on a volume, which a network disk reads far faster than thousands of small ones.

It holds the contents of the files, a compressed list of them with their checksums, and where that list starts. A zip
or a tar takes Python twice as long to unpack. It is written under another name and then renamed, so workers never see
half of one. Whatever goes wrong here only costs an install.
"""

from __future__ import annotations

import json
import os
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from .reporting import say
from .unpacking import stays_inside

_DAY = 86400
_UNFINISHED = ".part"
_BLOCK = 1 << 22
_MOST_PROCESSES = 4
_RUN = 200


def path_on_volume(name: str) -> str:
    """Where a cache of this name is kept, or nothing if no volume is mounted."""
    volume = os.environ.get("RPCTL_CODE_CACHE", "")
    return f"{volume}/.rpctl/packages/{name}" if os.path.isdir(volume) else ""


def restore(path: str, target: str) -> bool:
    if not os.path.exists(path):
        return False
    try:
        with open(path, "rb") as file:
            file.seek(-8, os.SEEK_END)
            file.seek(int.from_bytes(file.read(8), "big"))
            name, members = json.loads(zlib.decompress(file.read()[:-8]))
            if name != os.path.basename(path) or not all(stays_inside(each[0]) for each in members):
                raise ValueError("it holds other files")
            _in_parallel(lambda part: _extract(file.fileno(), part, target), members)
    except Exception as error:
        say(f"The packages in {path} cannot be used ({error}).")
        shutil.rmtree(target, ignore_errors=True)
        return False
    with suppress(OSError):
        os.utime(path)
    return True


def _in_parallel(work: Callable[[list[Any]], None], members: list[Any]) -> None:
    """Making thousands of files is most of a start, and threads would spend the gain on waiting for each other."""
    count, children = min(os.cpu_count() or 1, _MOST_PROCESSES), []
    for index in range(count):
        if not (child := os.fork()):
            exit_code = 1
            try:
                # Runs of neighbours keep reads in order, and mostly keep two processes out of one folder.
                for start in range(index * _RUN, len(members), count * _RUN):
                    work(members[start : start + _RUN])
                exit_code = 0
            finally:
                os._exit(exit_code)
        children.append(child)
    exit_codes = [os.waitpid(child, 0)[1] for child in children]
    if any(exit_codes):
        raise ValueError("it is damaged, or the disk is full")


def _extract(source: int, members: list[Any], target: str) -> None:
    for folder in {each[0].rpartition("/")[0] for each in members}:
        os.makedirs(f"{target}/{folder}", exist_ok=True)
    for name, mode, modified, start, end, checksum in members:
        found = 0
        with open(os.open(f"{target}/{name}", os.O_WRONLY | os.O_CREAT, mode), "wb", buffering=0) as file:
            for offset in range(start, end, _BLOCK):
                block = os.pread(source, min(_BLOCK, end - offset), offset)
                found = zlib.crc32(block[: file.write(block)], found)
            if found != checksum:
                raise ValueError(name)
            # Python compiles a module again unless its time is the one in its bytecode.
            if name.endswith(".py"):
                os.utime(file.fileno(), (modified, modified))


def store(source: str, path: str) -> None:
    draft = f"{path}.{os.urandom(8).hex()}{_UNFINISHED}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb", buffering=_BLOCK) as file:
            paths = (os.path.join(folder, name) for folder, _, names in os.walk(source) for name in names)
            members = [[each[len(source) + 1 :], *_add(file, each)] for each in paths]
            end = file.tell().to_bytes(8, "big")
            file.write(zlib.compress(json.dumps([os.path.basename(path), members]).encode(), 1) + end)
        os.replace(draft, path)
        say(f"Kept the packages in {path} for the next start.")
    except OSError as error:
        say(f"Couldn't keep the packages in {path} ({error}).")
    finally:
        with suppress(OSError):
            os.unlink(draft)
    remove_unused(os.path.dirname(path), 30)


def _add(file: BinaryIO, path: str) -> list[int]:
    found, start, checksum = os.stat(path), file.tell(), 0
    with open(path, "rb", buffering=0) as source:
        while block := source.read(min(found.st_size + 1, _BLOCK)):
            checksum = zlib.crc32(block, checksum)
            file.write(block)
    return [found.st_mode & 0o777, int(found.st_mtime), start, file.tell(), checksum]


def remove_unused(folder: str, days: int) -> None:
    """Remove what has not been used for so many days, and what a killed worker left unfinished."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.stat().st_mtime < time.time() - _DAY * (1 if entry.name.endswith(_UNFINISHED) else days):
                shutil.rmtree(entry.path) if entry.is_dir() else os.unlink(entry.path)
