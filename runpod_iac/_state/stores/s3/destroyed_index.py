"""Which of a stack's states in a bucket hold nothing, so that looking at the other stages need not read each one.

An entry names the state's ETag, and so counts only until that state is written again. The index can therefore be out of
date, overwritten by a rival or deleted, and the only harm is that some states are read once more.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress

from runpod_iac._errors import StateError
from runpod_iac._state.stores.s3.bucket import Bucket

NAME = "destroyed.index"


def read_index(bucket: Bucket, folder: str) -> dict[str, object]:
    """The ETag of each destroyed stage's state."""
    with suppress(StateError, ValueError):
        if (stored := bucket.get(folder + NAME)) and isinstance(index := json.loads(stored.data), dict):
            return index
    return {}


def write_index(bucket: Bucket, folder: str, index: Mapping[str, str]) -> None:
    bucket.put(folder + NAME, json.dumps(index, sort_keys=True).encode())
