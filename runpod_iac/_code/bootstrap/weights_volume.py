"""The program of the pod that fills a volume with weights, and removes those that no stage needs.

A stage claims a set with the file `claims/OWNER/ID` before it fetches anything. So stages and stacks that share a
volume need know nothing of each other: what nobody claims may go.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
from contextlib import suppress
from typing import Any

from .weights_store import HASH, Store, cause_of, is_safe, say, write_text

_ID = "[0-9a-f]{16}"


class Volume(Store):
    """The weights on a volume, as one owner claims them."""

    def __init__(self, root: str, owner: str) -> None:
        super().__init__(root)
        self._owner = owner
        self._claims = f"{root}/claims/{hashlib.sha256(owner.encode()).hexdigest()}"

    def claim(self, wanted: Any) -> None:
        with self.lock("claims"):
            write_text(f"{self._claims}/{wanted['id']}", self._owner)
        self.list_files(wanted)

    def prune(self, keep: set[str]) -> int:
        """Give up the owner's other claims, and remove what this program made and nobody claims. Counts the files."""
        with self.lock("claims"):
            for id in _names(self._claims, _ID) - keep:
                os.unlink(f"{self._claims}/{id}")
            with suppress(OSError):
                os.rmdir(self._claims)
            owners = _names(self.root + "/claims", HASH)
            claimed = {id for each in owners for id in _names(f"{self.root}/claims/{each}", _ID)}
            for id in {name.partition(".")[0] for name in _names(self.root + "/sets", _ID + r"\.json")} - claimed:
                self._remove_set(id)
            needed = claimed | {each["blob"] for id in claimed for each in self.files(id)}
            # The links count too, in case someone has removed the list of a set.
            for folder, _, names in (found for id in claimed for found in os.walk(f"{self.root}/sets/{id}")):
                needed.update(os.path.basename(os.path.realpath(f"{folder}/{name}")) for name in names)
            unneeded = _names(self.root + "/blobs", HASH) - needed
            for name in unneeded:
                os.unlink(f"{self.root}/blobs/{name}")
            for name in _names(self.root + "/locks", f"{HASH}|{_ID}") - needed:
                self.remove_drafts(name)
                os.unlink(f"{self.root}/locks/{name}")
        return len(unneeded)

    def _remove_set(self, id: str) -> None:
        """A container may have put files of its own into the cache, and those stay."""
        folder, paths = f"{self.root}/sets/{id}", [each["path"] for each in self.files(id) if is_safe(each["path"])]
        for path in paths:
            if os.path.islink(f"{folder}/{path}"):
                os.unlink(f"{folder}/{path}")
        for repo in {path.partition("/")[0] for path in paths}:
            shutil.rmtree(f"{folder}/{repo}/refs", ignore_errors=True)
        for each, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):
                os.rmdir(each)
        os.unlink(folder + ".json")


def _names(folder: str, pattern: str) -> set[str]:
    with suppress(FileNotFoundError):
        return {name for name in os.listdir(folder) if re.fullmatch(pattern, name)}
    return set()


def main(root: str) -> int:
    job = json.loads(os.environ["RPCTL_WEIGHTS_JOB"])
    volume = Volume(root, job["owner"])
    # The code of an image may run as another user.
    os.umask(0o022)
    try:
        for wanted in job["fill"]:
            volume.claim(wanted)
        # Removing comes first, as it may make the room that the fetch needs.
        if job["keep"] is not None:
            removed = volume.prune({*job["keep"], *(wanted["id"] for wanted in job["fill"])})
            say(f"Removed {removed} files of weights that nothing needs.")
        for wanted in job["fill"]:
            volume.fill(wanted)
    except Exception as error:
        say(f"Couldn't {'fetch' if job['fill'] else 'remove'} the weights: {cause_of(error)}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
