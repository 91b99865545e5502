"""A download is written under a hidden name, and gets its own only when it is whole."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL = re.compile(r"\.rpctl-([0-9a-f]{12})-[0-9a-f]{8}\.partial")


def is_partial(name: str) -> bool:
    return bool(_PARTIAL.fullmatch(name))


def _mark(name: str) -> str:
    """It stands for the name, which may already be as long as a name can be."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:12]


def remove_partial_files(folder: Path, names: Iterable[str]) -> None:
    """Remove what a killed run left of the files with these names."""
    found = list(filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))))
    marks = set(map(_mark, names if found else ()))
    for partial in found:
        if partial[1] in marks:
            (folder / partial[0]).unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, old: os.stat_result | None) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` unless the block fails. It keeps the old file's mode."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".rpctl-{_mark(name)}-{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            if old:
                with suppress(OSError):
                    os.chmod(partial, stat.S_IMODE(old.st_mode))
            yield file
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise
