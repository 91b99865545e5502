"""Finds out what is on a volume.

Gateways differ. One repeats its continuation token in a recursive listing, and lists one level at a time without
fault. Another refuses to list one level. Neither answers HEAD truthfully, so that is never sent.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_plus

import httpx

from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.gateway.bucket import Bucket, RefusedError
from runpod_iac._api.gateway.entry import Entry, plain_etag
from runpod_iac._api.gateway.protocol import name_in
from runpod_iac._api.times import parse_datetime
from runpod_iac._polling import Poller
from runpod_iac._threads import ThreadPool

PARTS_FOLDER = ".s3compat_uploads"
"""Where the gateway keeps the parts of unfinished uploads. It is left out of every listing."""

UNKNOWN_SIZE = -1
_STUCK_SECONDS = 30
_FOLDERS_AT_ONCE = 8
_MAX_PATH_LENGTH = 4096
_CHECKSUM = re.compile(r"[0-9a-f]{32}(-[0-9]+)?")
_LISTING_ELEMENTS = ("Name", "IsTruncated", "KeyCount", "Contents", "CommonPrefixes")

Rows = dict[str, Entry]
"""The entries of a listing by their keys. A folder's key ends in a slash."""


class _StuckError(ApiError):
    def __init__(self) -> None:
        super().__init__(
            "Runpod's S3 gateway keeps repeating one page of the listing",
            "It does so while it computes the checksums of files that a pod wrote. Try again in a few minutes.",
        )


def stat(bucket: Bucket, key: str) -> Entry | None:
    """Ask for a file's first byte. None may also stand for a folder, or for a key that is denied."""

    def attempt() -> Entry | None:
        try:
            with bucket.open("GetObject", Key=key, Range="bytes=0-0") as response:
                if response.status_code == 206:
                    response.read()  # This keeps the connection for the next request.
                return _entry_of(key, response)
        except RefusedError as error:
            if error.status == 416:
                return Entry(key)
            if error.may_mean_missing:
                return None
            raise

    return bucket.retrying(attempt)


def _entry_of(key: str, response: httpx.Response) -> Entry:
    """The file that a whole or a ranged GET is about."""
    length = response.headers.get("Content-Range" if response.status_code == 206 else "Content-Length", "")
    size = re.search(r"[0-9]{1,18}\Z", length)
    etag, modified = (
        plain_etag(response.headers.get("ETag", "")),
        parse_datetime(response.headers.get("Last-Modified", "")),
    )
    return Entry(key, int(size[0]) if size else UNKNOWN_SIZE, etag, modified)


def find(bucket: Bucket, key: str) -> Entry | None:
    """The file or the folder at a key. It lists as little as it can, because a listing may take minutes."""
    if not key:
        return Entry(key, is_folder=True)
    file = stat(bucket, key)
    if file and file.size > 0 and _CHECKSUM.fullmatch(file.etag):
        return file
    # A gateway may serve a folder as an empty file, and may tell a file's MD5 only in a listing.
    if _has_rows(bucket, f"{key}/"):
        return Entry(key, is_folder=True)
    rows = _rows_if_any(bucket, key)
    return rows.get(key) or (Entry(key, is_folder=True) if f"{key}/" in rows else file)


def entries(bucket: Bucket, folder: str, *, recursive: bool) -> list[Entry]:
    """What a folder holds, by path. A recursive listing has each folder before what is in it.

    A folder that the gateway refuses to list is an error. Taking it for empty would make a copy look whole.
    """
    prefix = f"{folder}/" if folder else ""
    found: dict[str, Entry] = {}
    for key, row in (_all_levels if recursive else _one_level)(bucket, prefix).items():
        path = key[len(prefix) :].removesuffix("/")
        if not path or PARTS_FOLDER in (names := path.split("/")):
            continue
        for depth in range(1, len(names) + row.is_folder):
            parent = "/".join(names[:depth])
            if parent and (recursive or depth == 1):
                found[f"{parent}/"] = Entry(parent, is_folder=True)
        if not row.is_folder and (recursive or len(names) == 1):
            found[path] = row._replace(path=path)
    whole = (entry for key, entry in found.items() if entry.size or f"{key}/" not in found)
    return sorted(whole, key=lambda entry: entry.path.split("/"))


def _has_rows(bucket: Bucket, prefix: str) -> bool:
    with suppress(RefusedError):
        return bool(_page(bucket, {"Prefix": prefix, "MaxKeys": 1})[0])
    return bool(_rows_if_any(bucket, prefix))


