"""Objects in an S3 bucket, through obstore, with failures put in a user's words."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from runpod_iac._errors import StateError
from runpod_iac._state.stores.s3.network import network_options
from runpod_iac._state.stores.s3.settings import Settings, read_settings

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode
    from obstore.store import RetryConfig, S3Store

T = TypeVar("T")

# By default obstore retries for three minutes, which is longer than a lease.
RETRIES: RetryConfig = {
    "max_retries": 5,
    "retry_timeout": timedelta(seconds=6),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=2), "base": 2},
}
CONNECT_TIMEOUT = timedelta(seconds=4)
REQUEST_TIMEOUT = timedelta(seconds=10)
READ_SECONDS = 30.0
"""The time limit for a whole read or listing, including its retries and its pages."""

MAX_OBJECT_BYTES = 256 * 1024 * 1024
MAX_LISTED = 50_000
_SIGNAL_CHECK_SECONDS = 0.1
_RESENDS = 3
_RESEND_WITHIN_SECONDS = 2

_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "ExpiredToken"}
_WRONG_REGION = {"AuthorizationHeaderMalformed", "PermanentRedirect", "InvalidRegion", "InvalidRegionName"}
_CHECK_NETWORK = "Check the network, the proxy, AWS_ENDPOINT_URL and AWS_REGION."
_USE_ANOTHER_STORE = "Keep the state in a store with conditional writes, such as AWS S3, Cloudflare R2 or recent MinIO."


class Stored(NamedTuple):
    """One version of an object."""

    data: bytes
    etag: str
    modified: float
    """When it was written, in whole seconds by the store's clock."""


