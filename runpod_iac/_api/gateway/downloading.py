"""Reads a volume's file as a stream. A broken stream is continued, and the result is checked."""

from __future__ import annotations

import hashlib
from base64 import b64encode
from typing import Any, BinaryIO, NamedTuple

from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.gateway.bucket import Bucket, RefusedError
from runpod_iac._api.gateway.entry import Entry, plain_etag
from runpod_iac._api.gateway.listing import UNKNOWN_SIZE, find
from runpod_iac._api.gateway.local_file import MD5, Advance

_ATTEMPTS = 3


class Received(NamedTuple):
    """What a download brought."""

    size: int
    md5: bytes
    """It is sure to be computed only when there is no sink."""


def download(bucket: Bucket, entry: Entry, sink: BinaryIO | None, advance: Advance) -> Received:
    """Read the file, and write it to `sink` if there is one. `entry.path` is its key."""
    for _ in range(_ATTEMPTS):
        reading = _Download(bucket, entry, sink, advance)
        try:
            while not bucket.retrying(reading.go_on):
                pass
            if reading.is_right():
                return Received(reading.size, reading.md5.digest())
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
        self._listed = entry
        self._served_etag = entry.etag
        self._sink = sink
        self._advance = advance
        self._furthest = 0
        self._has_tried = False
        self._is_mixed = False
        self._start_over("")

    def _start_over(self, sha256: str) -> None:
        self.size = 0
        self._wanted_sha256 = sha256
        # MD5 takes more time than all the rest of a download.
        self._wants_md5 = not self._sink or any(map(MD5.fullmatch, (self._listed.etag, self._served_etag)))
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
        params: dict[str, Any] = {"Range": f"bytes={self.size}-"} if self.size else {}
        if not (self._has_tried or MD5.fullmatch(self._listed.etag)):
            # The gateway must read the whole file for this, which may be why a first attempt timed out.
            params["ChecksumMode"] = "ENABLED"
        self._has_tried = True
        with self._bucket.open("GetObject", Key=self._listed.path, **params) as response:
            etag = plain_etag(response.headers.get("ETag", ""))
            if response.status_code != 206:
                self._served_etag = etag
                sha256 = response.headers.get("x-amz-checksum-sha256", "")
                # With a dash it is a checksum of parts, whose sizes are not known.
                self._start_over("" if "-" in sha256 else sha256)
            elif etag not in ("", self._listed.etag, self._served_etag):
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
        self.size += len(piece)
        self._advance(max(self.size - self._furthest, 0))
        self._furthest = max(self.size, self._furthest)

    def is_right(self) -> bool:
        if self._is_mixed:
            return False
        if self._wanted_sha256:
            return self._wanted_sha256 == b64encode(self._sha256.digest()).decode()
        # The file may be newer than its listing. Then the answer's own ETag must vouch for it.
        if self._wants_md5 and self.md5.hexdigest() in (self._listed.etag, self._served_etag):
            return True
        return not MD5.fullmatch(self._listed.etag) and self._listed.size in (self.size, UNKNOWN_SIZE)