def _rows_if_any(bucket: Bucket, prefix: str) -> Rows:
    """The gateway may refuse to list a prefix that names nothing."""
    try:
        return _one_level(bucket, prefix)
    except RefusedError as error:
        if error.may_mean_missing and error.status != 403:
            return {}
        raise


def _one_level(bucket: Bucket, prefix: str) -> Rows:
    """The rows directly under a prefix. From a gateway that takes no delimiter, all those below come too."""
    if bucket.takes_delimiter:
        try:
            return _rows(bucket, prefix, Delimiter="/")
        except RefusedError as error:
            if not (error.may_mean_missing or error.status == 501):
                raise
    if rows := _rows(bucket, prefix):
        bucket.takes_delimiter = False
    return rows


def _all_levels(bucket: Bucket, prefix: str) -> Rows:
    if not bucket.takes_delimiter:
        return _rows(bucket, prefix)
    # One request lists a thousand files at any depth, so that is tried first.
    with suppress(ApiError):
        return _rows(bucket, prefix, patience=0)
    rows: Rows = {}
    folders = [prefix]
    with ThreadPool(_FOLDERS_AT_ONCE) as pool:
        while folders:
            levels = list(pool.map(lambda folder: _one_level(bucket, folder), folders))
            new = {key: row for level in levels for key, row in level.items() if key not in rows}
            rows |= new
            folders = [key for key in new if bucket.takes_delimiter and _is_worth_listing(key, prefix)]
    return rows


def _is_worth_listing(key: str, top: str) -> bool:
    *names, last = key[len(top) :].split("/")
    is_folder = bool(names) and not last
    return is_folder and len(key) < _MAX_PATH_LENGTH and not {"", ".", "..", PARTS_FOLDER}.intersection(names)


def _rows(bucket: Bucket, prefix: str, patience: float = _STUCK_SECONDS, **params: str) -> Rows:
    """Every page of one listing, or an error. Part of a listing would make a copy look whole when it is not."""
    rows: Rows = {}
    place: dict[str, str] = {}
    tokens: set[str] = set()
    waiting = Poller(bucket.api, patience)
    while True:
        try:
            page, token = _page(bucket, {"Prefix": prefix, **params, **place})
        except RefusedError as error:
            if place:
                raise ApiError(error.message, error.remedy, error.status) from None
            raise
        if page.keys() - rows.keys():
            waiting = Poller(bucket.api, patience)
        elif waiting.is_over and token is not None:
            raise _StuckError
        rows |= page
        if token is None:
            return rows
        if token and token not in tokens:
            tokens.add(token)
            place = {"ContinuationToken": token}
            continue
        if not waiting.wait():
            raise _StuckError
        # The token may work after the pause. In turn with it, the listing is continued after its last key.
        uses_token = token and ("StartAfter" in place or not rows)
        place = {"ContinuationToken": token} if uses_token else {"StartAfter": max(rows, default=prefix)}


def _page(bucket: Bucket, params: dict[str, Any]) -> tuple[Rows, str | None]:
    """One page, and the token of the next. That is None after the last page, and empty if the gateway gave none."""

    def ask(**more: Any) -> tuple[Rows, str | None]:
        answer = bucket.send("ListObjectsV2", needs=_LISTING_ELEMENTS, is_slow=True, **params, **more)
        token = name_in(answer.get("NextContinuationToken", ""))
        return {row.path: row for row in _rows_in(answer)}, token if answer.get("IsTruncated", bool(token)) else None

    def attempt() -> tuple[Rows, str | None]:
        # Not every gateway can encode names. So that is asked for only when a server may have met a character that
        # XML cannot hold, and has failed or put another in its place.
        try:
            page = ask()
        except UnclearError as error:
            if error.status == 500:
                with suppress(RefusedError):
                    return ask(EncodingType="url")
            raise
        if any("\ufffd" in key for key in page[0]):
            with suppress(RefusedError):
                return ask(EncodingType="url")
        return page

    rows, token = bucket.retrying(attempt)
    return {key: row for key, row in rows.items() if key.startswith(params["Prefix"])}, token


def _rows_in(answer: dict[str, Any]) -> Iterator[Entry]:
    for row in (*answer.get("Contents", ()), *answer.get("CommonPrefixes", ())):
        key = name_in(row.get("Key") or row.get("Prefix", ""))
        if answer.get("EncodingType") == "url":
            key = unquote_plus(key, errors="surrogateescape")
        etag, modified = plain_etag(row.get("ETag", "")), parse_datetime(row.get("LastModified", ""))
        yield Entry(key, row.get("Size", 0), etag, modified, key.endswith("/"))
