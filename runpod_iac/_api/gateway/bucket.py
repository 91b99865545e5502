"""Sends S3 requests about one volume, and repeats those that may go better a second time."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from runpod_iac._api.bodies import MIB
from runpod_iac._api.client import WRITE_GRACE, Api, Limits
from runpod_iac._api.errors import TRY_AGAIN, ApiError, UnclearError
from runpod_iac._api.gateway import protocol
from runpod_iac._api.gateway.access import DATA_CENTERS, KEY_NAMES, Access, no_gateway
from runpod_iac._api.gateway.protocol import Body
from runpod_iac._polling import Poller

T = TypeVar("T")

_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "RequestTimeTooSkewed")
_PASSING = ("InternalError", "SlowDown", "RequestTimeout", "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch")
_ABOUT_A_FILE = ("NoSuchKey", "InvalidArgument", "InvalidRange")
_FULL = 507
_DENIED_ATTEMPTS = 3
_MAX_XML_BYTES = 32 * MIB
_ERROR = re.compile(rb"<Error[\s>].*?<Code>([A-Za-z0-9]{1,60})</Code>", re.DOTALL)


class RefusedError(ApiError):
    """The gateway said no. The message never quotes its text, which may echo the access key."""

    def __init__(self, status: int, code: str) -> None:
        if code == "RequestTimeTooSkewed":
            remedy = "Set this machine's clock."
        elif status in (401, 403):
            remedy = f"Check that {' and '.join(KEY_NAMES)} are an S3 API key of this account. The API key will not do."
        elif status == 404:
            remedy = "Check that the volume and the file exist. The gateway takes a moment to learn of a new volume."
        elif code == "InvalidArgument":
            remedy = "Check the path. The gateway refuses some names, which only a pod that mounts the volume can use."
        else:
            remedy = "Check that the volume has free space, and try again."
        super().__init__(f"Runpod's S3 gateway answered {status} {code}".rstrip(), remedy, status)
        self.code = code

    @property
    def may_mean_missing(self) -> bool:
        """The gateway reports a missing file as any of these."""
        return self.status in (400, 403, 404) and self.code not in (*_BAD_KEYS, "NoSuchBucket")


class Bucket:
    """One volume, as the gateway shows it. It is safe to share between threads."""

    def __init__(self, api: Api, access: Access, volume: str, data_center: str, attempts: int) -> None:
        access.ensure_usable()
        if not re.fullmatch(r"[A-Za-z0-9-]+", data_center) or not re.fullmatch(r"[\w-]+", volume, re.ASCII):
            raise ApiError(f"Runpod does not say where the volume {volume} is", TRY_AGAIN)
        self.api = api
        self.takes_delimiter = True
        """Some gateways list one level at a time, and others refuse to. A listing finds out which this is."""
        self._volume = volume
        self._data_center = data_center
        self._url = access.url(data_center)
        key_id, secret = access.keys
        self._signer = protocol.Signer(key_id, secret, data_center.lower())
        self._attempts = attempts
        self._is_known_to_exist = data_center.upper() in DATA_CENTERS

    def unstoppable(self) -> Bucket:
        """Return a copy for cleaning up, which a stop does not end and which soon gives up."""
        view = copy.copy(self)
        view.api, view._attempts = self.api.stopped_by(None), _DENIED_ATTEMPTS
        return view

    @contextmanager
    def open(
        self, operation: str, body: Body | None = None, *, is_slow: bool = False, **params: Any
    ) -> Iterator[httpx.Response]:
        """Send a request once, and yield its successful response. A transfer may take any time while it moves.

        `is_slow` is for a request that the gateway answers only after it has read through whole files.
        """
        method, url, headers, content = protocol.request(
            self._url, self._signer, operation, {"Bucket": self._volume, **params}, body
        )
        idle = max(self.api.request_timeout, self.api.wait_timeout if is_slow else 0)
        is_transfer = body or operation == "GetObject"
        limits = Limits(math.inf if is_transfer else idle, idle, math.inf, 0 if method == "GET" else WRITE_GRACE)
        with self.api.exchange(method, url, content or None, headers=headers, limits=limits, with_key=False) as got:
            if not got.is_success:
                error = _failure(got.status_code, next(got.iter_bytes(4096), b""))
                self._is_known_to_exist |= isinstance(error, RefusedError) and error.code in _ABOUT_A_FILE
                raise error
            self._is_known_to_exist = True
            yield got

    def send(
        self, operation: str, body: Body | None = None, *, needs: Sequence[str] = (), **params: Any
    ) -> dict[str, Any]:
        """Send a request once. Returns its ETag, or with `needs` its XML, which must have one of those elements."""
        with self.open(operation, body, **params) as response:
            xml = bytearray()
            for piece in response.iter_bytes():
                xml += piece
                if len(xml) > _MAX_XML_BYTES:
                    raise UnclearError("the answer of Runpod's S3 gateway does not end", TRY_AGAIN)
        # S3 sends its status before a long operation has ended, so an error can follow a 200.
        if _ERROR.search(xml, 0, 4096):
            raise _failure(response.status_code, bytes(xml))
        if not needs:
            return {"ETag": response.headers.get("ETag", "")}
        answer = protocol.parse(operation, bytes(xml)) or {}
        if not answer.keys() & needs:
            raise UnclearError("the answer of Runpod's S3 gateway broke off", TRY_AGAIN)
        return answer

    def call(self, operation: str, body: Body | None = None, **params: Any) -> dict[str, Any]:
        """Like `send`, for a request that is safe to repeat."""
        return self.retrying(lambda: self.send(operation, body, **params))

    def retrying(self, attempt: Callable[[], T]) -> T:
        retries = Poller(self.api, jitter=True)
        while True:
            try:
                return attempt()
            except ApiError as error:
                if retries.turns + 1 < self._attempts_after(error):
                    retries.wait()
                elif self._is_known_to_exist or (isinstance(error, RefusedError) and error.code in _BAD_KEYS):
                    raise
                else:
                    raise no_gateway(self._data_center, error.status) from None

    def _attempts_after(self, error: ApiError) -> int:
        if isinstance(error, UnclearError):
            return self._attempts if self._is_known_to_exist else _DENIED_ATTEMPTS
        # Under load the gateway now and then denies a request that it allows a moment later.
        return _DENIED_ATTEMPTS if isinstance(error, RefusedError) and error.code == "AccessDenied" else 1


def _failure(status: int, text: bytes) -> ApiError:
    refusal = RefusedError(status, found[1].decode() if (found := _ERROR.search(text)) else "")
    if (status >= 500 and status not in (501, _FULL)) or status in (408, 429) or refusal.code in _PASSING:
        # A full volume shows as a server's error too, since the gateway does not check for room first.
        return UnclearError(refusal.message, "Try again, and check that the volume has free space.", status)
    return refusal
