"""What the probes of every kind share: one object that is made, listed, changed, duplicated and deleted."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.probe.scratch import LAG, Scratch
from runpod_iac._commands.doctor.probe.specimen import Specimen, body_of
from runpod_iac._commands.doctor.report import Verdict, fail, ok
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._polling import Poller


class Question(NamedTuple):
    """One thing to find out about Runpod."""

    name: str
    ask: Callable[[], Verdict]
    is_relied_on: bool = True
    """False if rpctl works without this request. An error then says how Runpod behaves, and is no failure."""


def answer(error: ApiError) -> str:
    return f'{error.status} "{error.message}"'


class Suite:
    """The questions about one kind. They are asked in order, and only if `create` has made the object."""

    kind: ClassVar[Kind]

    def __init__(self, scratch: Scratch, catalog: Catalog) -> None:
        self.scratch = scratch
        self.catalog = catalog
        self.made: Specimen | None = None

    @property
    def specimen(self) -> Specimen:
        assert self.made
        return self.made

    def table(self) -> Json:
        """The object to make, without its name."""
        raise NotImplementedError

    def own_questions(self) -> Iterable[Question]:
        raise NotImplementedError

    def questions(self) -> Iterable[Question]:
        yield Question("listing", self.specimen.listing_verdict)
        yield from self.own_questions()
        yield Question("delete", self.delete)

    def body(self, name: str) -> Json:
        return body_of(self.kind, self.table() | {"name": name}, self.catalog)

    def create(self) -> Verdict:
        table = self.table() | {"name": self.scratch.name(self.kind.name)}
        self.made = Specimen(self.scratch, self.kind, table, self.catalog)
        return self.made.verdict("It reads back as it was sent.")

    def change(self, changes: Json, success: str) -> Verdict:
        self.specimen.update(changes)
        return self.specimen.verdict(success)

    def duplicate(self) -> Verdict:
        """rpctl treats names as unique, which is safe whether or not they are."""
        refusal = self.scratch.refusal_of(self.kind, self.body(self.specimen.live.name))
        return ok(f"A second one of the same name is {f'refused: {answer(refusal)}' if refusal else 'accepted'}.")

    def delete(self) -> Verdict:
        live, poller = self.specimen.live, Poller(self.scratch.api, LAG)
        self.scratch.delete(self.kind, live)
        for _ in poller:
            if not self.kind.get(self.scratch.api, live.id):
                return ok(f"After its delete it is gone {'a moment later' if poller.turns else 'at once'}.")
        return fail(f"Runpod accepted the delete, and {LAG:.0f}s later still has the {self.kind.name} {live.id}.")
