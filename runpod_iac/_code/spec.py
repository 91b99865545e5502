"""The settings that describe a resource's code, and the error for a fault in that code."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct

from runpod_iac._errors import RpctlError


class CodeSpec(Struct, frozen=True, kw_only=True):
    """The fields of one resource that decide its bundle."""

    address: str
    code: str
    """A folder or one file, as it was written."""
    folder: Path
    """The folder of the file that sets `code`. Paths are relative to it."""
    entry_field: str = ""
    """`function`, `handler` or `app`. It is empty for a `command` or a `script`."""
    entry: str = ""
    """The value of that field, such as `main:predict` or `handler.py`. For a `command` or a `script`, its text."""
    requirements: tuple[str, ...] | str = ()
    """A list, or the path of a requirements.txt or a pyproject.toml."""
    requirements_folder: Path | None = None
    """The folder of the file that sets `requirements`, if that is another file."""
    apt: tuple[str, ...] = ()
    """Debian packages, sorted."""
    setup: str = ""
    python: str = "3.12"
    image: str | None = None
    has_gpu: bool = False
    takes_jobs: bool = False
    """Whether it is a queue endpoint. A `command` there needs Runpod's SDK as much as a `function` does."""
    is_task: bool = False

    @property
    def needs_sdk(self) -> bool:
        return self.takes_jobs or (self.entry_field in ("function", "handler") and not self.is_task)

    @property
    def needs_server(self) -> bool:
        return self.entry_field == "app"


class CodeError(RpctlError):
    """Something is wrong with the code or its requirements. Nothing was written."""

    def __init__(self, field: str, message: str, remedy: str = "", file: str = "", line: int = 0) -> None:
        """`field` is the stack's field to point at. `file` and `line` are set when the fault is in another file."""
        super().__init__(message, remedy)
        self.field = field
        self.file = file
        self.line = line
