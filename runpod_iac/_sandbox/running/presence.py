"""Which hosts are alive. Each holds a lock on a file, which the system releases however the process ends."""

from __future__ import annotations

import fcntl
import secrets
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_RESIDENT = "resident-"


class Presence:
    """A host's file. A resident host is one that stays, such as that of `dev`."""

    def __init__(self, folder: Path, is_resident: bool) -> None:
        self.id = (_RESIDENT if is_resident else "") + secrets.token_hex(8)
        self._path = folder / self.id
        self._file = self._claim()

    def _claim(self) -> BinaryIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # The file gets its name only once it is locked, because other hosts remove a file that nobody holds.
        draft = self._path.with_name(f".{self.id}")
        file = draft.open("wb")
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.rename(self._path)
        return file

    def renew(self) -> None:
        if not (self._file.closed or self._path.exists()):
            self._file.close()
            self._file = self._claim()

    def end(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


def is_alive(folder: Path, host_id: str) -> bool:
    try:
        with (folder / host_id).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            (folder / host_id).unlink()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def resident(folder: Path) -> str | None:
    with suppress(OSError):
        return next((path.name for path in sorted(folder.glob(_RESIDENT + "*")) if is_alive(folder, path.name)), None)
    return None
