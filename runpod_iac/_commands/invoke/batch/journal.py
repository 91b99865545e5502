"""The record of a batch's jobs, kept beside its results so that a later run can go on.

It is JSON Lines. The first line is `{"format", "endpoint", "id", "inputs", "digest"}`, and such a line comes again when
inputs are added. Each other line lists the indexes of some inputs, and the last line that lists an input holds:

- `{"sending": [...]}`: a request was about to go out.
- `{"job": ID, "is_pack": BOOL, "inputs": [...]}`: Runpod accepted a job with these inputs, in this order.
- `{"free": [...]}`: there is nothing to collect, because they never ran or their error has been saved.

`{"doubt": [...]}` says that these inputs may have run twice. The journal holds neither inputs nor results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runpod_iac._api.client import Json
from runpod_iac._commands.invoke.batch.line_file import LineFile
from runpod_iac._errors import RpctlError

FORMAT = 1
SENDING, JOB, FREE, DOUBT = "sending", "job", "free", "doubt"


class Header(NamedTuple):
    """Which batch a results file belongs to."""

    endpoint: str
    """Its stack, stage and address."""
    id: str
    inputs: int
    digest: str


class Entry(NamedTuple):
    kind: str
    indexes: list[int]
    offset: int


class Journal(LineFile):
    def __init__(self, results: Path) -> None:
        super().__init__(results.with_name(results.name + ".rpctl"))

    def entries(self, remedy: str) -> Iterator[Header | Entry]:
        for position, (number, offset, value) in enumerate(() if self.is_empty else self.lines(b'{"')):
            line = value if isinstance(value, dict) else {}
            if isinstance(line.get("format"), int) and line["format"] > FORMAT:
                raise RpctlError(f"A newer rpctl wrote {self.path}.", "Upgrade rpctl to continue that batch.")
            if not (entry := _header(line) or (_entry(line, offset) if position else None)):
                raise RpctlError(f"Line {number} of {self.path} is damaged, or is not rpctl's.", remedy)
            yield entry

    def note_header(self, header: Header) -> None:
        self.append([{"format": FORMAT, **header._asdict()}])

    def note(self, kind: str, indexes: Sequence[int]) -> None:
        if indexes:
            self.append([{kind: indexes}])

    def note_job(self, id: str, is_pack: bool, indexes: Sequence[int]) -> None:
        self.append([{JOB: id, "is_pack": is_pack, "inputs": indexes}])


def _header(line: Json) -> Header | None:
    values: list[Any] = [line.get(name) for name in Header._fields]
    is_header = line.get("format") == FORMAT and list(map(type, values)) == [str, str, int, str]
    return Header(*values) if is_header else None


def _entry(line: Json, offset: int) -> Entry | None:
    is_job = isinstance(line.get(JOB), str) and isinstance(line.get("is_pack"), bool)
    kind = JOB if is_job else next((kind for kind in (SENDING, FREE, DOUBT) if kind in line), "")
    indexes = line.get("inputs" if is_job else kind)
    if isinstance(indexes, list) and all(type(index) is int and 0 <= index < 2**63 for index in indexes):
        return Entry(kind, indexes, offset)
    return None
