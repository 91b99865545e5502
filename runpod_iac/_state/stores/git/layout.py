"""Which refs and files hold a stage, and reading them.

`refs/rpctl/STACK/STAGE/state` is a commit with the state, its backup, the revisions and the lock. Each bundle is a
commit of its own under `code/` beside it, so that a plan does not fetch old code. Once the stage is destroyed, the
state's commit moves to `state-destroyed-TIME`. No search for states matches that name, but a fetch of the one stage
still brings it along.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from runpod_iac._errors import StateError
from runpod_iac._git import DEFAULT_TIMEOUT
from runpod_iac._state.stores.git.remote import Commit, Remote

ROOT = "refs/rpctl"
STATE, BACKUP, LOCK_FILE = "state.json", "state.json.backup", "lock.json"
DESTROYED = re.compile(rf"(?P<stem>{ROOT}/[^/]+/[^/]+)/state-destroyed-(?P<time>\d{{12}})")


class StageRefs(NamedTuple):
    """The commits that one fetch found for a stage."""

    tip: Commit | None
    destroyed: Mapping[str, Commit]
    """The last commits of the destroyed stage, by ref. There are several only if removing an earlier one failed."""

    @property
    def files(self) -> Mapping[str, bytes]:
        """The stage's files. A run that has just locked a destroyed stage has not restored them to the tip yet."""
        own = self.tip.files if self.tip else {}
        return self.destroyed[max(self.destroyed)].files if self.destroyed and is_only_a_lock(own) else own


def read_stage(remote: Remote, ref: str, seconds: float = DEFAULT_TIMEOUT) -> StageRefs:
    found = remote.fetch(f"{ref}*", seconds=seconds)
    tip = found.get(ref)
    if tip and LOCK_FILE not in tip.files:
        raise StateError(
            f"{ref} on {remote.name} has no {LOCK_FILE}, so rpctl did not write it.",
            "It was left as it is. Put back the commit that it pointed to, or move it out of refs/rpctl/.",
        )
    return StageRefs(tip, {name: commit for name, commit in found.items() if DESTROYED.fullmatch(name)})


def is_only_a_lock(files: Mapping[str, bytes]) -> bool:
    return files.keys() <= {LOCK_FILE}


def destroyed_ref(ref: str, now: float) -> str:
    """The time has a fixed width, so that the latest such ref of a stage sorts last."""
    return f"{ref}-destroyed-{max(int(now), 0):012d}"


def lock_file_of(commit: Commit | None) -> dict[str, Any]:
    """The contents of the lock file. Empty if it is missing or damaged."""
    with suppress(ValueError, KeyError):
        if commit and isinstance(record := json.loads(commit.files[LOCK_FILE]), dict):
            return record
    return {}


def ref_name(name: str) -> str:
    """Encode a name as one part of a ref. Two names never get the same part, even if the file system ignores case."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,49}", name):
        return name
    readable = "-".join(re.findall(r"[a-z0-9_]+", name.lower()))[:36] or "x"
    return f"{readable}.{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


def names_of(ref: str, commit: Commit) -> tuple[str, str]:
    """The names of the stack and the stage. An encoded name cannot be decoded, so the lock file supplies it."""
    record = lock_file_of(commit)
    full_names = {ref_name(name): name for name in (str(record.get("stack")), str(record.get("stage")))}
    stack, stage = ref.split("/")[2:4]
    return full_names.get(stack, stack), full_names.get(stage, stage)
