"""What the arguments of `ls` and `cp` name, and where a copy goes."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._errors import RpctlError

KINDS = ("volume", "global_volume")
IS_WINDOWS = os.name == "nt"


class Typed(NamedTuple):
    """A path, with what its spelling says beyond the place that it names."""

    text: str
    """With forward slashes."""

    @property
    def last(self) -> str:
        return self.text.rstrip("/").rpartition("/")[2]

    @property
    def ends_in_slash(self) -> bool:
        return self.text.endswith("/")

    @property
    def is_nameless(self) -> bool:
        """Such as `.` or the top of a volume. It stands for a folder's contents, and gives a copy no name."""
        return self.last in ("", ".", "..")

    @property
    def must_be_folder(self) -> bool:
        return self.ends_in_slash or self.is_nameless


class Remote(NamedTuple):
    """A path on a volume."""

    address: str
    typed: Typed

    @property
    def key(self) -> str:
        return "/".join(name for name in self.typed.text.split("/") if name not in ("", "."))


class Local(NamedTuple):
    """A path on this machine."""

    path: Path
    typed: Typed


def _typed(text: str) -> Typed:
    return Typed(text.replace("\\", "/") if IS_WINDOWS else text)


def on_volume(text: str) -> Remote:
    address, _, path = text.partition(":")
    if ".." in (typed := _typed(path)).text.split("/"):
        raise RpctlError(f"The path in `{text}` has `..`.", "Write the path from the top of the volume.")
    return Remote(address, typed)


def _is_volume(text: str) -> bool:
    return bool((address := Address.parse(text)) and address.kind in KINDS)


def sides(source: str, destination: str) -> tuple[Remote, Local, bool]:
    """The two sides of a copy, and whether it is an upload."""
    both = (source, destination)
    if not all(both):
        raise RpctlError("A path is empty.", "Write `.` for this folder.")
    remote = [":" in text and _is_volume(text.partition(":")[0]) for text in both]
    if not any(remote):
        # A key alone will do, as for other commands. One letter before the colon is a drive of Windows.
        remote = [bool(re.match(r"[\w.\[\]-]{2,}:", text)) for text in both]
    if all(remote):
        raise RpctlError("Both paths are on a volume.", "Copy to this machine first, and then from it.")
    if not any(remote):
        bare = next(filter(_is_volume, both), None)
        remedy = f"Add a colon for the top of the volume: `{bare}:`." if bare else "Write one as volume.KEY:PATH."
        raise RpctlError("Neither path is on a volume.", remedy)
    here, there = both if remote[1] else reversed(both)
    # The shells of Windows leave `~` to the program.
    return on_volume(there), Local(Path(os.path.expanduser(here) if IS_WINDOWS else here), _typed(here)), remote[1]


def folder_goes_inside(source: Typed, destination: Typed) -> bool:
    """Whether a folder is copied into the destination, and not as the destination.

    Only the spelling decides. cp also asks whether the destination exists, so its second run makes a second copy inside
    the first. Here a second run must continue the first.
    """
    if source.is_nameless or source.last == destination.last:
        return False
    return destination.is_nameless or (destination.ends_in_slash and not source.ends_in_slash)
