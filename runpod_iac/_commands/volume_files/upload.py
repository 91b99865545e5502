"""Copies a file or a folder to a volume."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from runpod_iac._api.gateway import listing, uploading
from runpod_iac._api.gateway.bucket import RefusedError
from runpod_iac._api.gateway.entry import Entry
from runpod_iac._api.gateway.local_file import LocalFile
from runpod_iac._commands.volume_files.arguments import Local, Remote, folder_goes_inside
from runpod_iac._commands.volume_files.copying import Copy
from runpod_iac._commands.volume_files.partial_files import is_partial
from runpod_iac._commands.volume_files.volume import Volume, joined
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._wording import in_units

_OTHER_NAME = "Give the copy another name."


class _Item(NamedTuple):
    """A file to copy."""

    path: Path
    key: str
    size: int


def upload(copy: Copy, volume: Volume, remote: Remote, local: Local) -> None:
    try:
        is_folder = stat.S_ISDIR(os.stat(local.path).st_mode)
    except OSError as error:
        raise RpctlError(f"Couldn't read {local.path}: {error.strerror}.", "Check the path.") from None
    if local.typed.must_be_folder and not is_folder:
        raise RpctlError(f"{local.path} is not a folder.", "Leave out the slash at its end.")
    key, there = remote.key, listing.find(volume.bucket, remote.key)
    if there and not there.is_folder and (is_folder or remote.typed.must_be_folder):
        raise RpctlError(f"{volume.name_of(key)} is a file, not a folder.", _OTHER_NAME)
    names_a_folder = remote.typed.must_be_folder or bool(there and there.is_folder)
    if folder_goes_inside(local.typed, remote.typed) if is_folder else names_a_folder:
        key = joined(key, local.path.name)
        there = listing.find(volume.bucket, key) if there else None
    copy.source, copy.destination = str(local.path), volume.name_of(key)
    _Upload(copy, volume).run(local.path, key, there)


class _Upload:
    """Finds the files, compares them with the volume's, sends those that differ, and verifies them."""

    def __init__(self, copy: Copy, volume: Volume) -> None:
        self._copy = copy
        self._volume = volume
        self._bucket = volume.bucket
        self._items: list[_Item] = []
        self._folders: dict[str, Path] = {}
        self._there: dict[str, Entry] = {}
        self._unverified: dict[str, list[tuple[LocalFile, str]]] = defaultdict(list)
        """The small files that have been sent, by their folder. One listing verifies all those of a folder."""

    def run(self, path: Path, key: str, there: Entry | None) -> None:
        self._walk(path, key)
        self._copy.expect([item.size for item in self._items])
        if 0 < self._volume.capacity < self._copy.total_bytes:
            sizes = f"{in_units(self._copy.total_bytes)}, and {self._volume.address} has room for"
            remedy = "Raise the volume's `size` in the stack, and apply."
            raise RpctlError(f"{path} holds {sizes} {self._volume.capacity // 2**30} GB.", remedy)
        if there:
            self._there[key] = there
            self._list_what_is_there(key)
        self._copy.each(self._items, self._send)
        self._copy.each(list(self._unverified), self._verify)
        parents = {_parent(each) for each in (*self._folders, *(item.key for item in self._items))}
        self._copy.each([each for each in self._folders if each and each not in parents], self._make_empty_folder)

    def _walk(self, top: Path, top_key: str) -> None:
        """Links are followed, as scp follows them, because the gateway cannot make one."""
        waiting: list[tuple[Path, str, frozenset[tuple[int, int]]]] = [(top, top_key, frozenset())]
        while waiting:
            if self._copy.stop.is_set():
                raise StoppedError
            path, key, above = waiting.pop()
            with self._copy.noting_failure(str(path)):
                status = _status(path, key)
                if stat.S_ISREG(status.st_mode):
                    self._items.append(_Item(path, key, status.st_size))
                    continue
                if (identity := (status.st_dev, status.st_ino)) in above and status.st_ino:
                    raise RpctlError("it is a link to a folder that holds it", "Remove the link.")
                names = [name for name in os.listdir(path) if name != listing.PARTS_FOLDER and not is_partial(name)]
                self._folders[key], above = path, above | {identity}
                waiting += [(path / name, joined(key, name), above) for name in sorted(names, reverse=True)]

    def _list_what_is_there(self, top: str) -> None:
        """Only the folders that both sides have are listed. The first listing of any other could take minutes."""
        level = [top]
        while level := [key for key in level if key in self._folders and self._there[key].is_folder]:
            known = len(self._there)
            self._copy.each(level, lambda key: self._there.update(self._list(key)))
            level = list(self._there)[known:]

    def _list(self, folder: str) -> dict[str, Entry]:
        """A listing only saves work: without one, each file is sent and then verified by itself."""
        try:
            entries = listing.entries(self._bucket, folder, recursive=False)
        except RefusedError:
            if not folder:
                raise  # The top of the volume is always there, so the S3 key must be at fault.
            return {}
        return {joined(folder, each.path): each for each in entries}

    def _refuse_obstacle(self, key: str, *, is_folder: bool) -> None:
        """A file cannot replace a folder, nor a folder a file."""
        while key:
            if (there := self._there.get(key)) and there.is_folder != is_folder:
                kind = "folder" if there.is_folder else "file"
                raise RpctlError(f"{self._volume.name_of(key)} is a {kind}", _OTHER_NAME)
            key, is_folder = _parent(key), True

    def _send(self, item: _Item) -> None:
        with self._copy.noting_failure(str(item.path)):
            self._refuse_obstacle(item.key, is_folder=False)
            file = LocalFile(item.path, self._copy.stop)
            if file.matches(self._there.get(item.key)):
                self._copy.skip(file.size)
                return
            with self._copy.moving(item.size) as advance:
                if self._folders and file.is_small:
                    uploading.put(self._bucket, file, item.key, advance)
                    self._unverified[_parent(item.key)].append((file, item.key))
                else:
                    uploading.upload(self._bucket, file, item.key, advance)
                    self._copy.verified(file.size)

    def _verify(self, folder: str) -> None:
        listed = self._list(folder)
        for file, key in self._unverified[folder]:
            with self._copy.noting_failure(str(file.path)):
                if not (file.matches(listed.get(key)) or uploading.appears(self._bucket, file, key, is_written=True)):
                    uploading.upload(self._bucket, file, key, lambda count: None)
                self._copy.verified(file.size)

    def _make_empty_folder(self, key: str) -> None:
        with self._copy.noting_failure(str(self._folders[key])):
            self._refuse_obstacle(key, is_folder=True)
            if key not in self._there and not uploading.make_folder(self._bucket, key):
                self._bucket.api.say(f"Runpod's S3 gateway did not keep the empty folder {self._volume.name_of(key)}.")


def _parent(key: str) -> str:
    return key.rpartition("/")[0]


def _status(path: Path, key: str) -> os.stat_result:
    """The status of a file or a folder that can be copied. Anything else is an error."""
    if key.encode(errors="replace").decode() != key:
        raise RpctlError("its name is not UTF-8", "Rename it.")
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if path.is_symlink():
            raise RpctlError("it is a link to nothing", "Mend the link, or remove it.") from None
        raise
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise RpctlError("it is not a regular file", "Pipes, sockets and devices cannot be copied.")
    return status
