"""Weights in a folder, on a volume or a disk. The pod that fills a volume has this and no other part of the bootstrap.

    blobs/HASH          A file's content, whatever repositories and commits have it.
    sets/ID.json        The files of one resource's weights, written before the first is fetched.
    sets/ID/            A hub cache of links to blobs. It gets this name only when it is whole.

Many machines may fill it at once. Locks keep them from fetching a file twice. A file or a set is only ever put in place
by a rename, so a kill leaves no half of one.
"""

from __future__ import annotations

import errno
import fcntl
import glob
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

HASH = "[0-9a-f]{64}"
SANDBOX_TOKEN = "RPCTL_HUB_TOKEN"
"""In the sandbox HF_TOKEN holds a stand-in, and this holds the real one."""
_CLIENT = "huggingface_hub>=0.30,<2.10"
"""No lock file pins this, so it stops at the newest release that rpctl is tested with."""
_NOT_FOR_FETCHING = (
    "HF_HUB_OFFLINE",
    "TRANSFORMERS_OFFLINE",
    "HF_HUB_ENABLE_HF_TRANSFER",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
)
_DOWNLOADS = 8
_PATIENCE = 20
"""For how many seconds after its first failure a request is tried again."""
_LONGEST_PAUSE = 300
"""The hub counts requests over five minutes."""


def matches(name: str, pattern: str) -> bool:
    """The rule of huggingface_hub's `allow_patterns`."""
    return fnmatchcase(name, pattern + "*" * pattern.endswith("/"))


def is_selected(name: str, include: Any, exclude: Any) -> bool:
    return any(matches(name, each) for each in include or ["*"]) and not any(matches(name, each) for each in exclude)


def is_safe(name: str) -> bool:
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def _folder_of(repo: str) -> str:
    return "models--" + repo.replace("/", "--")


