"""Writes a file to a volume, and makes sure that it is there.

The gateway has reported success and left no file, and it has reported failure and left a whole one. So only what the
volume holds afterwards counts.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

from runpod_iac._api.errors import TRY_AGAIN, ApiError, UnclearError
from runpod_iac._api.gateway.bucket import Bucket, RefusedError
from runpod_iac._api.gateway.downloading import download
from runpod_iac._api.gateway.entry import Entry, plain_etag
from runpod_iac._api.gateway.listing import UNKNOWN_SIZE, find, stat
from runpod_iac._api.gateway.local_file import MD5, Advance, LocalFile, part_size
from runpod_iac._api.gateway.protocol import Body, name_in
from runpod_iac._polling import Poller
from runpod_iac._threads import ThreadPool

_ATTEMPTS = 3
_LOST_PARTS = ("NoSuchUpload", "InvalidPart")
_APPEAR_SECONDS = 2
_JOIN_SECONDS = 15
_JOIN_BYTES_PER_SECOND = 20_000_000
_PARTS_AT_ONCE = 8
# Files share this limit. With more parts on a slow line, each would take long enough for Runpod's proxy to end it.
_part_slots = threading.BoundedSemaphore(_PARTS_AT_ONCE)


def upload(bucket: Bucket, file: LocalFile, key: str, advance: Advance) -> None:
    """Send a file until the volume is seen to hold it."""
    if not file.is_small:
        _abort_earlier_uploads(bucket, key)
    for _ in range(_ATTEMPTS):
        if file.is_small:
            put(bucket, file, key, advance)
            if appears(bucket, file, key, is_written=True):
                return
        elif _upload_in_parts(bucket, file, key, advance):
            return
    raise ApiError(
        f"Runpod's S3 gateway took it {_ATTEMPTS} times, but the volume does not hold it",
        "Check that the volume has free space, which for a large file must be twice its size, and try again.",
    )


def put(bucket: Bucket, file: LocalFile, key: str, advance: Advance) -> None:
    """Send a small file in one request. The caller must verify it."""
    body = file.body(0, file.size, advance)
    file.ensure_unchanged()
    bucket.call("PutObject", body, Key=key)
    file.ensure_unchanged()


def make_folder(bucket: Bucket, key: str) -> bool:
    """Make an empty folder, and return whether it is there."""
    try:
        bucket.call("PutObject", Body.of(b""), Key=f"{key}/")
    except RefusedError:
        # A volume is a file system, so a folder stays when its last file is removed.
        bucket.call("PutObject", Body.of(b""), Key=f"{key}/.rpctl-empty")
        bucket.call("DeleteObject", Key=f"{key}/.rpctl-empty")
    return bool((found := find(bucket, key)) and found.is_folder)


def appears(bucket: Bucket, file: LocalFile, key: str, *, is_written: bool) -> bool:
    """Whether the volume holds the file. Unless it `is_written`, the gateway gets time to finish it."""
    to_join = min(_JOIN_SECONDS + file.size / _JOIN_BYTES_PER_SECOND, bucket.api.wait_timeout)
    found: Entry | None = None
    for _ in Poller(bucket.api, _APPEAR_SECONDS if is_written else to_join):
        if file.matches(found := find(bucket, key)):
            return True
        if found and found.size == file.size and is_written:
            break
    # An ETag of another kind proves nothing either way, so the file is read back.
    if not found or found.is_folder or found.size not in (file.size, UNKNOWN_SIZE):
        return False
    return download(bucket, found._replace(etag=""), None, lambda count: None).md5 == file.md5(0, file.size)


def _upload_in_parts(bucket: Bucket, file: LocalFile, key: str, advance: Advance) -> bool:
    started = bucket.call("CreateMultipartUpload", needs=["UploadId"], Key=key)
    upload = {"Key": key, "UploadId": started["UploadId"]}
    try:
        parts = _send_parts(bucket, file, upload, advance)
        file.ensure_unchanged()
        return appears(bucket, file, key, is_written=_join(bucket, file, upload, parts))
    except RefusedError as error:
        if error.code in _LOST_PARTS:
            return False
        raise
    finally:
        # Parts take up the volume's space, and have been seen to stay even after a success.
        _abort(bucket.unstoppable(), upload)


def _send_parts(bucket: Bucket, file: LocalFile, upload: dict[str, Any], advance: Advance) -> list[dict[str, object]]:
    has_failed = threading.Event()

    def send(number: int, start: int, length: int) -> dict[str, object]:
        with _part_slots:
            if has_failed.is_set():
                return {}
            try:
                body = file.body(start, length, advance)
                return {"PartNumber": number, "ETag": bucket.retrying(lambda: attempt(number, body))}
            except BaseException:
                has_failed.set()
                raise

    def attempt(number: int, body: Body) -> str:
        file.ensure_unchanged()
        etag: str = bucket.send("UploadPart", body, PartNumber=number, **upload)["ETag"]
        if MD5.fullmatch(plain_etag(etag)) and plain_etag(etag) != body.md5.hex():
            raise UnclearError("a part was damaged on its way to Runpod's S3 gateway", TRY_AGAIN)
        return etag

    # Leaving the pool waits for the parts in flight. One that arrived after the abort would stay on the volume.
    with ThreadPool(_PARTS_AT_ONCE) as pool:
        parts = enumerate(file.parts(part_size(file.size)), 1)
        return [each.result() for each in [pool.submit(send, number, *part) for number, part in parts]]


def _join(bucket: Bucket, file: LocalFile, upload: dict[str, Any], parts: list[dict[str, object]]) -> bool:
    """Ask for the parts to be joined. False means that the gateway may still be at it, after its proxy gave up."""
    is_in_doubt = False

    def attempt() -> None:
        nonlocal is_in_doubt
        if is_in_doubt and file.matches(stat(bucket, upload["Key"])):
            return
        try:
            bucket.send("CompleteMultipartUpload", is_slow=True, MultipartUpload={"Parts": parts}, **upload)
        except UnclearError:
            is_in_doubt = True
            raise

    try:
        bucket.retrying(attempt)
    except UnclearError:
        return False
    except RefusedError as error:
        if error.code not in _LOST_PARTS and not is_in_doubt:
            raise
        return not is_in_doubt
    return True


def _abort(bucket: Bucket, upload: dict[str, Any]) -> None:
    try:
        bucket.call("AbortMultipartUpload", is_slow=True, **upload)
    except ApiError as error:
        if error.status not in (400, 404):
            bucket.api.say(f"Parts of {upload['Key']} may stay on the volume until it is copied again: {error.message}")


def _abort_earlier_uploads(bucket: Bucket, key: str) -> None:
    """Remove the parts that a killed run left. If that run is still alive, it starts its file again."""
    with suppress(RefusedError, UnclearError):
        answer = bucket.call("ListMultipartUploads", needs=["ResponseMetadata"], Prefix=key)
        for each in answer.get("Uploads", ()):
            if name_in(each.get("Key", "")) == key and "UploadId" in each:
                _abort(bucket, {"Key": key, "UploadId": each["UploadId"]})
