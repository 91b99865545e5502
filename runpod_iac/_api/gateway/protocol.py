"""S3's wire format, through botocore: it builds and signs each request, and parses each answer.

botocore's client is not used. It takes six times as long over each request, and 0.3 s to start. The parts that are used
in its place are not all documented, so no other module imports botocore, and a test compares them with that client.
"""

# mypy: disable-error-code="import-untyped"

from __future__ import annotations

import hashlib
import html
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import quote, quote_from_bytes, unquote, urlencode

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.parsers import ResponseParserError, RestXMLParser
from botocore.serialize import RestXMLSerializer

_NAME_PARAMS = {"Key", "Prefix", "StartAfter", "ContinuationToken"}
_SIGNED = re.compile(r"x-amz-|content-(md5|type)", re.IGNORECASE)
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
        # botocore's own class for these is slow to import, and every plan with a `code_volume` signs a request.
        super().__init__(SimpleNamespace(access_key=key_id, secret_key=secret, token=None), "s3", region)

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
    built = RestXMLSerializer().serialize_to_request({**params, **names}, _service().operation_model(operation))
    url += built["url_path"]
    if built["query_string"]:
        url += ("&" if "?" in url else "?") + urlencode(built["query_string"], quote_via=quote)
    headers = built["headers"] | {"Accept-Encoding": "identity"}
    if body:
        headers |= {"Content-MD5": b64encode(body.md5).decode(), "Content-Length": str(body.size)}
    # Only what S3 demands is signed, because Runpod's proxy may change or drop other headers.
    signed = AWSRequest(built["method"], url, {name: headers[name] for name in headers if _SIGNED.match(name)})
    signed.context["sha256"] = body.sha256 if body else hashlib.sha256(built["body"]).hexdigest()
    signer.add_auth(signed)
    headers.update(signed.headers.items())
    return Request(built["method"], url, headers, body.content if body else built["body"])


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
