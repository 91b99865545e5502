"""The steps that every kind shares: one object is created, listed, changed, duplicated and deleted."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.probe.probe_object import ProbeObject, body_of
from runpod_iac._commands.doctor.probe.scratch import MAX_LAG, ScratchObjects
from runpod_iac._commands.doctor.report import Result, fail, ok
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._polling import Poller


class Question(NamedTuple):
    """One thing to find out about Runpod."""

    name: str
    ask: Callable[[], Result]
    is_relied_on: bool = True
    """False if rpctl works without this request. An error is then an answer, and not a failure."""


def status_and_message(error: ApiError) -> str:
    return f'{error.status} "{error.message}"'


class Suite:
    """The questions about one kind. They are asked in order, and only if `create` has made the object."""

    kind: ClassVar[Kind]

    def __init__(self, scratch: ScratchObjects, catalog: Catalog) -> None:
        self.scratch = scratch
        self.catalog = catalog
        self.created: ProbeObject | None = None

    @property
    def subject(self) -> ProbeObject:
        assert self.created
        return self.created

    def table(self) -> Json:
        """The object to make, without its name."""
        raise NotImplementedError

    def own_questions(self) -> Iterable[Question]:
        raise NotImplementedError

    def questions(self) -> Iterable[Question]:
        yield Question("listing", self.subject.check_listing)
        yield from self.own_questions()
        yield Question("delete", self.delete)

    def body(self, name: str) -> Json:
        return body_of(self.kind, self.table() | {"name": name}, self.catalog)

    def create(self) -> Result:
        table = self.table() | {"name": self.scratch.name(self.kind.name)}
        self.created = ProbeObject(self.scratch, self.kind, table, self.catalog)
        return self.created.check("It reads back as it was sent.")

    def change(self, changes: Json, success: str) -> Result:
        self.subject.update(changes)
        return self.subject.check(success)

    def duplicate(self) -> Result:
        """rpctl treats names as unique, which is safe whether or not they are."""
        refusal = self.scratch.refusal_of(self.kind, self.body(self.subject.live.name))
        return ok(
            f"A second one of the same name is {f'refused: {status_and_message(refusal)}' if refusal else 'accepted'}."
        )

    def delete(self) -> Result:
        live, poller = self.subject.live, Poller(self.scratch.api, MAX_LAG)
        self.scratch.delete(self.kind, live)
        for _ in poller:
            if not self.kind.get(self.scratch.api, live.id):
                return ok(f"After its delete it is gone {'a moment later' if poller.turns else 'at once'}.")
        return fail(f"Runpod accepted the delete, and {MAX_LAG:.0f}s later still has the {self.kind.name} {live.id}.")
