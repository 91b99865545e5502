"""Opens the files of volumes, through Runpod's S3 gateway or in the sandbox's folder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runpod_iac._api.client import Api
from runpod_iac._api.volume_files import Gateway, VolumeFile, VolumeFiles
from runpod_iac._deploy.session import Session, sandbox_folder
from runpod_iac._errors import RpctlError
from runpod_iac._state.stores.local import write_atomically


def volume_files(session: Session) -> VolumeFiles:
    if session.settings.sandbox:
        return _SandboxFiles(sandbox_folder(session.path) / "volumes")
    return Gateway(session.environ)


class _SandboxFiles:
    """The sandbox keeps each volume as a folder, which its workers mount."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ensure_usable(self) -> None:
        pass

    def size(self, api: Api, file: VolumeFile) -> int | None:
        with self._path(file) as path:
            return path.stat().st_size if path.is_file() else None

    def put(self, api: Api, file: VolumeFile, data: bytes) -> None:
        with self._path(file) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)

    def delete(self, api: Api, file: VolumeFile) -> None:
        with self._path(file) as path:
            path.unlink(missing_ok=True)

    @contextmanager
    def _path(self, file: VolumeFile) -> Iterator[Path]:
        path = self._folder / file.volume / file.key
        try:
            yield path
        except OSError as error:
            raise RpctlError(f"{path} cannot be used: {error.strerror}", "Check the disk and the folder.") from None
