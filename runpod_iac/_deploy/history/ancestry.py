"""Asking git whether this checkout has what a revision was deployed from. It never fetches or writes."""

from __future__ import annotations

import socket
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Lineage, Revision
from runpod_iac._state.hashes import plain_hash
from runpod_iac._state.origin import ask_git

_MOST_ANCESTORS = 100
_DIGITS = 10


class Relation(Enum):
    """How the checkout stands to the commit of a revision."""

    HAS = auto()
    BEHIND = auto()
    """The commit comes after the checkout's."""
    DIVERGED = auto()
    """Each has commits that the other lacks, as on another branch or after a squash or a rebase."""


def lineage(stack: Stack) -> Lineage | None:
    folder = stack.path.parent
    lines = (
        ask_git(folder, "rev-list", "--timestamp", f"--max-count={_MOST_ANCESTORS}", "HEAD", "--") or ""
    ).splitlines()
    if not lines:
        return None
    ancestors = [*(line.split()[1] for line in lines[1:]), *_parents(folder, "HEAD")]
    digits = " ".join(dict.fromkeys(each[:_DIGITS] for each in ancestors))
    return Lineage(int(lines[0].split()[0]), _file_ids(stack), checkout_id(folder), digits)


def checkout_id(folder: Path) -> str:
    return plain_hash([socket.gethostname(), str(folder.resolve())])


def _file_ids(stack: Stack) -> list[str]:
    """Only of files that git tracks. Another file may hold a secret, and its id would confirm a guess."""
    folder = stack.path.parent
    own = [
        f":(literal){path.resolve()}" for path in dict.fromkeys([stack.path, *stack.files]) if path.suffix == ".toml"
    ]
    tracked = list(filter(None, (ask_git(folder, "ls-files", "-z", "--", *own) or "").split("\0"))) if own else []
    return (ask_git(folder, "hash-object", "--", *tracked) or "").split() if tracked else []


def _parents(folder: Path, commit: str) -> list[str]:
    """A commit names its parents even in a shallow clone, which does not have them."""
    header = (ask_git(folder, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


class Checkout:
    """The repository around a stack file, at its current commit."""

    def __init__(self, stack: Stack, history: list[Revision]) -> None:
        self._stack = stack
        self._folder = stack.path.parent
        self._history = history
        self._relations: dict[str, Relation] = {}
        self._seen_files: dict[str, bool] = {}
        self.head = ask_git(self._folder, "rev-parse", "--verify", "HEAD") or ""

    def relation_to(self, revision: Revision) -> Relation:
        commit = revision.commit or ""
        if not _is_id(commit) or commit == self.head:
            return Relation.HAS
        if commit not in self._relations:
            self._relations[commit] = self._relation(commit, revision)
        return self._relations[commit]

    def has_had_files_of(self, revision: Revision) -> bool:
        """Whether each stack file of the revision is in the work tree, or was in some commit that the checkout has."""
        ids = revision.lineage.files if revision.lineage else []
        return bool(ids) and all(_is_id(id) and self._has_had(id) for id in ids)

    def _has_had(self, id: str) -> bool:
        if id not in self._seen_files:
            found = ("log", "--max-count=1", "--format=%H", f"--find-object={id}", "HEAD", "--")
            self._seen_files[id] = id in self._own_files or bool(ask_git(self._folder, *found))
        return self._seen_files[id]

    def _relation(self, commit: str, revision: Revision) -> Relation:
        if self._is_ancestor(commit, "HEAD") or commit in self._cut_off:
            return Relation.HAS
        before = set(revision.lineage.ancestors.split() if revision.lineage else ())
        if self.head[:_DIGITS] in before or self._is_ancestor("HEAD", commit):
            return Relation.BEHIND
        if all(each[:_DIGITS] in before for each in self._cut_off):
            return Relation.DIVERGED
        # The commit may lie in the part of the history that a shallow clone lacks, so only the order in time can tell.
        was_deployed_before = any(each.commit == self.head for each in self._history if each.number < revision.number)
        own_time = int(ask_git(self._folder, "log", "--max-count=1", "--format=%ct", "HEAD", "--") or 0)
        is_older = was_deployed_before or (revision.lineage and own_time < revision.lineage.committed)
        return Relation.BEHIND if is_older else Relation.HAS

    def _is_ancestor(self, one: str, other: str) -> bool:
        return ask_git(self._folder, "merge-base", "--is-ancestor", one, other) is not None

    @cached_property
    def _cut_off(self) -> list[str]:
        """The commits just beyond the edge of a shallow clone. A whole clone has none."""
        edges = (ask_git(self._folder, "rev-list", "--max-parents=0", "HEAD", "--") or "").split()
        return [parent for edge in edges for parent in _parents(self._folder, edge)]

    @cached_property
    def _own_files(self) -> list[str]:
        return _file_ids(self._stack)


def _is_id(text: str) -> bool:
    """Whoever can write the state can write these, so only hexadecimal digits reach a command line."""
    return bool(text) and not text.strip("0123456789abcdef")