class Store:
    """The weights under one folder. A set is described as in the variable RPCTL_WEIGHTS."""

    def __init__(self, root: str) -> None:
        self.root = root

    def files(self, id: str) -> list[Any]:
        """The files of a set, or none if it has no list."""
        with suppress(FileNotFoundError, ValueError), open(f"{self.root}/sets/{id}.json") as file:
            return list(json.load(file))
        return []

    def is_whole(self, wanted: Any) -> bool:
        folder, files = f"{self.root}/sets/{wanted['id']}", self.files(wanted["id"])
        has_refs = all(read_text(f"{folder}/{path}") == commit for path, commit in _refs(wanted))
        return bool(files) and has_refs and all(_has_size(f"{folder}/{each['path']}", each["size"]) for each in files)

    def list_files(self, wanted: Any) -> list[Any]:
        """Write down the files of a set. From then on its claim protects them."""
        files = self.files(wanted["id"]) or [each for repo in wanted["repos"] for each in _listing(repo)]
        with self.lock("claims"):
            write_text(f"{self.root}/sets/{wanted['id']}.json", json.dumps(files))
        return files

    def fill(self, wanted: Any, *, checks_hashes: bool = True) -> None:
        if self.is_whole(wanted):
            return
        files = self.list_files(wanted)
        blobs = {each["blob"]: each for each in files}.values()
        if missing := [each for each in blobs if not _has_size(self._blob(each), each["size"])]:
            say(f"Fetching {len(missing)} of {len(files)} files, {_in_gb(missing)}.")
            self._fetch_all(sorted(missing, key=lambda each: -(each["size"] or 0)), checks_hashes)
        self._link(wanted, files)

    def _fetch_all(self, files: list[Any], checks_hashes: bool) -> None:
        _client()
        failed = threading.Event()

        def fetch(file: Any) -> None:
            try:
                if not failed.is_set():
                    self._fetch(file, checks_hashes)
            except BaseException:
                failed.set()
                raise

        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(fetch, files))

    def _fetch(self, file: Any, checks_hash: bool) -> None:
        blob, what = self._blob(file), f"{file['name']} of {file['repo']}"
        with self.lock(file["blob"]) as is_alone:
            if _has_size(blob, file["size"]):
                return
            with self._draft(file["blob"], is_alone) as draft:
                # Everything is written straight to the volume. A pod's own disk is small and slow.
                download = _client().hf_hub_download
                path = _retried(download, file["repo"], file["name"], revision=file["commit"], local_dir=draft)
                if not _has_size(path, file["size"]) or (checks_hash and file["lfs"] and _sha256(path) != file["blob"]):
                    raise ValueError(f"the hub sent other bytes for {what} than it lists")
                with open(path, "rb") as opened:
                    os.fsync(opened.fileno())
                os.chmod(path, 0o644)
                os.makedirs(os.path.dirname(blob), exist_ok=True)
                os.replace(path, blob)
        if file["lfs"]:
            say(f"Fetched {what}, {_in_gb([file])}.")

    def _link(self, wanted: Any, files: list[Any]) -> None:
        folder = f"{self.root}/sets/{wanted['id']}"
        with self.lock(wanted["id"]) as is_alone, self._draft(wanted["id"], is_alone) as draft:
            # A set that someone has damaged is mended in place, as workers may be reading the rest of it.
            target = folder if os.path.isdir(folder) else draft + "/set"
            link_files(wanted, files, target)
            try:
                os.rename(target, folder)
            except OSError:
                if not self.is_whole(wanted):
                    raise

    def _blob(self, file: Any) -> str:
        return f"{self.root}/blobs/{file['blob']}"

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        """Yields False on a file system with no locks. A lock ends with the process that holds it."""
        os.makedirs(self.root + "/locks", exist_ok=True)
        with open(f"{self.root}/locks/{name}", "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                is_held = True
            except OSError:
                is_held = False
            yield is_held

    @contextmanager
    def _draft(self, name: str, is_alone: bool) -> Iterator[str]:
        if is_alone:
            self.remove_drafts(name)
        draft = f"{self.root}/drafts/{name}.{os.urandom(4).hex()}"
        os.makedirs(draft)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def remove_drafts(self, name: str) -> None:
        for each in glob.glob(f"{glob.escape(self.root)}/drafts/{name}.*"):
            shutil.rmtree(each, ignore_errors=True)


def link_files(wanted: Any, files: list[Any], cache: str, blobs: str = "") -> None:
    """Make a hub cache. Without `blobs` its links are relative, since a volume is mounted at many paths."""
    for each in files:
        link = f"{cache}/{each['path']}"
        os.makedirs(os.path.dirname(link), exist_ok=True)
        target = (blobs or "../" * (each["path"].count("/") + 2) + "blobs") + "/" + each["blob"]
        if not (os.path.islink(link) and os.readlink(link) == target):
            with suppress(FileNotFoundError):
                os.unlink(link)
            os.symlink(target, link)
    for path, commit in _refs(wanted):
        write_text(f"{cache}/{path}", commit)


def _listing(wanted: Any) -> Iterator[Any]:
    repo, commit = wanted["repo"], wanted["commit"]
    siblings = _retried(_client().model_info, repo, revision=commit, files_metadata=True, timeout=60).siblings or []
    files = [each for each in siblings if is_selected(each.rfilename, wanted.get("include"), wanted.get("exclude", ()))]
    if not files or not all(is_safe(each.rfilename) for each in files):
        raise ValueError(f"the hub lists no usable files for {repo} at {commit}")
    for each in files:
        name, is_lfs = each.rfilename, bool(each.lfs and re.fullmatch(HASH, each.lfs.sha256))
        # Only a hash that can be checked is trusted across repositories.
        blob = hashlib.sha256(f"{repo} {each.blob_id or (commit, name)}".encode()).hexdigest()
        yield {
            "path": f"{_folder_of(repo)}/snapshots/{commit}/{name}",
            "blob": each.lfs.sha256 if is_lfs else blob,
            "size": each.lfs.size if is_lfs else each.size,
            "lfs": is_lfs,
            "repo": repo,
            "commit": commit,
            "name": name,
        }


def _retried(call: Callable[..., Any], *words: Any, **named: Any) -> Any:
    """The client gives up at once on some faults that pass, and one of those must not roll back a whole release."""
    pause, until = 1, 0.0
    while True:
        try:
            return call(*words, **named)
        except Exception as error:
            status, headers = _answer_in(error)
            is_network_fault = not status and type(error).__module__.startswith(("httpx", "requests", "urllib3"))
            asked = re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
            if status == 429 and not asked:
                asked = re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
            seconds, until = int(asked[1]) if asked else pause, until or time.monotonic() + _PATIENCE
            may_pass = is_network_fault or status in (408, 429) or status >= 500
            if not may_pass or seconds > _LONGEST_PAUSE or time.monotonic() > until or pause > _PATIENCE:
                raise
            say(f"Trying again in {seconds}s: {cause_of(error)}")
            time.sleep(seconds)
            pause *= 2


def _answer_in(error: Exception) -> tuple[int, Any]:
    """The status and the headers of the hub's answer, if there was one. The client wraps some errors in another."""
    for each in (error, error.__cause__):
        if (response := getattr(each, "response", None)) is not None:
            return response.status_code, response.headers
    return 0, {}


def _refs(wanted: Any) -> Iterator[Any]:
    """`main` leads to the pinned commit too, so that code which names no revision gets it."""
    for each in wanted["repos"]:
        for name in {"main", each.get("revision", "main")}:
            yield f"{_folder_of(each['repo'])}/refs/{name}", each["commit"]


@lru_cache(maxsize=1)
def _client() -> Any:
    """Import huggingface_hub. If it is missing or old, it is installed where the user's code does not see it."""
    for name in _NOT_FOR_FETCHING:
        os.environ.pop(name, None)
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_DISABLE_TELEMETRY="1", HF_XET_CHUNK_CACHE_SIZE_BYTES="0")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if token := os.environ.get(SANDBOX_TOKEN):
        os.environ["HF_TOKEN"] = token
    found = next(iter(importlib.metadata.distributions(name="huggingface_hub")), None)
    if not found or re.match(r"0\.[12]?\d\.", found.version):
        sys.path.insert(0, _install_client())
    return importlib.import_module("huggingface_hub")


