"""A download is written under a hidden name, and gets its own only when it is whole."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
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


def partial_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The partial files of these names that a killed run left, each with the name that it was to get."""
    found = list(filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))))
    by_mark = {_mark(name): name for name in names} if found else {}
    return {partial[0]: by_mark[partial[1]] for partial in found if partial[1] in by_mark}


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` unless the block fails. It keeps the old file's mode."""
    partial = path.with_name(f".rpctl-{_mark(path.name)}-{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            with suppress(OSError):
                shutil.copymode(path, partial)
            yield file
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
