"""Copies a file or a folder from a volume. The names in a listing are not trusted."""

from __future__ import annotations

import os
import re
import stat
import unicodedata
from collections import defaultdict
from pathlib import Path

from runpod_iac._api.gateway import downloading, listing
from runpod_iac._api.gateway.entry import Entry
from runpod_iac._api.gateway.local_file import LocalFile
from runpod_iac._commands.volume_files import arguments
from runpod_iac._commands.volume_files.arguments import Local, Remote, folder_goes_inside
from runpod_iac._commands.volume_files.copying import Copy
from runpod_iac._commands.volume_files.partial_files import remove_partial_files, replacing
from runpod_iac._commands.volume_files.volume import Volume, joined
from runpod_iac._errors import RpctlError

_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ]\Z|\A(CON(IN\$|OUT\$)?|PRN|AUX|NUL|(COM|LPT)[1-9¹²³]) *(\.|\Z)', re.I
)
_RENAME = "Rename it on the volume, or copy it alone to a name of your choice."


def download(copy: Copy, volume: Volume, remote: Remote, local: Local) -> None:
    found, run = volume.find(remote), _Download(copy, volume)
    copy.source = volume.name_of(remote.key)
    try:
        if found.is_folder:
            run.folder(remote, local)
        else:
            run.file(found, local)
    except OSError as error:
        raise RpctlError(f"Couldn't write to {local.path}: {error.strerror}.", "Check the path.") from None


def _checked(name: str) -> str:
    """Return a name from the volume, if it means one file in one folder on this machine."""
    if name in ("", ".", "..") or "\0" in name:
        raise RpctlError("its path would lead outside the destination", _RENAME)
    if arguments.IS_WINDOWS and _NOT_ON_WINDOWS.search(name):
        raise RpctlError("Windows does not allow its name", _RENAME)
    try:
        os.fsencode(name)
    except UnicodeError:
        raise RpctlError("this machine's encoding cannot hold its name", _RENAME) from None
    return name


class _Download:
    """Makes the folders, and then fetches the files that differ."""

    def __init__(self, copy: Copy, volume: Volume) -> None:
        self._copy = copy
        self._volume = volume

    def file(self, entry: Entry, local: Local) -> None:
        self._copy.destination = str(local.path)
        self._copy.expect([max(entry.size, 0)])
        with self._copy.noting_failure(self._volume.name_of(entry.path)):
            if local.typed.must_be_folder or local.path.is_dir():
                path = local.path / _checked(entry.path.rpartition("/")[2])
                self._copy.destination = str(path)
            elif local.path.exists() and not local.path.is_file():
                path = local.path  # Such as /dev/stdout, which is refused under the name that the user knows.
            else:
                # The user chose this name, so a link is followed, as cp follows it.
                path = Path(os.path.realpath(local.path))
            path.parent.mkdir(parents=True, exist_ok=True)
            remove_partial_files(path.parent, [path.name])
            self._fetch(entry, path)

    def folder(self, remote: Remote, local: Local) -> None:
        top = local.path / _checked(remote.typed.last) if folder_goes_inside(remote.typed, local.typed) else local.path
        if top.exists() and not top.is_dir():
            raise RpctlError(f"{top} is a file, not a folder.", "Give the copy another name.")
        entries = listing.entries(self._volume.bucket, remote.key, recursive=True)
        self._copy.destination = str(top)
        self._copy.expect([entry.size for entry in entries if not entry.is_folder])
        top.mkdir(parents=True, exist_ok=True)
        self._copy.each(self._targets(remote.key, entries, top), self._fetch_alike)

    def _targets(self, key: str, entries: list[Entry], top: Path) -> list[list[tuple[Entry, Path]]]:
        """Make the folders, and return each file with its path. Those whose paths differ only in case are together."""
        folders, real_top = {"": top}, os.path.realpath(top)
        alike: dict[str, list[tuple[Entry, Path]]] = defaultdict(list)
        names: dict[Path, list[str]] = defaultdict(list)
        for entry in entries:
            parent, slash, name = entry.path.rpartition("/")
            entry = entry._replace(path=f"{key}/{entry.path}" if key else entry.path)
            if parent not in folders:
                continue  # Its folder has failed, and that was reported.
            with self._copy.noting_failure(self._volume.name_of(entry.path)):
                path = folders[parent] / _checked("" if slash and not parent else name)
                if not entry.is_folder:
                    alike[unicodedata.normalize("NFC", str(path)).casefold()].append((entry, path))
                    names[path.parent].append(name)
                    continue
                if not Path(os.path.realpath(path)).is_relative_to(real_top):
                    raise RpctlError(f"{path} is a link that leads outside the destination", "Remove the link.")
                path.mkdir(exist_ok=True)
                folders[joined(parent, name)] = path
        for folder, held in names.items():
            with self._copy.noting_failure(str(folder)):
                remove_partial_files(folder, held)
        return list(alike.values())

    def _fetch_alike(self, targets: list[tuple[Entry, Path]]) -> None:
        """On macOS and Windows two names of the volume can be one file, and the second must not replace the first."""
        for index, (entry, path) in enumerate(targets):
            with self._copy.noting_failure(self._volume.name_of(entry.path)):
                for _, earlier in targets[:index]:
                    if earlier.exists() and path.exists() and os.path.samestat(earlier.lstat(), path.lstat()):
                        raise RpctlError(f"this disk does not tell its name from {earlier.name}", _RENAME)
                self._fetch(entry, path)

    def _fetch(self, entry: Entry, path: Path) -> None:
        """A link at `path` is replaced, and never written through."""
        old = os.stat(path) if os.path.exists(path) else None
        if old and not stat.S_ISREG(old.st_mode):
            raise RpctlError(f"{path} is not a regular file", "Move it away, or give the copy another name.")
        if old and LocalFile(path, self._copy.stop).matches(entry):
            self._copy.skip(entry.size)
            return
        with self._copy.moving(max(entry.size, 0)) as advance, replacing(path, old) as file:
            size = downloading.download(self._volume.bucket, entry, file, advance).size
        self._copy.verified(size)
