"""Writing a file so that a crash leaves either the old content or the new, and naming a file to the user."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace the file, or the target of a symlink. It keeps its mode, unless one is given."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A pipe or a device such as /dev/stdout must not be replaced by a file.
        return
    with replacing(path, data, mode):
        pass


@contextmanager
def replacing(path: Path, data: bytes, mode: int | None = None) -> Iterator[None]:
    """Put `data` durably beside `path`, run the block, and only then move it into place."""
    target = resolved(path)
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    mode = mode_of(target) if mode is None else mode
    try:
        # A private file is private from the start, so that nobody else can open it meanwhile.
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
            if mode is not None:
                temporary.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    sync_folder(target.parent)


def mode_of(path: Path) -> int | None:
    """None if there is no such file."""
    with suppress(FileNotFoundError):
        return stat.S_IMODE(path.stat().st_mode)
    return None


def resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def sync_folder(folder: Path) -> None:
    """A rename survives a power loss only once its folder is synced. Windows and some file systems cannot sync one."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def display_path(path: Path) -> str:
    """A path as the user would type it here."""
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except ValueError:
        return str(path)
