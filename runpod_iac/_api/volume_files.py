"""Files on network volumes, through Runpod's S3 gateway.

The gateway is not quite S3, and the modules in `gateway/` each work around some of its faults. They load an S3 library,
so they are imported only when a request is sent.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from runpod_iac._api.gateway.access import Access

if TYPE_CHECKING:
    from runpod_iac._api.client import Api
    from runpod_iac._api.gateway.bucket import Bucket

_ATTEMPTS = 4


class VolumeFile(NamedTuple):
    """One file or folder on one network volume."""

    volume: str
    data_center: str
    key: str
    """Its path from the top of the volume, with no slash at either end."""


class VolumeFiles:
    """Reads and writes files on volumes. Each call may be repeated safely."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._access = Access(environ)

    def ensure_usable(self) -> None:
        """Raise if the settings are missing or malformed. It sends nothing."""
        self._access.ensure_usable()

    def bucket(self, api: Api, file: VolumeFile, attempts: int = _ATTEMPTS) -> Bucket:
        """Open the file's volume, for the functions in `gateway/` that copy files of any size."""
        from runpod_iac._api.gateway.bucket import Bucket

        return Bucket(api, self._access, file.volume, file.data_center, attempts)

    def size(self, api: Api, file: VolumeFile) -> int | None:
        """None if the file is not there, and -1 if the gateway does not tell its size."""
        from runpod_iac._api.gateway.bucket import RefusedError
        from runpod_iac._api.gateway.listing import stat

        try:
            entry = stat(self.bucket(api, file), file.key)
        except RefusedError as error:
            # The gateway takes a moment to learn of a new volume.
            if error.status == 404:
                return None
            raise
        return entry.size if entry else None

    def read(self, api: Api, file: VolumeFile) -> bytes | None:
        """None if the file is not there."""
        from runpod_iac._api.gateway.bucket import RefusedError

        bucket = self.bucket(api, file)

        def attempt() -> bytes:
            with bucket.open("GetObject", Key=file.key) as response:
                return response.read()

        try:
            return bucket.retrying(attempt)
        except RefusedError as error:
            if error.may_mean_missing:
                return None
            raise

    def put(self, api: Api, file: VolumeFile, data: bytes) -> None:
        from runpod_iac._api.gateway.protocol import Body

        self.bucket(api, file).call("PutObject", Body.of(data), Key=file.key)

    def delete(self, api: Api, file: VolumeFile) -> None:
        from runpod_iac._api.gateway.bucket import RefusedError

        try:
            self.bucket(api, file).call("DeleteObject", Key=file.key)
        except RefusedError as error:
            if error.status != 404 and not (error.status == 400 and self.size(api, file) is None):
                raise
