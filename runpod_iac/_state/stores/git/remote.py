"""Fetching and pushing commits of a few files, through a scratch repository.

The user's repository gets no object, ref or FETCH_HEAD, runs no hook, and may be shallow, partial or read-only.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runpod_iac._clock import Clock
from runpod_iac._errors import StateError
from runpod_iac._git import DEFAULT_TIMEOUT, GitResult
from runpod_iac._polling import Poller
from runpod_iac._state.stores.git import refusals
from runpod_iac._state.stores.git.address import is_url, without_credentials
from runpod_iac._state.stores.git.checkout import ALIAS, Checkout, run_or_explain

ATTEMPTS = 3
FIRST_PAUSE = 0.5
_FETCH = ("fetch", "--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
_PUSH = ("push", "--porcelain", "--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
_CHANGE = re.compile(r":\d+ 1[02]\d+ \w+ (?P<blob>\w+) A\t(?P<path>.+)")


class Commit(NamedTuple):
    id: str
    files: Mapping[str, bytes]


class Update(NamedTuple):
    """Point `ref` at `new` only if it is at `old`. An empty id means that there is no such ref."""

    ref: str
    old: str
    new: str


class RemoteError(StateError):
    """A fetch or a push failed. After a push, only a read can tell whether it landed."""

    def __init__(self, message: str, remedy: str, *, is_transient: bool, is_stale: bool) -> None:
        super().__init__(message, remedy)
        self.is_transient = is_transient
        """Whether an immediate retry may succeed."""
        self.is_stale = is_stale
        """Whether a ref was not where the push expected it."""


class Remote:
    """One remote of the repository around `folder`, or one at a URL. Nothing is run until it is used."""

    def __init__(self, folder: Path, name_or_url: str) -> None:
        self.name = without_credentials(name_or_url)
        self._name_or_url = name_or_url
        self.clock = Clock()
        self._folder = folder
        self._environ: dict[str, str] = {}
        self._open_count = 0
        self._opening = threading.Lock()
        self._fetching: dict[tuple[str, ...], threading.Lock] = {}
        self._is_atomic = True

    @cached_property
    def checkout(self) -> Checkout:
        return Checkout(self._folder, self._name_or_url)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Keep the scratch repository for this block, so that what is fetched and committed stays available."""
        with self._opening:
            if not self._open_count:
                self._environ = self._make_scratch()
            self._open_count += 1
        try:
            yield
        finally:
            with self._opening:
                self._open_count -= 1
                if not self._open_count:
                    shutil.rmtree(self._environ["GIT_DIR"], ignore_errors=True)

    def fetch(self, *patterns: str, seconds: float = DEFAULT_TIMEOUT) -> dict[str, Commit]:
        """Fetch the refs that match, and return the commit of each.

        A pattern with a `*` may match nothing without an error. A pattern that starts with `^` excludes refs.
        """
        wanted = [each for each in patterns if not each.startswith("^")]
        refspecs = "".join(f"{each}\n" if each.startswith("^") else f"+{each}:{each}\n" for each in patterns)
        with self.opened(), self._fetching.setdefault(patterns, threading.Lock()):
            for is_last in self.attempts():
                result = self._run(*_FETCH, "--stdin", ALIAS, data=refspecs.encode(), seconds=seconds)
                if "mismatched algorithms" in result.err and is_url(self._name_or_url):
                    # Only the remote can tell which hash it uses. Nothing has been fetched or committed yet.
                    self.checkout.object_format = "sha256"
                    self._write_config(Path(self._environ["GIT_DIR"]))
                    result = self._run(*_FETCH, "--stdin", ALIAS, data=refspecs.encode(), seconds=seconds)
                if result.code == 0:
                    break
                if not (error := self._read_error(result)).is_transient or is_last:
                    raise error
            # In a refspec one star also matches a slash. `for-each-ref` needs two stars for that.
            scope = (
                wanted[0].replace("*", "**") if len(wanted) == 1 else os.path.commonpath(wanted).replace(os.sep, "/")
            )
            listed = self._run_locally("for-each-ref", "--format=%(refname) %(objectname) %(tree)", scope)
            rows = [line.split(" ") for line in listed.decode(errors="replace").splitlines()]
            files = self._files({tree for _, _, tree in rows if tree})
            return {ref: Commit(id, files.get(tree, {})) for ref, id, tree in rows}

    def refs(self, pattern: str) -> dict[str, str]:
        """The id at each ref that matches, without fetching any commit. The remote must be `opened`."""
        result = self._run("ls-remote", ALIAS, pattern)
        if result.code != 0:
            raise self._read_error(result)
        listed = map(str.split, result.out.decode(errors="replace").splitlines())
        # Git would also match the end of a longer name, such as that of a branch.
        return {ref: id for id, ref in listed if ref.startswith(pattern.rstrip("*"))}

    def commit(self, files: Mapping[str, bytes], message: str, parent: Commit | None = None) -> Commit:
        """Make a commit in the scratch repository, which must be `opened`.

        fast-import is used because it needs no identity, no index and no signing key.
        """
        before = parent.files if parent else {}
        script = [
            b"commit refs/made/%b\nmark :1\n" % os.urandom(8).hex().encode(),
            b"committer rpctl <rpctl@invalid> %d +0000\n" % max(time.time(), 0),
            _data(message.encode()),
            b"from %b\n" % parent.id.encode() if parent else b"",
            *(b"D %b\n" % path.encode() for path in before.keys() - files.keys()),
            *(
                b"M 100644 inline %b\n%b" % (path.encode(), _data(data))
                for path, data in files.items()
                if data != before.get(path)
            ),
            b"\nget-mark :1\n",
        ]
        return Commit(self._run_locally("fast-import", "--quiet", data=b"".join(script)).decode().strip(), dict(files))

    def push(self, *updates: Update, seconds: float = DEFAULT_TIMEOUT, is_atomic: bool = True) -> None:
        """Push once. If the server does not support atomic pushes, the deletes are sent after the other updates."""
        if is_atomic and updates[1:] and not self._is_atomic:
            for part in ([each for each in updates if each.new], [each for each in updates if not each.new]):
                if part:
                    self.push(*part, seconds=seconds, is_atomic=False)
            return
        atomic = ["--atomic"] if is_atomic and updates[1:] else []
        conditions = (f"--force-with-lease={each.ref}:{each.old}" for each in updates)
        refspecs = (f"{each.new}:{each.ref}" for each in updates)
        result = self._run(*_PUSH, *atomic, *conditions, ALIAS, *refspecs, seconds=seconds)
        if result.code != 0 and atomic and "does not support --atomic" in result.err:
            self._is_atomic = False
            self.push(*updates, seconds=seconds)
        elif result.code != 0:
            raise self._push_error(result)

    def attempts(self) -> Iterator[bool]:
        """Yield once for each attempt, with a pause between attempts. The value is true for the last attempt."""
        poller = Poller(self, first=FIRST_PAUSE, jitter=True)
        for number, _ in zip(range(1, ATTEMPTS + 1), poller, strict=False):
            yield number == ATTEMPTS

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(seconds)

    def _make_scratch(self) -> dict[str, str]:
        checkout, scratch = self.checkout, None
        try:
            scratch = Path(tempfile.mkdtemp(prefix="rpctl-git-")).absolute()
            for folder in ("objects", "refs"):
                (scratch / folder).mkdir()
            (scratch / "HEAD").write_bytes(b"ref: refs/heads/unused\n")
            self._write_config(scratch)
            return checkout.environment_for(scratch)
        except BaseException as error:
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
            if isinstance(error, OSError):
                raise _scratch_error(str(error)) from error
            raise

    def _write_config(self, scratch: Path) -> None:
        is_sha256 = self.checkout.object_format == "sha256"
        config = f"[core]\nbare = true\nrepositoryFormatVersion = {int(is_sha256)}\n"
        (scratch / "config").write_text(config + ("[extensions]\nobjectFormat = sha256\n" if is_sha256 else ""))

    def _files(self, trees: Collection[str]) -> dict[str, dict[str, bytes]]:
        """The files of each tree. Two processes read them all, however many stages there are."""
        if not trees:
            return {}
        empty = hashlib.new(self.checkout.object_format, b"tree 0\0").hexdigest()
        pairs = "".join(f"{empty} {tree}\n" for tree in trees).encode()
        blobs: dict[str, dict[str, str]] = {}
        for line in self._run_locally("diff-tree", "--stdin", "-r", data=pairs).decode(errors="replace").splitlines():
            if line.startswith(empty):
                tree_files = blobs[line.split()[1]] = {}
            elif found := _CHANGE.fullmatch(line):
                tree_files[found["path"]] = found["blob"]
        ids = list({id for paths in blobs.values() for id in paths.values()})
        lines = "".join(f"{id}\n" for id in ids).encode()
        stream = io.BytesIO(self._run_locally("cat-file", "--buffer", "--batch=%(objectsize)", data=lines))
        contents = {id: stream.read(int(stream.readline()) + 1)[:-1] for id in ids}
        return {tree: {path: contents[id] for path, id in paths.items()} for tree, paths in blobs.items()}

    def _run(self, *arguments: str, data: bytes = b"", seconds: float = DEFAULT_TIMEOUT) -> GitResult:
        # Git runs at the top of the work tree, because a remote's relative path starts there.
        return run_or_explain(arguments, self.checkout.root, self._environ, data, seconds)

    def _run_locally(self, *arguments: str, data: bytes = b"") -> bytes:
        result = self._run(*arguments, data=data)
        if result.code != 0:
            raise _scratch_error(self.checkout.quote(result.err))
        return result.out

    def _read_error(self, result: GitResult) -> RemoteError:
        return self._error(
            "read the state from", result, result.err, refusals.diagnose_read(result.err, self._check_command)
        )

    def _push_error(self, result: GitResult) -> RemoteError:
        rejections = re.findall(r"^!\t.*\t(.*)$", result.out.decode(errors="replace"), re.MULTILINE)
        output = "\n".join([*dict.fromkeys(rejections), result.err])
        diagnosis = refusals.diagnose_push(output, self._check_command, has_job_token=self.checkout.has_job_token)
        return self._error("write the state to", result, output, diagnosis)

    def _error(self, action: str, result: GitResult, output: str, diagnosis: refusals.Diagnosis) -> RemoteError:
        message = (
            f"Cannot {action} the git remote {self.name}: {self.checkout.quote(output.replace(ALIAS, self.name))}."
        )
        is_transient = diagnosis.is_transient and result.code is not None
        return RemoteError(message, diagnosis.remedy, is_transient=is_transient, is_stale="(stale info)" in output)

    @property
    def _check_command(self) -> str:
        return f"`git ls-remote {shlex.quote(self.name)}`"


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)


def _scratch_error(reason: str) -> StateError:
    return StateError(
        f"Cannot work on the state in a temporary git repository: {reason}.",
        "Check that TMPDIR names a writable folder with free space, then run the command again.",
    )
