"""What a volume's gateway says of a file or a folder."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple


class Entry(NamedTuple):
    """A file or a folder on a volume."""

    path: str
    """From the folder that was listed, or else from the volume's top. The gateway chose it, so it may be unsafe."""
    size: int = 0
    etag: str = ""
    modified: datetime | None = None
    is_folder: bool = False


def plain_etag(etag: str) -> str:
    """Without its quotes, and without the mark that a proxy adds."""
    return etag.removeprefix("W/").strip('"').lower()
