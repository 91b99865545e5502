"""Multipart uploads. Each is a folder on the volume, with its parts and a file that holds its key."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import httpx

from runpod_iac._sandbox.volume_gateway.answers import S3Error, document
from runpod_iac._sandbox.volume_gateway.folder import PARTS, Folder, pieces_of

_MAX_PARTS = 10_000


def create(folder: Folder, key: str) -> httpx.Response:
    folder.path(key)
    upload_id = secrets.token_hex(16)
    folder.write(folder.top / PARTS / upload_id / "key", [os.fsencode(key)], "")
    return document("InitiateMultipartUploadResult", [("Key", key), ("UploadId", upload_id)])


def list_uploads(folder: Folder, prefix: str) -> httpx.Response:
    keys = ((os.fsdecode(path.read_bytes()), path.parent.name) for path in (folder.top / PARTS).glob("*/key"))
    uploads = [("Upload", [("Key", key), ("UploadId", id)]) for key, id in sorted(keys) if key.startswith(prefix)]
    return document("ListMultipartUploadsResult", [("IsTruncated", False), *uploads])


class Upload:
    """An upload that has been started."""

    def __init__(self, folder: Folder, key: str, upload_id: str) -> None:
        self._folder = folder
        self._key = key
        self._place = folder.top / PARTS / upload_id
        if not (re.fullmatch(r"[0-9a-f]{32}", upload_id) and (self._place / "key").is_file()):
            raise S3Error(404, "NoSuchUpload")

    def part(self, number: str) -> Path:
        if not 1 <= int(number) <= _MAX_PARTS:
            raise S3Error(400, "InvalidArgument")
        return self._place / f"{int(number):05}"

    def list_parts(self) -> httpx.Response:
        parts = [
            ("Part", [("PartNumber", int(path.name)), ("ETag", self._folder.etag(path)), ("Size", path.stat().st_size)])
            for path in sorted(self._place.glob("[0-9]*"))
        ]
        return document("ListPartsResult", [("IsTruncated", False), *parts])

    def complete(self, xml: bytes, *, is_lost: bool) -> tuple[httpx.Response, int]:
        """Join the parts, and return the answer and the file's size. If it `is_lost`, the answer is the same."""
        parts = []
        for listed in ElementTree.fromstring(xml).iterfind("{*}Part"):
            part = self.part(listed.findtext("{*}PartNumber", ""))
            if not part.exists() or self._folder.etag(part).strip('"') != listed.findtext("{*}ETag", "").strip('"'):
                raise S3Error(400, "InvalidPart")
            parts.append(part)
        if not parts or parts != sorted(set(parts)):
            raise S3Error(400, "InvalidPartOrder")
        md5s = b"".join(bytes.fromhex(self._folder.etag(part).strip('"')) for part in parts)
        etag, sizes = f"{hashlib.md5(md5s).hexdigest()}-{len(parts)}", {part: part.stat().st_size for part in parts}
        if not is_lost:
            pieces = (piece for part, size in sizes.items() for piece in pieces_of(part, 0, size))
            self._folder.write(self._folder.path(self._key), pieces, etag)
        self.abort()
        answer = document("CompleteMultipartUploadResult", [("Key", self._key), ("ETag", f'"{etag}"')])
        return answer, sum(sizes.values())

    def abort(self) -> None:
        shutil.rmtree(self._place, ignore_errors=True)
        with suppress(OSError):
            self._place.parent.rmdir()
