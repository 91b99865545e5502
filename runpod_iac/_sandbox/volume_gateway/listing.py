"""ListObjects and ListObjectsV2."""

from __future__ import annotations

import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus

import httpx

from runpod_iac._sandbox.call import timestamp
from runpod_iac._sandbox.volume_gateway.answers import S3Error, document
from runpod_iac._sandbox.volume_gateway.faults import Faults
from runpod_iac._sandbox.volume_gateway.folder import Folder


def list_objects(folder: Folder, query: Mapping[str, str], faults: Faults, *, repeats_token: bool) -> httpx.Response:
    prefix, recursive, token = query.get("prefix", ""), not query.get("delimiter"), query.get("continuation-token")
    after = os.fsdecode(b64decode(token)) if token else query.get("start-after") or query.get("marker", "")
    keys = sorted(key for key in folder.keys(prefix, recursive=recursive) if key > after)
    size = min(int(query.get("max-keys", faults.page_size)), faults.page_size)
    page, has_more = keys[:size], len(keys) > size > 0
    _compute_etags(folder, keys if size == faults.page_size else page, faults)
    next_token = b64encode(os.fsencode(page[-1])).decode() if has_more else None
    if token and recursive and repeats_token:
        has_more, next_token = True, token

    def shown(key: str) -> str:
        return quote_plus(os.fsencode(key), safe="/") if "encoding-type" in query else key

    fields: list[tuple[str, Any]] = [
        ("Name", folder.top.name),
        ("Prefix", shown(prefix)),
        ("EncodingType", query.get("encoding-type")),
        ("KeyCount", len(page)),
        ("IsTruncated", has_more),
        ("NextContinuationToken", next_token),
        ("NextMarker", shown(page[-1]) if has_more and page and "list-type" not in query else None),
    ]
    for key in page:
        if key.endswith("/") and not recursive and key != prefix:
            fields.append(("CommonPrefixes", [("Prefix", shown(key))]))
        else:
            # A worker may remove the file meanwhile.
            with suppress(FileNotFoundError):
                fields.append(("Contents", [("Key", shown(key)), *_details(folder, key)]))
    return document("ListBucketResult", fields)


def _details(folder: Folder, key: str) -> list[tuple[str, Any]]:
    status, is_file = (path := folder.top / key).stat(), not key.endswith("/")
    return [
        ("LastModified", timestamp(status.st_mtime)),
        ("ETag", folder.etag(path) if is_file else None),
        ("Size", status.st_size if is_file else 0),
    ]


def _compute_etags(folder: Folder, keys: list[str], faults: Faults) -> None:
    """Checksum the files that came through a mount. If there are many, the proxy gives up before that is done."""
    sizes = []
    for path in (folder.top / key for key in keys if not key.endswith("/")):
        with suppress(FileNotFoundError):
            if not folder.has_etag(path):
                folder.etag(path)
                sizes.append(path.stat().st_size)
    if len(sizes) > faults.slow_from_files or sum(sizes) > faults.slow_from_bytes:
        raise S3Error(524)
