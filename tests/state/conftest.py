import json
import os
import subprocess
import sys
import textwrap
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runpod_iac._state.stores.s3 import bucket
from runpod_iac._state.stores.s3.store import S3Store
from tests.support.git import hosted, on_disk, origin  # noqa: F401
from tests.support.s3 import environ_for, s3, s3_server  # noqa: F401

_CHILD_PRELUDE = """\
import json, sys
from pathlib import Path
from runpod_iac._errors import LockedError, LockLostError
place, environ = json.loads(sys.argv[1])
if place.startswith("s3:"):
    from runpod_iac._state.stores.s3.store import S3Store
    store = S3Store(place, "chat", "prod", environ)
elif environ:
    from runpod_iac._state.stores.git import lease
    from runpod_iac._state.stores.git.store import GitStore
    lease._POLL_SECONDS = (0.5, 0.5)
    store = GitStore(Path(place), "origin", "chat", "prod", environ)
else:
    from runpod_iac._state.stores.local import LocalStore
    store = LocalStore(Path(place), "chat", "prod")
"""


class Child(subprocess.Popen):
    def hear(self):
        return self.stdout.readline().strip()

    def go_on(self):
        self.stdin.write("\n")
        self.stdin.flush()


@pytest.fixture
def spawn():
    """Run a script in a process of its own, with `store` open on stage prod.

    The place is a folder; or, with an environ, the URL of a bucket or the folder of a git clone.
    """
    children = []

    def start(script, place, environ=None):
        program = _CHILD_PRELUDE + textwrap.dedent(script)
        command = [sys.executable, "-u", "-c", program, json.dumps([os.fspath(place), environ])]
        children.append(Child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def quick_retries(monkeypatch):
    instant = timedelta(milliseconds=1)
    backoff = {"init_backoff": instant, "max_backoff": instant, "base": 2}
    monkeypatch.setitem(bucket.RETRIES, "backoff", backoff)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    def puts(self, suffix):
        return self.method == "PUT" and self.path.endswith(suffix)


class Relay(ThreadingHTTPServer):
    """A way to the store that can misbehave.

    `interfere(request)` may edit or delay a request. It returns None to pass it on, or a status and an S3 error code
    to answer with instead; with the status None the connection is dropped. It can call `forward` itself first.
    """

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.target = target
        self.heal()

    def heal(self):
        self.interfere = lambda request: None

    def open(self, clock=None, **variables):
        return S3Store(self.target.url, "chat", "prod", environ_for(self.server_port) | variables, clock)

    def forward(self, request):
        connection = HTTPConnection("127.0.0.1", self.target.server.port)
        try:
            connection.request(request.method, request.path, request.body, request.headers)
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()
        finally:
            connection.close()


class _RelayHandler(BaseHTTPRequestHandler):
    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        if fault := self.server.interfere(request):
            status, code = fault
            # Like the real thing, which echoes the signed request when it refuses a signature.
            body = f"<Error><Code>{code}</Code><Message>{headers}</Message></Error>".encode()
            answer_headers = [("Content-Length", str(len(body)))]
        else:
            status, answer_headers, body = self.server.forward(request)
        if status is None:
            return
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in answer_headers:
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = relay


@pytest.fixture
def relay(s3, quick_retries):  # noqa: F811
    with Relay(s3) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
