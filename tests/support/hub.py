"""A Hugging Face hub on loopback, which the real `huggingface_hub` client accepts.

Like the real one, it lists a gated repository for anyone, answers 401 for a missing one unless it is given a token,
and redirects a request for a large file to another origin.
"""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

TOKEN = "hf_" + "MARKERhubtokenMARKERhubtoken0123456"
_LFS_SUFFIXES = (".safetensors", ".bin", ".onnx", ".gguf")


class Huge(NamedTuple):
    """A file that is only listed, for tests of sizes."""

    size: int
    version: str = ""


class File:
    def __init__(self, name, content):
        self.is_lfs = isinstance(content, Huge) or name.endswith(_LFS_SUFFIXES)
        self.data = content.encode() if isinstance(content, str) else content if isinstance(content, bytes) else None
        self.size = content.size if self.data is None else len(self.data)
        hashed = repr((name, content)).encode() if self.data is None else self.data
        self.sha256 = hashlib.sha256(hashed).hexdigest()
        pointer = self.sha256.encode() if self.is_lfs else hashed
        self.blob_id = hashlib.sha1(b"blob %d\0%s" % (len(pointer), pointer)).hexdigest()


class Repo:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.access = "public"


class Hub:
    """`with Hub() as hub`. `downloads` has the name of each file whose content was sent."""

    def __init__(self):
        self.repos, self.renamed = {}, {}
        self.requests, self.downloads, self.tokens_at_storage = [], [], []
        self.is_down = False
        self.next_answers = []
        """Each is a status, a body and headers, and answers one request in place of the hub."""
        self.storage_faults = 0
        """How many requests for a large file's content still get a 503."""
        self.on_download = lambda name, data: data
        """Returns the bytes to send. It may wait, or return others."""
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{each.server_port}" for each in self._servers)

    def __enter__(self):
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def push(self, name, files, *, ref="main", access=None):
        """Add a commit that changes these files, and return its id. `access` is "gated" or "private"."""
        repo = self.repos.setdefault(name, Repo())
        repo.access = access or repo.access
        parent = repo.commits.get(repo.refs.get(ref) or repo.refs.get("main"), {})
        commit = hashlib.sha1(f"{name} {len(repo.commits)}".encode()).hexdigest()
        repo.commits[commit] = parent | {path: File(path, content) for path, content in files.items()}
        repo.refs[ref] = commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.hub, path = self.server.hub, urlsplit(self.path).path
        self.hub.requests.append((self.command, path))
        if self.hub.is_down:
            self.close_connection = True
        elif self.hub.next_answers:
            status, body, headers = self.hub.next_answers.pop(0)
            self._send(status, body, **headers)
        elif path.startswith("/storage/") and self.hub.storage_faults:
            self.hub.storage_faults -= 1
            self._send(503, **{"Retry-After": 0})
        elif found := re.fullmatch(r"/storage/(\w+)/(.+)", path):
            self.hub.tokens_at_storage += self.headers.get_all("Authorization", [])
            commits = (files for repo in self.hub.repos.values() for files in repo.commits.values())
            self._content(unquote(found[2]), next(f for each in commits for f in each.values() if f.sha256 == found[1]))
        elif found := (
            re.fullmatch(r"/api/models/(.+?)/(revision|tree)/([^/]+)(?:/(.*))?", path)
            or re.fullmatch(r"/api/models/(.+)()()()", path)
            or re.fullmatch(r"/(.+?)/(resolve)/([^/]+)/(.+)", path)
        ):
            self._repository(*(unquote(part or "") for part in found.groups()))
        else:
            self._send(404)

    do_HEAD = do_GET

    def _repository(self, name, route, revision, path):
        repo, has_token = self.hub.repos.get(name), self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if name in self.hub.renamed:
            return self._send(307, Location=self.path.replace(name, self.hub.renamed[name], 1))
        if not repo or (repo.access == "private" and not has_token):
            return self._error(404 if has_token else 401, "RepoNotFound")
        if repo.access == "gated" and route == "resolve" and not has_token and path != "README.md":
            return self._error(403 if "Authorization" in self.headers else 401, "GatedRepo")
        commits = (each for each in repo.commits if len(revision) >= 7 and each.startswith(revision))
        if not (commit := repo.refs.get(revision or "main") or next(commits, None)):
            return self._error(404, "RevisionNotFound")
        files = repo.commits[commit]
        if route == "resolve":
            return self._file(commit, path, files.get(path))
        if route == "tree":
            entries = [_tree_entry(each, file) for each, file in files.items() if each.startswith(path)]
            return self._json(entries) if entries else self._error(404, "EntryNotFound")
        siblings = [_sibling(each, file, "blobs=true" in self.path.lower()) for each, file in files.items()]
        flags = {"private": repo.access == "private", "gated": "manual" if repo.access == "gated" else False}
        return self._json({"id": name, "sha": commit, "siblings": siblings, "tags": [], **flags})

    def _file(self, commit, path, file):
        headers = {"X-Repo-Commit": commit}
        if not file:
            return self._error(404, "EntryNotFound", **headers)
        if not file.is_lfs:
            return self._content(path, file, **headers)
        headers |= {"X-Linked-Etag": f'"{file.sha256}"', "X-Linked-Size": file.size}
        # The client sends a token to any port of the hub's host, so the storage has another name.
        storage = self.hub.storage_url.replace("127.0.0.1", "localhost")
        return self._send(302, Location=f"{storage}/storage/{file.sha256}/{self.path.rpartition('/')[2]}", **headers)

    def _content(self, name, file, **headers):
        if (data := file.data) is None:
            return self._send(404)
        if self.command == "GET":
            self.hub.downloads.append(name)
            data = self.hub.on_download(name, data)
        return self._send(200, data, ETag=f'"{file.blob_id}"', **headers)

    def _error(self, status, code, **headers):
        self._send(status, json.dumps({"error": code}).encode(), **{"X-Error-Code": code}, **headers)

    def _json(self, document):
        self._send(200, json.dumps(document).encode(), **{"Content-Type": "application/json"})

    def _send(self, status, body=b"", **headers):
        try:
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True


def _sibling(name, file, has_blobs):
    lfs = {"lfs": {"sha256": file.sha256, "size": file.size, "pointerSize": 134}} if file.is_lfs else {}
    return {"rfilename": name} | ({"blobId": file.blob_id, "size": file.size, **lfs} if has_blobs else {})


def _tree_entry(name, file):
    lfs = {"lfs": {"oid": file.sha256, "size": file.size, "pointerSize": 134}} if file.is_lfs else {}
    return {"type": "file", "path": name, "oid": file.blob_id, "size": file.size, **lfs}
