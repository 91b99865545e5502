"""Calls from a container to the account's endpoints and pods. They stay in the sandbox."""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import httpx

from runpod_iac._sandbox.call import Call, Refusal

_NO_RUNPOD = Path(__file__).with_name("no_runpod.py")
_ID = r"[a-z0-9]+"
_SANDBOX_URL = re.compile(rf"https?://[^/\s\"']+(?P<path>/(?:jobs|lb|proxy)/(?P<id>{_ID}))")
_RUNPOD_URLS = {
    re.compile(r"https://api\.runpod\.ai/v2\b"): "/jobs",
    re.compile(rf"https://({_ID})\.api\.runpod\.ai\b"): r"/lb/\1",
    re.compile(rf"https://({_ID}-\d+)\.proxy\.runpod\.net\b"): r"/proxy/\1",
}
_KEY = re.compile(r"stand-in-.*|rpa_(?!sandbox|pod_).*")
"""A key that the user has supplied. No report shows that a key from Runpod itself can call another endpoint."""


class Calls:
    """Gives containers addresses that lead to the sandbox, and passes on what they send there."""

    def __init__(self) -> None:
        # Other users of this machine can reach the port too, so the address itself is a secret.
        self.prefix = f"/{secrets.token_hex(16)}"
        self._keys: set[str] = set()
        self._account_key = ""

    def with_local_urls(self, call: Call, text: str, server_url: str) -> str:
        def local(found: re.Match[str]) -> str:
            is_ours = any(call.account.get(table, found["id"]) for table in ("serverless", "pods", "cluster-pods"))
            return server_url + self.prefix + found["path"] if is_ours else found[0]

        text = _SANDBOX_URL.sub(local, text)
        for pattern, path in _RUNPOD_URLS.items():
            text = pattern.sub(server_url + self.prefix + path, text)
        return text

    def admit(self, call: Call, secret_values: Iterable[str], env: Mapping[str, str]) -> None:
        """The sandbox cannot tell which secret is an API key, so it takes any of them for one."""
        self._account_key = call.settings.api_key or "sandbox-key"
        self._keys = {*self._keys, self._account_key, *secret_values, *filter(_KEY.fullmatch, env.values())}

    def client_env(self, env: Mapping[str, str], server_url: str, folder: Path) -> dict[str, str]:
        """Return the variables that point Runpod's own client at the sandbox, and keep Python from the real Runpod."""
        (startup := folder / "startup").mkdir()
        shutil.copyfile(_NO_RUNPOD, startup / "sitecustomize.py")
        direct = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
        return {
            "RUNPOD_ENDPOINT_BASE_URL": f"{server_url}{self.prefix}/jobs",
            **dict.fromkeys(("RUNPOD_API_BASE_URL", "RUNPOD_HAPI_URL"), server_url),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if direct.startswith("*,") else direct),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(startup), env.get("PYTHONPATH")])),
        }

    def passed_on(self, request: httpx.Request) -> httpx.Request:
        """The request as the sandbox must get it."""
        url = request.url.copy_with(raw_path=request.url.raw_path[len(self.prefix) :] or b"/")
        if not url.path.startswith(("/jobs/", "/lb/", "/proxy/")):
            raise Refusal(404, "no such route")
        headers = request.headers.copy()
        if not url.path.startswith("/proxy/"):
            scheme, _, key = headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or key.strip() not in self._keys:
                raise Refusal(401, "a call to an endpoint needs an API key. Give the worker one as a secret.")
            headers["Authorization"] = f"Bearer {self._account_key}"
        return httpx.Request(
            request.method, url, headers=headers, content=request.content, extensions=request.extensions
        )
