"""S3's wire format, through botocore: it builds and signs each request, and parses each answer.

botocore's client is not used. It would read AWS's settings and make connections of its own, which know nothing of
rpctl's proxies, deadlines and sandbox, and it doubles the time that a small file takes.
"""

# mypy: disable-error-code="import-untyped"

from __future__ import annotations

import hashlib
import html
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote_from_bytes, unquote

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import create_request_object, prepare_request_dict
from botocore.credentials import Credentials
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.parsers import ResponseParserError, RestXMLParser
from botocore.serialize import RestXMLSerializer

_NAME_PARAMS = {"Key", "Prefix", "StartAfter", "ContinuationToken"}
_NAME_ELEMENT = re.compile(rb"<(Key|Prefix|NextContinuationToken)>([^<]+)")
_REFERENCE = re.compile(rb"&(?:#x([0-9A-Fa-f]{1,5})|#([0-9]{1,6})|amp|lt|gt|quot|apos);")


class Body(NamedTuple):
    """What a request sends, with its checksums."""

    content: bytes | httpx.SyncByteStream
    """It is read again for each attempt."""
    size: int
    md5: bytes
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> Body:
        return cls(data, len(data), hashlib.md5(data, usedforsecurity=False).digest(), hashlib.sha256(data).hexdigest())


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    content: bytes | httpx.SyncByteStream


class Signer(S3SigV4Auth):  # type: ignore[misc]
    """Signs with the hash that the body already has, so that a large one is not read for it again."""

    def __init__(self, key_id: str, secret: str, region: str) -> None:
        super().__init__(Credentials(key_id, secret), "s3", region)

    def payload(self, request: Any) -> str:
        return str(request.context["sha256"])


@cache
def _service() -> ServiceModel:
    loader = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
    return ServiceModel(loader.load_data("s3/2006-03-01/service-2"))


def request(url: str, signer: Signer, operation: str, params: Mapping[str, Any], body: Body | None) -> Request:
    """Build a signed request. Its address is path-style, with no slash after the bucket, as the gateway needs."""
    # A name on a volume need not be UTF-8.
    names = {name: params[name].encode(errors="surrogateescape") for name in params.keys() & _NAME_PARAMS}
    checksum = {"ContentMD5": b64encode(body.md5).decode(), "ContentLength": body.size} if body else {}
    built = RestXMLSerializer().serialize_to_request(
        {**params, **names, **checksum}, _service().operation_model(operation)
    )
    content = body.content if body else built["body"]
    prepare_request_dict(built, url, {"sha256": body.sha256 if body else hashlib.sha256(built["body"]).hexdigest()})
    signed = create_request_object(built)
    signer.add_auth(signed)
    return Request(signed.method, signed.url, dict(signed.headers.items()), content)


def parse(operation: str, xml: bytes) -> dict[str, Any] | None:
    """Parse an answer, or return None if it is not whole. Its keys and tokens must go through `name_in`."""
    answer = {"status_code": 200, "headers": {}, "body": _NAME_ELEMENT.sub(_escaped, xml)}
    shape = _service().operation_model(operation).output_shape
    try:
        return dict(RestXMLParser(timestamp_parser=str).parse(answer, shape))
    except (ResponseParserError, ValueError):
        return None


def name_in(parsed: str) -> str:
    return unquote(parsed, errors="surrogateescape")


def _escaped(element: re.Match[bytes]) -> bytes:
    """Percent-encode a name. XML has no way to hold a control character, and one such name would spoil a listing."""
    return b"<%s>%s" % (element[1], quote_from_bytes(_REFERENCE.sub(_character, element[2])).encode())


def _character(reference: re.Match[bytes]) -> bytes:
    in_hex, in_decimal = reference.groups()
    if in_hex or in_decimal:
        return chr(int(in_hex, 16) if in_hex else int(in_decimal)).encode(errors="surrogatepass")
    return html.unescape(reference[0].decode()).encode()