class Bucket:
    """Reads and writes objects by key. Every call is bounded in time, and every failure is a StateError."""

    def __init__(self, name: str, environ: Mapping[str, str], *, transfer_seconds: float = 0) -> None:
        """`transfer_seconds` is added to every time limit, for large objects."""
        self.name = name
        self._transfer_seconds = transfer_seconds
        self._environ = environ

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def get(self, key: str) -> Stored | None:
        return self._read("read", key, lambda: self._fetch(key))

    def _fetch(self, key: str) -> Stored | None:
        try:
            result = self._client.get(key)
        except FileNotFoundError as error:
            # A missing bucket or a wrong endpoint is a 404 too, and must never pass for "no state".
            if _error_code(str(error)) != "NoSuchKey":
                self._list(key)
            return None
        meta, data = result.meta, bytearray()
        self._refuse_if_too_large("read", key, meta["size"])
        for piece in result.stream(min_chunk_size=1024 * 1024):
            data += piece
            self._refuse_if_too_large("read", key, len(data))
        return Stored(bytes(data), meta["e_tag"] or "", meta["last_modified"].timestamp())

    def _refuse_if_too_large(self, verb: str, key: str, size: int) -> None:
        if size > MAX_OBJECT_BYTES:
            raise StateError(
                f"Cannot {verb} {self.url(key)}: it is larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB.",
                "Check that the location is this stack's. A stack that large must be split.",
            )

    def _read(self, verb: str, key: str, read: Callable[[], T]) -> T:
        """Run a read in its own thread, because a call into obstore ignores signals and may follow pages for ever.

        Writes do not use a thread, since an abandoned write could land after the lock has been released.
        """
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                with self._explaining_errors(verb, key):
                    outcome.set_result(read())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        seconds = READ_SECONDS + self._transfer_seconds
        deadline = time.monotonic() + seconds
        # A signal that comes just before a wait, or to another thread, is handled only when that wait ends.
        while not wait([outcome], _SIGNAL_CHECK_SECONDS).done:
            if time.monotonic() >= deadline:
                raise StateError(
                    f"Cannot {verb} {self.url(key)}: the store's answer had not ended after {seconds:g}s.",
                    _CHECK_NETWORK,
                )
        return outcome.result()

    def put(self, key: str, data: bytes) -> None:
        self._refuse_if_too_large("write", key, len(data))
        with self._explaining_errors("write", key):
            self._client.put(key, data, use_multipart=False)

    def swap(self, key: str, data: bytes, replaces: str | None) -> str | None:
        """Write only over the object whose ETag is `replaces`, or with None only if there is no object.

        Returns the new ETag, or None if the object is another. A write whose answer is lost shows as a failure, or
        as a refusal of obstore's resend, so reading back decides.
        """
        self._refuse_if_too_large("write", key, len(data))
        try:
            return self._put_if(key, data, replaces) or self._etag_if_it_holds(key, data)
        except StateError:
            with suppress(StateError):
                if etag := self._etag_if_it_holds(key, data):
                    return etag
            raise

    def delete(self, key: str) -> None:
        with self._explaining_errors("remove", key), suppress(FileNotFoundError):
            self._client.delete(key)

    def etags(self, folder: str) -> dict[str, str]:
        """The ETag of each object directly under `folder`, by the last part of its key."""
        folder = folder.rstrip("/")
        listing = self._read("list", folder, lambda: self._list(folder))
        found = ((meta["path"].rpartition("/"), meta["e_tag"] or "") for meta in listing)
        return {name: etag for (parent, _, name), etag in found if parent == folder}

    def _list(self, folder: str) -> list[ObjectMeta]:
        """Everything under `folder`, at any depth. Only this form of listing can be broken off between pages."""
        found: list[ObjectMeta] = []
        for page in self._client.list(folder, chunk_size=1000):
            found += page
            if len(found) > MAX_LISTED:
                raise StateError(
                    f"Cannot list {self.url(folder)}: it holds more than {MAX_LISTED:,} objects.",
                    "Give the state a prefix of its own.",
                )
        return found

    def folders(self, folder: str) -> list[str]:
        """The names of the folders directly under `folder`, which is empty for the top of the bucket."""
        listing = self._read("list", folder, lambda: self._client.list_with_delimiter(folder.rstrip("/") or None))
        return [prefix.rstrip("/").rpartition("/")[2] for prefix in listing["common_prefixes"]]

    def probe(self, key_prefix: str) -> float:
        """Refuse a store that ignores conditions. Returns the time by the store's clock."""
        key = key_prefix + os.urandom(8).hex()
        first = self.swap(key, b"first", None)
        try:
            second = first and self.swap(key, b"second", first)
            if not second:
                raise self._unsafe("refuses conditional writes that it should accept")
            if self._put_if(key, b"over an existing object", None):
                raise self._unsafe("ignores If-None-Match")
            if self._put_if(key, b"over a newer object", first):
                raise self._unsafe("ignores If-Match")
            stored = self.get(key)
            if stored is None or stored.etag != second:
                raise self._unsafe("does not read back what was just written")
            return stored.modified
        finally:
            with suppress(StateError):
                self.delete(key)

    def _put_if(self, key: str, data: bytes, replaces: str | None) -> str | None:
        with self._explaining_errors("write", key):
            from obstore.exceptions import AlreadyExistsError, GenericError, PreconditionError

            def send() -> str | None:
                mode: PutMode = "create" if replaces is None else {"e_tag": replaces}
                with suppress(AlreadyExistsError, PreconditionError):
                    return self._client.put(key, data, mode=mode)["e_tag"]
                return None

            # obstore does not resend a conditional PUT whose connection breaks, and MinIO hangs up after a 412.
            # The condition makes resending safe.
            too_slow = time.monotonic() + _RESEND_WITHIN_SECONDS
            for _ in range(_RESENDS):
                try:
                    return send()
                except GenericError as error:
                    if _status(str(error)) or time.monotonic() > too_slow:
                        raise
            return send()

    def _etag_if_it_holds(self, key: str, data: bytes) -> str | None:
        stored = self.get(key)
        return stored.etag if stored and stored.data == data else None

    @cached_property
    def _settings(self) -> Settings:
        return read_settings(self._environ)

    @cached_property
    def _client(self) -> S3Store:
        from obstore.store import S3Store

        settings, keys = self._settings, self._settings.keys
        # obstore fills each missing setting from the process's variables, even empty ones, so all are given here.
        config: Any = {
            "endpoint": settings.endpoint,
            "aws_endpoint_url_s3": settings.endpoint,
            "region": settings.region,
            "virtual_hosted_style_request": False,
            "skip_signature": False,
            "conditional_put": "etag",
            "disable_bulk_delete": True,
            **settings.role_options,
        }
        credential: Any = keys and {
            "access_key_id": keys.access_key_id,
            "secret_access_key": keys.secret_access_key,
            "token": keys.session_token,
            "expires_at": None,
        }
        client_options: Any = {
            "allow_http": settings.endpoint.startswith("http://"),
            "connect_timeout": CONNECT_TIMEOUT,
            "timeout": REQUEST_TIMEOUT + timedelta(seconds=self._transfer_seconds),
            **network_options(settings),
        }
        return S3Store(
            self.name,
            config=config,
            credential_provider=(lambda: credential) if keys else None,
            retry_config=RETRIES,
            client_options=client_options,
        )

    @contextmanager
    def _explaining_errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            from obstore.exceptions import BaseError
        except ImportError:
            raise StateError(
                "State in S3 needs the package obstore, which is not installed.",
                "Install rpctl with its extra, `runpod-iac[s3]`, or run `pip install obstore` in its environment.",
            ) from None
        try:
            yield
        except (BaseError, OSError, ValueError, NotImplementedError) as error:
            reason, remedy = self._diagnose(str(error))
            # The cause is dropped because it quotes the store's answer, which may contain the key and the token.
            raise StateError(f"Cannot {verb} {self.url(key)}: {reason}.", remedy) from None

    def _diagnose(self, report: str) -> tuple[str, str]:
        endpoint, status, code = self._settings.endpoint, _status(report), _error_code(report)
        answer = " ".join(filter(None, (status, code)))
        if not self._settings.keys and endpoint not in report:
            return (
                "no credentials could be fetched for the role",
                "Check the role and its token, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
        if code in _BAD_CREDENTIALS or status == "401":
            return (
                f"the store refused the credentials ({answer})",
                "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and that they have not expired.",
            )
        if code in _WRONG_REGION or "redirect without LOCATION" in report:
            return f"the bucket is not in region {self._settings.region}", "Set AWS_REGION to the bucket's region."
        if code == "RequestTimeTooSkewed":
            return "the store refuses requests from a clock so far from its own", "Set this machine's clock."
        if status == "403":
            return (
                f"access was denied ({answer})",
                "The credentials need s3:ListBucket on the bucket and s3:GetObject under the prefix; "
                "to change the state, also s3:PutObject and s3:DeleteObject.",
            )
        if status == "404":
            return (
                f"there is no bucket `{self.name}` at {endpoint}",
                "Create the bucket, or check its name and AWS_ENDPOINT_URL.",
            )
        if status == "501":
            return "the store does not implement conditional writes", _USE_ANOTHER_STORE
        if status:
            return f"the store answered {answer}", "Run the command again once the store has recovered."
        if "certificate" in report.lower():
            return f"the certificate of {endpoint} is not trusted", "Point SSL_CERT_FILE at its authority's bundle."
        return f"no usable answer came from {endpoint}", _CHECK_NETWORK

    def _unsafe(self, defect: str) -> StateError:
        return StateError(
            f"The store at {self._settings.endpoint} {defect}, so it cannot keep two runs apart.", _USE_ANOTHER_STORE
        )


def _error_code(report: str) -> str:
    match = re.search(r"<Code>([A-Za-z]{1,60})</Code>", report)
    return match[1] if match else ""


def _status(report: str) -> str:
    match = re.search(r"status code: (\d{3})", report)
    return match[1] if match else ""
