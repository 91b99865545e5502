"""Files on network volumes, through Runpod's S3 gateway.

The gateway is not quite S3. It refuses HEAD, may report a missing file as a bad request, and refuses many forms of
listing. So this uses only plain GET, PUT and DELETE, which is too little to be worth an S3 library.
"""

from __future__ import annotations

import hashlib
import hmac
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

import httpx

from runpod_iac._api.client import Api, Limits
from runpod_iac._api.credentials import may_carry_key
from runpod_iac._api.errors import TRY_AGAIN, ApiError, UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._polling import Poller

_KEYS = ("RUNPOD_S3_ACCESS_KEY_ID", "RUNPOD_S3_SECRET_ACCESS_KEY")
_URL = "RPCTL_VOLUME_S3_URL"
_MAKE_KEYS = "Make an S3 API key under Settings in Runpod's console, and set {} and {}.".format(*_KEYS)
_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
_ATTEMPTS = 4
_MIN_UPLOAD_SPEED = 50_000
"""In bytes per second. An upload's deadline allows for this speed."""


class VolumeFile(NamedTuple):
    """One file on one network volume."""

    volume: str
    data_center: str
    key: str
    """Its path from the top of the volume, in characters that need no escaping in a URL."""


class VolumeFiles(Protocol):
    """Reads and writes files on volumes. Each call may be repeated safely."""

    def ensure_usable(self) -> None:
        """Raise if the settings are missing or malformed. It sends nothing."""

    def size(self, api: Api, file: VolumeFile) -> int | None:
        """None if the file is not there."""

    def put(self, api: Api, file: VolumeFile, data: bytes) -> None: ...

    def delete(self, api: Api, file: VolumeFile) -> None: ...


class _Answer(NamedTuple):
    status: int
    code: str
    """S3's name for the error, if it gave one."""
    headers: httpx.Headers


class Gateway:
    """The files of real volumes."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        # CI passes a secret that is not set as an empty variable, and a pasted one often ends in a line break.
        self._keys = [environ.get(name, "").strip() for name in _KEYS]
        self._url = environ.get(_URL, "").strip().rstrip("/")

    def ensure_usable(self) -> None:
        if missing := [name for name, key in zip(_KEYS, self._keys, strict=True) if not key]:
            raise RpctlError(f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} not set", _MAKE_KEYS)
        for name, key in zip(_KEYS, self._keys, strict=True):
            if not re.fullmatch(r"[!-~]+", key):
                raise RpctlError(f"{name} holds a space or a character outside ASCII", "Copy its value again.")
        if self._url and not _is_safe_url(self._url):
            remedy = "Write it as `https://HOST[:PORT]`. Plain HTTP is allowed on loopback only."
            raise RpctlError(f"{_URL} is not a URL that code can be sent to", remedy)

    def size(self, api: Api, file: VolumeFile) -> int | None:
        answer = self._send(api, "GET", file, headers={"Range": "bytes=0-0", "Accept-Encoding": "identity"})
        if answer.status in (200, 206):
            length = answer.headers.get("Content-Range" if answer.status == 206 else "Content-Length", "")
            # A gateway that does not tell the size has still shown that the file is there.
            return int(size[0]) if (size := re.search(r"[0-9]{1,18}\Z", length)) else -1
        # If a 403 is about the key and not the file, the upload that follows says so.
        if answer.status in (400, 403, 404, 416) and answer.code not in (*_BAD_KEYS, "RequestTimeTooSkewed"):
            return None
        raise _refusal(answer)

    def put(self, api: Api, file: VolumeFile, data: bytes) -> None:
        answer = self._send(api, "PUT", file, data)
        if answer.status not in (200, 201, 204) or answer.code:
            raise _refusal(answer)

    def delete(self, api: Api, file: VolumeFile) -> None:
        answer = self._send(api, "DELETE", file)
        if answer.status not in (200, 202, 204, 404) and not (answer.status == 400 and self.size(api, file) is None):
            raise _refusal(answer)

    def _send(
        self, api: Api, method: str, file: VolumeFile, data: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> _Answer:
        self.ensure_usable()
        region = file.data_center.lower()
        if not re.fullmatch(r"[a-z0-9-]+", region) or not re.fullmatch(r"[\w-]+", file.volume, re.ASCII):
            raise ApiError(f"Runpod does not say where the volume {file.volume} is", TRY_AGAIN)
        url = httpx.URL(f"{self._url or f'https://s3api-{region}.runpod.io'}/{file.volume}/{file.key}")
        limits = Limits(seconds=api.request_timeout + len(data) / _MIN_UPLOAD_SPEED, size=math.inf)
        retries, payload_hash = Poller(api, jitter=True), hashlib.sha256(data).hexdigest()
        while True:
            signed = {**self._signature(method, url, region, payload_hash), **(headers or {})}
            try:
                with api.exchange(method, str(url), data or None, headers=signed, limits=limits, with_key=False) as got:
                    is_the_file = method == "GET" and got.is_success
                    text = b"" if is_the_file else next(got.iter_bytes(4096), b"")
                code = re.search(rb"<Code>([A-Za-z]{1,60})</Code>", text)
                answer = _Answer(got.status_code, code[1].decode() if code else "", got.headers)
                if answer.status < 500 and answer.status not in (408, 429):
                    return answer
                raise UnclearError(f"Runpod's S3 gateway answered {answer.status}", TRY_AGAIN, answer.status)
            except UnclearError as error:
                if retries.turns + 1 == _ATTEMPTS:
                    remedy = (
                        f"Try again. Not every data centre has an S3 gateway, so check that {file.data_center} does."
                    )
                    raise UnclearError(error.message, remedy, error.status) from None
                retries.wait()

    def _signature(self, method: str, url: httpx.URL, region: str, payload_hash: str) -> dict[str, str]:
        """The headers of AWS Signature Version 4. Only those that no proxy changes are signed."""
        time = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
        headers = {"host": url.netloc.decode(), "x-amz-content-sha256": payload_hash, "x-amz-date": time}
        names, scope = ";".join(headers), [time[:8], region, "s3", "aws4_request"]
        lines = (f"{name}:{value}" for name, value in headers.items())
        request = "\n".join([method, url.raw_path.decode(), "", *lines, "", names, payload_hash])
        text = "\n".join(["AWS4-HMAC-SHA256", time, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
        key_id, secret = self._keys
        key = f"AWS4{secret}".encode()
        for part in [*scope, text]:
            key = hmac.digest(key, part.encode(), "sha256")
        parts = f"Credential={'/'.join([key_id, *scope])}, SignedHeaders={names}, Signature={key.hex()}"
        return headers | {"Authorization": f"AWS4-HMAC-SHA256 {parts}"}


def _is_safe_url(url: str) -> bool:
    with suppress(httpx.InvalidURL, ValueError):
        is_plain = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", url, re.ASCII)
        return bool(is_plain and httpx.URL(url).host and may_carry_key(url))
    return False


def _refusal(answer: _Answer) -> ApiError:
    """Build the error for a refusal. It never quotes the gateway's text, which may echo the access key."""
    said = " ".join(filter(None, [str(answer.status), answer.code]))
    if answer.code == "RequestTimeTooSkewed":
        remedy = "Set this machine's clock."
    elif answer.status in (401, 403):
        remedy = f"Check that {' and '.join(_KEYS)} are an S3 API key of this account. The API key will not do."
    elif answer.status == 404:
        remedy = "Check that the volume exists, and that its data centre has an S3 gateway."
    else:
        remedy = "Check that the volume has free space, and try again."
    return ApiError(f"Runpod's S3 gateway answered {said}", remedy, answer.status)
