"""Ends every look-up of a pinned image in this process, unless its registry is on loopback.

Stacks in the docs and in tests name real registries. Here they all have every tag, built for linux/amd64.
"""

import hashlib
import json

import httpx

from runpod_iac._api.client import Api
from runpod_iac._api.registries.repository import is_loopback
from runpod_iac._deploy.session import Session

INDEX = json.dumps({"schemaVersion": 2, "manifests": [{"platform": {"os": "linux", "architecture": "amd64"}}]}).encode()
DIGEST = "sha256:" + hashlib.sha256(INDEX).hexdigest()


class _StaysHere(Api):
    def _send_once(self, request, deadline):
        # A model hub shares this client, and is left to the guard on sockets.
        if is_loopback(request.url.netloc.decode()) or not request.url.path.startswith("/v2/"):
            return super()._send_once(request, deadline)
        content = b"" if request.method == "HEAD" else INDEX
        return httpx.Response(200, headers={"Docker-Content-Digest": DIGEST}, content=content)


def install():
    make = Session.keyless_api

    def keyless_api(session, **options):
        api = make(session, **options)
        api.__class__ = _StaysHere
        return api

    Session.keyless_api = keyless_api
