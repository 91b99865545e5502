"""As much of Runpod's S3 gateway as large code needs, over the folders that the sandbox's workers mount."""

from __future__ import annotations

import hmac
import re
from pathlib import Path

import httpx

from runpod_iac._sandbox.transport import Sandbox

PATH = "/s3"
_FILE = re.compile(rf"{PATH}/(?P<volume>[\w-]+)/(?P<key>[\w.-]+(?:/[\w.-]+)*)", re.ASCII)
_ACCESS_KEY = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/")


class WithVolumeGateway(httpx.BaseTransport):
    """Answers GET, PUT and DELETE under `PATH`, and passes every other request to the sandbox.

    It checks no signature, so the access key is the secret: whoever can write to a volume can change what runs.
    """

    def __init__(self, sandbox: Sandbox, access_key: str) -> None:
        self._sandbox = sandbox
        self._access_key = access_key.encode()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if not request.url.path.startswith(f"{PATH}/"):
            return self._sandbox.handle_request(request)
        given = _ACCESS_KEY.match(request.headers.get("Authorization", ""))
        if not (given and hmac.compare_digest(given[1].encode(), self._access_key)):
            return _error(403, "InvalidAccessKeyId")
        file = _FILE.fullmatch(request.url.path)
        if not file or ".." in file["key"].split("/"):
            return _error(400, "InvalidRequest")
        if all(volume["id"] != file["volume"] for volume in self._sandbox.objects("network-volumes")):
            return _error(404, "NoSuchBucket")
        try:
            return _answer(request, self._sandbox.volume_folder(file["volume"]) / file["key"])
        except FileNotFoundError:
            return _error(404, "NoSuchKey")
        except OSError:
            return _error(400, "InvalidRequest")


def _answer(request: httpx.Request, path: Path) -> httpx.Response:
    if request.method == "GET":
        return httpx.Response(200, content=path.read_bytes())
    if request.method == "PUT":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(request.read())
        return httpx.Response(200, content=b"")
    if request.method == "DELETE":
        path.unlink(missing_ok=True)
        return httpx.Response(204)
    return _error(405, "MethodNotAllowed")


def _error(status: int, code: str) -> httpx.Response:
    return httpx.Response(status, text=f"<Error><Code>{code}</Code></Error>")
