"""What a shared store holds in place of a state that has been moved away or given a new name."""

from __future__ import annotations

import os
import re

# Releases up to format 2 treat a missing state as a stage that was never deployed, and would deploy it a second time.
# They refuse a later format, so the tombstone names one. Their own tombstones in a bucket have no format.
_TOMBSTONE = b'{"format_version": 3, "retired": "%b"}\n'
_PATTERN = re.compile(rb'\{("format_version": 3, )?"retired": "[0-9a-f]{16}"\}\n')


def new_tombstone() -> bytes:
    return _TOMBSTONE % os.urandom(8).hex().encode()


def is_tombstone(data: bytes) -> bool:
    return _PATTERN.fullmatch(data) is not None
