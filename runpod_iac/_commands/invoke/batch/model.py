"""What the parts of a batch hand to each other."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct

from runpod_iac._api.client import Json


class Item(Struct, eq=False):
    """An input that has no result yet."""

    index: int
    body: bytes
    """The input, as `encoded` gives it."""
    losses: int = 0
    """How often its job, or the answer that would have named that job, was lost."""
    largest_pack: int = sys.maxsize
    """It falls after a pack that went wrong. At 0 the input is sent as it is."""
    is_suspect: bool = False
    """It was running beside other jobs when their worker died, so it must now run with nothing beside it."""
    is_wanted: bool = True
    """False if it only holds its place in a pack that an earlier run sent."""


class Submission(Struct, eq=False):
    """A job of the batch, from the moment that it is put together until it has ended."""

    items: list[Item]
    is_pack: bool
    id: str = ""
    is_inherited: bool = False
    """An earlier run sent it."""
    accepted_at: float = 0
    started_at: float | None = None

    @property
    def wanted(self) -> list[Item]:
        return [item for item in self.items if item.is_wanted]

    @property
    def size(self) -> int:
        return sum(len(item.body) for item in self.items)


class Result(NamedTuple):
    number: int
    """The input's index."""
    output: Any = None
    error: str | None = None

    def as_json(self) -> Json:
        return {"index": self.number} | ({"output": self.output} if self.error is None else {"error": self.error})

    @classmethod
    def of(cls, line: Json) -> Result:
        return cls(line["index"], line.get("output"), line.get("error"))


class ResultStore:
    """Takes a batch's results, and may record its jobs for a later run. It is called from several threads."""

    outlives_the_run = False

    def save(self, results: Sequence[Result]) -> None:
        raise NotImplementedError

    def sending(self, items: Sequence[Item]) -> None:
        """A request with these inputs is about to go out."""

    def accepted(self, submission: Submission) -> None:
        """Runpod has queued the job."""

    def withdrawn(self, items: Sequence[Item]) -> None:
        """These inputs did not run, and no job will run them."""

    def mark_in_doubt(self, items: Sequence[Item]) -> None:
        """These inputs may have run, and are about to be sent again."""


def encoded(input: Json) -> bytes:
    return json.dumps(input, separators=(",", ":"), allow_nan=False).encode()


def named(indexes: Iterable[int]) -> str:
    """Such as `input 3`, or `inputs 3, 7-9`."""
    ordered = sorted(indexes)
    runs = ([index for _, index in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]))
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"input{'s' if ordered[1:] else ''} {spans}"


def sent_again(indexes: Iterable[int], reason: str) -> str:
    return f"Sending {named(indexes)} again, which may have run already: {reason}."
