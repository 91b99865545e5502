"""Answers the gateway's requests."""

from __future__ import annotations

import errno
import hashlib
import hmac
import re
import threading
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from xml.etree.ElementTree import ParseError

import httpx

from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.volume_gateway import multipart
from runpod_iac._sandbox.volume_gateway.answers import S3Error
from runpod_iac._sandbox.volume_gateway.faults import Faults
from runpod_iac._sandbox.volume_gateway.folder import ETags, Folder, digest, pieces_of
from runpod_iac._sandbox.volume_gateway.listing import list_objects

_ACCESS_KEY = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/")
_RANGE = re.compile(r"bytes=([0-9]*)-([0-9]*)")
_WITHOUT_GATEWAY = ("AP-IN-1", "AP-IN-2", "CA-MTL-1", "CA-MTL-4", "EU-FR-1", "EUR-NO-2")


class VolumeGateway:
    """It takes path-style addresses only, and no presigned URL.

    It checks no signature. If the account has an API key, that is the access key too, because whoever can write to a
    volume can change what runs.
    """

    def __init__(
        self,
        find_volume: Callable[[str], Json | None],
        volume_folder: Callable[[str], Path],
        api_key: Callable[[], str | None],
    ) -> None:
        self.faults = Faults()
        self._find_volume = find_volume
        self._volume_folder = volume_folder
        self._api_key = api_key
        self._etags: ETags = {}
        self._played: set[object] = set()
        # One upload's end removes the folder of parts, which another may just be making.
        self._uploads_lock = threading.Lock()

    def answer(self, request: httpx.Request) -> httpx.Response:
        request.read()
        try:
            return self._route(request)
        except S3Error as error:
            return error.response
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            return (S3Error(507, "InsufficientStorage") if is_full else S3Error(400, "InvalidArgument")).response
        except (ValueError, ParseError):
            return S3Error(400, "InvalidArgument").response

    def _route(self, request: httpx.Request) -> httpx.Response:
        self._authenticate(request)
        path, _, query_text = request.url.raw_path.decode().partition("?")
        volume_id, slash, key = unquote(path, errors="surrogateescape").split("/", 2)[2].partition("/")
        query = dict(parse_qsl(query_text, keep_blank_values=True, errors="surrogateescape"))
        volume = self._find_volume(volume_id)
        if not volume or volume["dataCenter"] in _WITHOUT_GATEWAY:
            raise S3Error(404, "NoSuchBucket")
        folder = Folder(self._volume_folder(volume_id), volume["size"] * 10**9, self._etags)
        is_other = volume["dataCenter"] == self.faults.other_gateway
        if "uploads" in query:
            with self._uploads_lock:
                if key and request.method == "POST":
                    return multipart.create(folder, key)
                return multipart.list_uploads(folder, query.get("prefix", ""))
        if "uploadId" in query:
            return self._continue_upload(request, folder, key, query, is_other)
        if key:
            return self._about_file(request, folder, key)
        if request.method == "HEAD":
            return httpx.Response(200)
        if request.method != "GET":
            # Deleting many files in one request is among these.
            raise S3Error(307)
        if is_other and (slash or query.keys() & {"delimiter", "encoding-type"}):
            raise S3Error(400, "InvalidArgument")
        return list_objects(folder, query, self.faults, repeats_token=not is_other)

    def _authenticate(self, request: httpx.Request) -> None:
        if not (given := _ACCESS_KEY.match(request.headers.get("Authorization", ""))):
            raise S3Error(403, "AccessDenied")
        if (wanted := self._api_key()) and not hmac.compare_digest(given[1].encode(), wanted.encode()):
            raise S3Error(403, "InvalidAccessKeyId")

    def _is_first(self, *occasion: object) -> bool:
        is_first = occasion not in self._played
        self._played.add(occasion)
        return is_first

    def _continue_upload(
        self, request: httpx.Request, folder: Folder, key: str, query: Mapping[str, str], is_other: bool
    ) -> httpx.Response:
        upload = multipart.Upload(folder, key, query["uploadId"])
        if request.method == "PUT":
            part = upload.part(query.get("partNumber", ""))
            if int(part.name) == self.faults.timed_out_part and self._is_first(part):
                raise S3Error(524)
            return self._put(request, folder, part)
        if request.method == "GET":
            return upload.list_parts()
        with self._uploads_lock:
            if request.method == "DELETE":
                upload.abort()
                return httpx.Response(204)
            answer, size = upload.complete(request.content, is_lost=is_other and self._is_first(folder.top, key))
        if size >= self.faults.slow_from_bytes:
            raise S3Error(524)
        return answer

    def _about_file(self, request: httpx.Request, folder: Folder, key: str) -> httpx.Response:
        path = folder.path(key)
        if request.method == "PUT" and "x-amz-copy-source" not in request.headers:
            if not key.endswith("/"):
                return self._put(request, folder, path)
            folder.make(path)
            return httpx.Response(200)
        if request.method == "DELETE":
            with suppress(FileNotFoundError):
                path.rmdir() if key.endswith("/") else path.unlink()
            return httpx.Response(204)
        if request.method not in ("GET", "HEAD"):
            raise S3Error(501, "NotImplemented")
        if request.method == "HEAD" and (not path.exists() or path.stat().st_size >= self.faults.head_denied_from):
            raise S3Error(403)
        if not path.is_file():
            raise S3Error(400, "InvalidArgument")
        return _get(request, folder, path)

    def _put(self, request: httpx.Request, folder: Folder, path: Path) -> httpx.Response:
        """User metadata is dropped."""
        if len(request.content) > self.faults.max_body:
            raise S3Error(413, "EntityTooLarge")
        md5 = hashlib.md5(request.content)
        if request.headers.get("Content-MD5") not in (None, b64encode(md5.digest()).decode()):
            raise S3Error(400, "BadDigest")
        folder.write(path, [request.content], md5.hexdigest())
        return httpx.Response(200, headers={"ETag": f'"{md5.hexdigest()}"'})


def _get(request: httpx.Request, folder: Folder, path: Path) -> httpx.Response:
    status = path.stat()
    start, end = 0, status.st_size
    headers = {"ETag": folder.etag(path), "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
    if asked := _RANGE.fullmatch(request.headers.get("Range", "")):
        first, last = asked.groups()
        start = int(first) if first else max(end - int(last), 0)
        end = min(int(last) + 1, end) if first and last else end
        if start >= end:
            raise S3Error(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
    elif request.headers.get("x-amz-checksum-mode") == "ENABLED":
        headers["x-amz-checksum-sha256"] = b64encode(digest(path, "sha256")).decode()
    headers["Content-Length"] = str(end - start)
    content = pieces_of(path, start, end - start if request.method == "GET" else 0)
    return httpx.Response(206 if asked else 200, headers=headers, content=content)
