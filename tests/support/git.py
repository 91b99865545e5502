"""A real git remote, reached by its path or through `git http-backend` on loopback, and clones of it."""

import base64
import itertools
import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from runpod_iac._state.stores.git import remote, store
from tests.support.lease_clock import LeaseClock

STATE_REF = "refs/rpctl/chat/prod/state"
RELEASED = Path(__file__).parents[1] / "fixtures" / "git-store-1"
IDENTITY = ("-c", "user.name=Ada", "-c", "user.email=ada@example.invalid")


def git(folder, *arguments, data=None):
    done = subprocess.run(["git", *IDENTITY, *map(str, arguments)], cwd=folder, input=data, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def basic(credentials):
    return "basic " + base64.b64encode(credentials.encode()).decode()


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def wants_to_write(self):
        return "git-receive-pack" in self.path

    @property
    def is_push(self):
        return self.method == "POST" and self.wants_to_write and b"refs/" in self.body

    def is_signed(self, credentials):
        given = self.headers.get_all("Authorization", [])
        return [each.replace("Basic", "basic") for each in given] == [basic(credentials)]


class Server(ThreadingHTTPServer):
    """`interfere(request)` may delay a request. It returns None to pass it on, or a status to answer with instead,
    alone or with a text; with 0 the connection is dropped. It can call `forward` itself first."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.pushes = []
        self.heal()

    def heal(self):
        self.interfere = lambda request: None

    def forward(self, request):
        path, _, query = request.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        out = subprocess.run(["git", "http-backend"], env=variables, input=request.body, capture_output=True).stdout
        head, _, body = out.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        request = Request(self.command, self.path, self.headers, self.body())
        if request.is_push:
            self.server.pushes.append(request)
        status, headers, body = self.server.interfere(request), {"WWW-Authenticate": 'Basic realm="git"'}, b""
        if status is None:
            status, headers, body = self.server.forward(request)
        elif isinstance(status, tuple):
            status, body = status[0], status[1].encode()
            headers["Content-Type"] = "text/plain"
        if status:
            with suppress(ConnectionError):
                self.send_response_only(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        sizes = iter(lambda: int(self.rfile.readline(), 16), 0)
        body = b"".join(self.rfile.read(size + 2)[:-2] for size in sizes)
        self.rfile.readline()
        return body

    do_GET = do_POST = answer


class Origin:
    def __init__(self, root, server=None):
        self.root, self.server = root, server
        self.path = root / "origin.git"
        self.url = f"http://127.0.0.1:{server.server_port}/origin.git" if server else str(self.path)
        self._numbers = itertools.count()
        git(root, "init", "--bare", "--template=", "--initial-branch=main", self.path)
        # A server's own tidying would outlive the test.
        git(self.path, "config", "receive.autoGC", "false")
        self.folder = self.clone()

    def clone(self, folder=None, url=None):
        """A repository with no commit, which is all that the state needs."""
        folder = folder or self.root / f"clone{next(self._numbers)}"
        git(self.root, "init", "--template=", "--initial-branch=main", folder)
        git(folder, "remote", "add", "origin", url or self.url)
        return folder

    def open(self, stage="prod", stack="chat", *, folder=None, clock=None, lease=None, remote="origin"):
        environ = {"RPCTL_LEASE_SECONDS": str(lease or "")}
        return store.GitStore(folder or self.folder, remote, stack, stage, environ, clock)

    def refs(self):
        listed = git(self.path, "for-each-ref", "--format=%(refname) %(objectname)").decode()
        return dict(line.split() for line in listed.splitlines())

    def get(self, path="state.json", ref=STATE_REF):
        return git(self.path, "cat-file", "blob", f"{ref}:{path}")

    def put(self, files, ref=STATE_REF):
        """Point the ref at a commit of these files, past the product."""
        blobs = {name: git(self.path, "hash-object", "-w", "--stdin", data=data) for name, data in files.items()}
        listing = "".join(f"100644 blob {id.decode().strip()}\t{name}\n" for name, id in blobs.items())
        tree = git(self.path, "mktree", data=listing.encode()).decode().strip()
        git(self.path, "update-ref", ref, git(self.path, "commit-tree", tree, "-m", "By hand").decode().strip())

    def files(self, ref=STATE_REF):
        paths = git(self.path, "ls-tree", "-r", "--name-only", ref).decode().splitlines()
        return {path: self.get(path, ref) for path in paths}

    def put_many(self, files_by_ref):
        """Like `put`, in one process however many there are."""
        script = []
        for ref, files in files_by_ref.items():
            script.append(f"commit {ref}\ncommitter Ada <ada@example.invalid> 0 +0000\ndata 0\n".encode())
            script += [b"M 100644 inline %b\ndata %d\n%b\n" % (at.encode(), len(to), to) for at, to in files.items()]
        git(self.path, "fast-import", "--quiet", "--force", data=b"".join(script))

    def restore_released(self):
        """The stack `app` as the last release stored it: `default` has two revisions, and `pr-7` is destroyed."""
        git(self.path, "fetch", RELEASED / "remote.bundle", "refs/rpctl/*:refs/rpctl/*")

    def hook(self, script, name="pre-receive"):
        path = self.path / "hooks" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)


@contextmanager
def new_origin(root, transport):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("GIT_", "SSH_", "XDG_CONFIG"))]:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        # What a killed process leaves behind goes with the test's folder.
        (root / "tmp").mkdir()
        patch.setenv("TMPDIR", str(root / "tmp"))
        patch.setattr("tempfile.tempdir", None)
        patch.setattr(remote, "FIRST_PAUSE", 0.001)
        patch.setattr(store, "Clock", LeaseClock)
        if transport == "path":
            yield Origin(root)
            return
        with Server(root) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield Origin(root, server)
            finally:
                server.shutdown()


@pytest.fixture(params=["path", "http"])
def origin(request, tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), request.param) as made:
        yield made


@pytest.fixture
def on_disk(tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), "path") as made:
        yield made


@pytest.fixture
def hosted(tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), "http") as made:
        yield made
