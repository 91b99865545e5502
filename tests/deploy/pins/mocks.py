"""Container registries on loopback: one of our own whose every answer a test can change, and Debian's."""

import base64
import hashlib
import json
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import httpx

BINARY = os.environ.get("RPCTL_TEST_REGISTRY")
USER, PASSWORD = "robot", "MARKERpassword-1"
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
TOKEN = "MARKERtoken0123456789"
AMD64, ARM64 = "linux/amd64", "linux/arm64"
OCI = ("application/vnd.oci.image.index.v1+json", "application/vnd.oci.image.manifest.v1+json")
DOCKER = (
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_CONFIGS = {OCI: "application/vnd.oci.image.config.v1+json", DOCKER: "application/vnd.docker.container.image.v1+json"}
_BCRYPT_OF_PASSWORD = "$2b$04$9npW2FOAVMDVecpcrkkibOosiIuGUydPAC3PnikLCSXdS.iV5EDD6"


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Pushes:
    """Builds images. No two builds have the same digest."""

    builds = 0

    def push(self, image, platforms=AMD64, types=OCI):
        """`image` is PATH:TAG. One platform gives a single manifest, and a list an index. Returns NAME@DIGEST."""
        path, tag = image.split(":")
        if isinstance(platforms, str):
            document = self._manifest(path, platforms, types)
        else:
            entries = [
                self.put(path, self._manifest(path, each, types)) | {"platform": _platform(each)} for each in platforms
            ]
            document = {"schemaVersion": 2, "mediaType": types[0], "manifests": entries}
        return f"{self.host}/{path}@{self.put(path, document, tag)['digest']}"

    def _manifest(self, path, platform, types):
        self.builds += 1
        config = json.dumps(_platform(platform) | {"comment": f"build {self.builds}"}).encode()
        self.store_blob(path, config)
        descriptor = {"mediaType": _CONFIGS[types], "digest": digest_of(config), "size": len(config)}
        return {"schemaVersion": 2, "mediaType": types[1], "config": descriptor, "layers": []}

    def put(self, path, document, tag=None):
        content = json.dumps(document).encode()
        self.store_manifest(path, tag or digest_of(content), content, document["mediaType"])
        return {"mediaType": document["mediaType"], "digest": digest_of(content), "size": len(content)}


def _platform(text):
    return dict(zip(("os", "architecture"), text.split("/"), strict=True))


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, headers, content = self.server.respond(
            Request(self.command, url.path, parse_qs(url.query), headers, body)
        )
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    """Answers with `(status, headers, body)`, and remembers what it was asked."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.requests = []
        self._hooks = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def on(self, pattern, answer, times=float("inf")):
        """For requests whose "METHOD PATH" holds the pattern: an answer, or a function from request to answer."""
        self._hooks.insert(0, [pattern, answer, times])

    def respond(self, request):
        self.requests.append(request)
        for hook in self._hooks:
            if hook[2] and re.search(hook[0], f"{request.method} {request.path}"):
                hook[2] -= 1
                return hook[1](request) if callable(hook[1]) else hook[1]
        return self.usual(request)

    def usual(self, request):
        return 404, {}, b""

    def asked(self, pattern):
        return [each for each in self.requests if re.search(pattern, f"{each.method} {each.path}")]

    @property
    def credentials(self):
        return {each.headers["authorization"] for each in self.requests if "authorization" in each.headers}

    def handle_error(self, request, address):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


class Registry(Site, Pushes):
    def __init__(self, tls=None):
        self.stored = {}
        self.challenge = self.accepts = None
        super().__init__(tls)

    def store_blob(self, path, content):
        self.stored[f"/v2/{path}/blobs/{digest_of(content)}"] = "application/octet-stream", content

    def store_manifest(self, path, reference, content, media_type):
        for each in (reference, digest_of(content)):
            self.stored[f"/v2/{path}/manifests/{each}"] = media_type, content

    def need_password(self):
        self.challenge, self.accepts = 'Basic realm="Registry"', BASIC

    def need_token(self, service, *, is_private=True):
        """As Docker Hub does, the token service gives anyone a token, which may be good for nothing."""

        def token(request):
            given = request.headers.get("authorization")
            if given not in (None, BASIC):
                return 401, {}, {"details": "incorrect username or password"}
            return 200, {}, {"token": TOKEN if given or not is_private else "anonymous-token"}

        service.on("GET /token", token)
        self.challenge, self.accepts = f'Bearer realm="{service.url}/token",service="the.registry"', f"Bearer {TOKEN}"

    def usual(self, request):
        if self.challenge and request.headers.get("authorization") != self.accepts:
            return 401, {"WWW-Authenticate": self.challenge}, {"errors": [{"code": "UNAUTHORIZED"}]}
        media_type, content = self.stored.get(request.path, ("", b""))
        if not content or ("/manifests/" in request.path and media_type not in request.headers["accept"]):
            return (200, {}, {}) if request.path == "/v2/" else (404, {}, {"errors": [{"code": "MANIFEST_UNKNOWN"}]})
        return 200, {"Content-Type": media_type, "Docker-Content-Digest": digest_of(content)}, content


class RealRegistry(Pushes):
    """The reference implementation, as Debian's `docker-registry` has it."""

    def __init__(self, folder, *, has_password):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.host = f"127.0.0.1:{free.getsockname()[1]}"
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": self.host},
        }
        if has_password:
            (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        (folder / "config.yml").write_text(json.dumps(config))
        with (folder / "log").open("wb") as log:
            # Version 3 exports traces unless it is told not to.
            self._process = subprocess.Popen(
                [BINARY, "serve", folder / "config.yml"], stdout=log, stderr=log, env={"OTEL_TRACES_EXPORTER": "none"}
            )
        self._client = httpx.Client(base_url=f"http://{self.host}", auth=(USER, PASSWORD), trust_env=False, timeout=60)
        for _ in range(1200):
            with suppress(httpx.TransportError):
                self._client.get("/v2/")
                return
            assert self._process.poll() is None, (folder / "log").read_text()
            time.sleep(0.05)
        self.close()
        raise TimeoutError("the registry did not start")

    def store_blob(self, path, content):
        upload = httpx.URL(self._client.post(f"/v2/{path}/blobs/uploads/").headers["location"])
        self._client.put(upload.copy_add_param("digest", digest_of(content)), content=content).raise_for_status()

    def store_manifest(self, path, reference, content, media_type):
        url = f"/v2/{path}/manifests/{reference}"
        self._client.put(url, content=content, headers={"Content-Type": media_type}).raise_for_status()

    def close(self):
        self._client.close()
        self._process.kill()
        self._process.wait()