def _install_client() -> str:
    """pip comes first, because uv would pass over the index that pip is set to use."""
    say("Installing huggingface_hub.")
    tools, complaints = [[sys.executable, "-m", "pip", "install", "--no-compile", "--no-user", "--no-input"]], []
    if uv := shutil.which("uv"):
        tools.append([uv, "pip", "install", "--python", sys.executable])
    for tool in tools:
        folder = tempfile.mkdtemp(prefix="rpctl-hub-")
        done = subprocess.run([*tool, "--quiet", "--target", folder, _CLIENT], capture_output=True, text=True)
        if not done.returncode:
            return folder
        complaints.append(done.stderr.strip()[-500:])
    raise ValueError(f"huggingface_hub could not be installed. {' '.join(complaints)}")


def _has_size(path: str, size: int | None) -> bool:
    return os.path.isfile(path) and size in (None, os.path.getsize(path))


def _sha256(path: str) -> str:
    found = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 23):
            found.update(block)
    return found.hexdigest()


def read_text(path: str) -> str:
    with suppress(OSError, ValueError), open(path) as file:
        return file.read()
    return ""


def write_text(path: str, text: str) -> None:
    if read_text(path) != text:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path + ".new", "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(path + ".new", path)


def _in_gb(files: list[Any]) -> str:
    return f"{sum(each['size'] or 0 for each in files) / 1e9:.2f} GB"


def say(text: str) -> None:
    sys.stderr.write(f"rpctl: {text}\n")
    sys.stderr.flush()


def cause_of(error: Exception) -> str:
    # A hub's redirect carries a signature in its query, and its errors may quote the token.
    text = re.sub(r"(https?://[^\s?]+)\?[^\s']+", r"\1", " ".join(str(error).split()))
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if token := os.environ.get(name, "").strip():
            text = text.replace(token, "***")
    if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) or re.search("No space left|quota exceeded", text):
        return "there is no room for them. Raise the volume's `size`, or `disk` if there is no volume."
    if _answer_in(error)[0] in (401, 403):
        return f"the hub denied access. Check HF_TOKEN in `env`. {text}"
    return text or type(error).__name__


def advice_on(error: Any) -> str:
    """The hub's client blames the network for a file that is not in `weights`."""
    for _ in range(10):
        if type(error).__name__ in ("LocalEntryNotFoundError", "OfflineModeIsEnabled"):
            return (
                "With `weights` the hub is switched off. Add that model or file to `weights`, or set HF_HUB_OFFLINE=0."
            )
        error = error and (error.__cause__ or error.__context__)
    return ""
