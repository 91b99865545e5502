"""Asking git what the history of this checkout holds. Nothing is written to the user's repository."""

from __future__ import annotations

import io
import os
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from runpod_iac._deploy.recording.provenance import ANCESTOR_DIGITS
from runpod_iac._errors import StateError
from runpod_iac._git import git_environment, repository_root, run_git
from runpod_iac._state.document import Revision

_MAX_VERSIONS = 20
_FETCHED_COMMITS = 500
_FETCH_TIMEOUT = 60


class Relation(Enum):
    """How the checkout stands to the commit of a revision."""

    CONTAINS = auto()
    BEHIND = auto()
    """The revision's commit comes after the checkout's."""
    DIVERGED = auto()
    """Each has commits that the other lacks, as on another branch or after a squash or a rebase."""
    UNKNOWN = auto()
    """The commit may be in the part of the history that a shallow clone lacks."""


class Checkout(ExitStack):
    """The repository around a stack file, at its current commit. Leaving it removes its temporary folders."""

    def __init__(self, stack_file: Path) -> None:
        super().__init__()
        folder = stack_file.parent.resolve()
        self.root = repository_root(folder) or folder
        self._stack_file = (folder / stack_file.name).relative_to(self.root)
        self._environ = git_environment()
        self._relations: dict[str, Relation] = {}
        self._copies: dict[str, Path] = {}
        self._has_fetched = False
        self.head = self._ask("rev-parse", "--verify", "HEAD")

    @cached_property
    def tracks_stack_file(self) -> bool:
        return bool(self._ask("ls-tree", self.head, "--", self._stack_file.as_posix()))

    def relation_to(self, revision: Revision) -> Relation:
        commit = revision.commit or ""
        # Whoever can write the state can write this, so only hexadecimal digits may reach a command line.
        if commit in ("", self.head) or commit.strip("0123456789abcdef"):
            return Relation.CONTAINS
        if commit not in self._relations:
            self._relations[commit] = self._find_relation(commit, revision)
        return self._relations[commit]

    def _find_relation(self, commit: str, revision: Revision) -> Relation:
        if self._is_ancestor(commit, self.head):
            return Relation.CONTAINS
        ancestors = revision.lineage.ancestors.split() if revision.lineage else []
        if self.head[:ANCESTOR_DIGITS] in ancestors or self._is_ancestor(self.head, commit):
            return Relation.BEHIND
        return Relation.UNKNOWN if self._is_shallow() else Relation.DIVERGED

    def is_older_than(self, revision: Revision) -> bool:
        """Compare the times of the two commits, which is all that is left if the history cannot be had."""
        committed = int(self._ask("log", "--max-count=1", "--format=%ct", self.head, "--") or 0)
        return revision.lineage is not None and committed < revision.lineage.committed

    def fetch_history(self) -> None:
        """Answer later questions from a temporary clone with more history, if this one is shallow and can get it."""
        if self._has_fetched or not self._is_shallow():
            return
        from runpod_iac._state.stores.git import checkout

        self._has_fetched = True
        scratch = self._temporary_folder()
        with suppress(StateError, OSError):
            settings = checkout.Checkout(self.root, "origin")
            create = ["init", "--bare", "--template=", f"--object-format={settings.object_format}", str(scratch)]
            run_git(create, self.root, self._environ)
            environ = settings.environment_for(scratch)
            fetch = ["fetch", "--no-tags", f"--depth={_FETCHED_COMMITS}", "--filter=blob:limit=256k", checkout.ALIAS]
            if run_git([*fetch, self.head], self.root, environ, timeout=_FETCH_TIMEOUT).code == 0:
                self._environ, self._relations = environ, {}

    def earlier_stack_files(self, after: list[str]) -> Iterator[Path]:
        """Copies of the stack file, with the other TOML files, as the latest commits after these ones had them."""
        folder = self._stack_file.parent.as_posix()
        # Without --full-history, git skips a merged branch whose edits cancel out.
        commits = self._log(
            after, "--full-history", f"--max-count={_MAX_VERSIONS}", "--", f":(top,literal){folder}".removesuffix(".")
        )
        for commit in commits:
            if commit not in self._copies:
                self._copies[commit] = self._copy_toml_files(commit)
            yield self._copies[commit] / self._stack_file

    def has_had(self, content: bytes) -> bool:
        """Whether any commit of this checkout has had a file with this content."""
        blob = self._ask("hash-object", "--stdin", data=content)
        return bool(blob and self._log([], "--max-count=1", f"--find-object={blob}", "--"))

    def _log(self, after: list[str], *options: str) -> list[str]:
        known = (f"^{commit}" for commit in after if self._run("cat-file", "-e", commit) is not None)
        return self._ask("-c", "log.showSignature=false", "log", "--format=%H", self.head, *known, *options).split()

    def _copy_toml_files(self, commit: str) -> Path:
        folder = self._temporary_folder()
        if archive := self._run("archive", "--format=tar", commit, "--", "*.toml"):
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                for member in files:
                    path = (folder / member.name).resolve()
                    if member.isfile() and path.is_relative_to(folder) and (content := files.extractfile(member)):
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.write_bytes(content.read())
        return folder

    def _temporary_folder(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="rpctl-history-"))).resolve()

    def _is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def _is_ancestor(self, commit: str, descendant: str) -> bool:
        return self._run("merge-base", "--is-ancestor", commit, descendant) is not None

    def _ask(self, *arguments: str, data: bytes = b"") -> str:
        return os.fsdecode(self._run(*arguments, data=data) or b"").strip()

    def _run(self, *arguments: str, data: bytes = b"") -> bytes | None:
        try:
            result = run_git(arguments, self.root, self._environ, data)
        except OSError:
            return None
        return result.out if result.code == 0 else None
