"""From the text that names a place, such as `git` or an S3 URL, to the store of one stage there."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from runpod_iac._errors import RpctlError
from runpod_iac._state.local import LocalStore
from runpod_iac._state.store import Store

LOCAL = "local"


def open_store(place: str, stack_file: Path, stack: str, stage: str, environ: Mapping[str, str]) -> Store:
    if place == LOCAL:
        return LocalStore(stack_file.parent / ".rpctl", stack_file.stem, stage)
    if git := re.fullmatch(r"git(?::([^\s:@/][^\s:]*))?", place):
        from runpod_iac._state.git.store import GitStore

        return GitStore(stack_file.parent, git[1] or "origin", stack, stage, environ)
    if not place.startswith("s3://"):
        remedy = "Use `git`, `git:REMOTE` with the name of a remote, s3://bucket/prefix, or `local`."
        raise RpctlError(f'State cannot be kept at "{place}".', remedy)
    from runpod_iac._state.s3 import S3Store

    return S3Store(place, stack, stage, environ)
