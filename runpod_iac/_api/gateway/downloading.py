"""Reads a volume's file as a stream. A broken stream is continued, and the result is checked."""

from __future__ import annotations

import hashlib
from base64 import b64encode
from typing import Any, BinaryIO

from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.gateway.bucket import Bucket, RefusedError
from runpod_iac._api.gateway.entry import Entry
from runpod_iac._api.gateway.listing import UNKNOWN_SIZE, entry_of, find
from runpod_iac._api.gateway.local_file import MD5, Advance

_ATTEMPTS = 3


def download(bucket: Bucket, entry: Entry, sink: BinaryIO | None, advance: Advance) -> bytes:
    """Write the file to `sink`. Without one, return its MD5. `entry.path` is its key."""
    for _ in range(_ATTEMPTS):
        reading = _Download(bucket, entry, sink, advance)
        try:
            while not bucket.retrying(reading.go_on):
                pass
            if reading.is_right():
                return reading.md5.digest()
        except RefusedError as error:
            if not (error.may_mean_missing or error.status == 416) or error.status == 403:
                raise
        # A pod may have written to the file since it was listed.
        found = find(bucket, entry.path)
        if not found or found.is_folder:
            raise ApiError("it is no longer on the volume", "Run the command again.")
        entry = found
    raise ApiError(
        "what arrived does not match the volume's checksum", "If a pod is writing to it, copy it again afterwards."
    )


class _Download:
    """One pass over a file, in as many requests as it takes."""

    def __init__(self, bucket: Bucket, entry: Entry, sink: BinaryIO | None, advance: Advance) -> None:
        self._bucket = bucket
        self._listed = self._served = entry
        self._sink = sink
        self._advance = advance
        self._furthest = 0
        self._has_tried = False
        self._is_mixed = False
        self._start_over("")

    def _start_over(self, sha256: str) -> None:
        self._size = 0
        self._wanted_sha256 = sha256
        # MD5 takes more time than all the rest of a download.
        self._wants_md5 = not self._sink or any(MD5.fullmatch(each.etag) for each in (self._listed, self._served))
        self.md5, self._sha256 = hashlib.md5(usedforsecurity=False), hashlib.sha256()
        if self._sink and self._sink.tell():
            self._sink.seek(0)
            self._sink.truncate()

    def go_on(self) -> bool:
        """Send one request, and return whether the file has ended. A break after some progress is no failure."""
        furthest = self._furthest
        try:
            self._receive()
        except UnclearError:
            if self._furthest == furthest:
                raise
            return False
        return True

    def _receive(self) -> None:
        params: dict[str, Any] = {"Range": f"bytes={self._size}-"} if self._size else {}
        if not (self._has_tried or MD5.fullmatch(self._listed.etag)):
            # The gateway must read the whole file for this, which may be why a first attempt timed out.
            params["ChecksumMode"] = "ENABLED"
        self._has_tried = True
        with self._bucket.open("GetObject", Key=self._listed.path, **params) as response:
            served = entry_of(self._listed.path, response)
            if response.status_code != 206:
                self._served = served
                sha256 = response.headers.get("x-amz-checksum-sha256", "")
                # With a dash it is a checksum of parts, whose sizes are not known.
                self._start_over("" if "-" in sha256 else sha256)
            elif served.etag not in ("", self._listed.etag, self._served.etag):
                self._is_mixed = True
                return
            for piece in response.iter_bytes():
                self._keep(piece)

    def _keep(self, piece: bytes) -> None:
        if self._sink:
            self._sink.write(piece)
        if self._wants_md5:
            self.md5.update(piece)
        if self._wanted_sha256:
            self._sha256.update(piece)
        self._size += len(piece)
        self._advance(max(self._size - self._furthest, 0))
        self._furthest = max(self._size, self._furthest)

    def is_right(self) -> bool:
        if self._is_mixed:
            return False
        if self._wanted_sha256:
            return self._wanted_sha256 == b64encode(self._sha256.digest()).decode()
        # The file may be newer than its listing. Then the answer's own ETag must vouch for it.
        if self._wants_md5 and self.md5.hexdigest() in (self._listed.etag, self._served.etag):
            return True
        return not MD5.fullmatch(self._listed.etag) and self._listed.size in (self._size, UNKNOWN_SIZE)
