"""The questions about secrets and registry credentials."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._api.client import Json
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.probe.scratch import MAX_LAG, REGISTRY, SECRET
from runpod_iac._commands.doctor.probe.suite import Question, Suite, status_and_message
from runpod_iac._commands.doctor.report import Result, fail, ok, warn
from runpod_iac._polling import Poller

LOGIN = {"username": "rpctl-probe", "password": "not-a-real-password"}
_OVER_A_SECOND = 1.1
_BODY_LIMIT = 1 << 20


class Secrets(Suite):
    """The main question is whether a rotation can be seen, since the value itself cannot be read."""

    kind = SECRET

    def table(self) -> Json:
        return {"value": "not-a-real-secret", "description": "Made by rpctl doctor --probe. It is safe to delete."}

    def own_questions(self) -> Iterable[Question]:
        yield Question("rotation", self.rotation)
        yield Question("clear", lambda: self.change({"description": None}, "A description can be removed."))
        yield Question("duplicate", self.duplicate, is_relied_on=False)
        yield Question("name-case", self.name_case, is_relied_on=False)
        yield Question("size", self.size, is_relied_on=False)

    def rotation(self) -> Result:
        before = self.subject.read().values.get("value")
        # The time of the last write may be in whole seconds.
        self.scratch.api.sleep(_OVER_A_SECOND)
        self.subject.update({"value": "not-a-real-secret-either"})
        for _ in Poller(self.scratch.api, MAX_LAG / 2):
            if self.subject.read().values.get("value") not in (None, before):
                return ok("A new value moves valueLastUpdatedAt.")
        return fail("A new value does not move valueLastUpdatedAt, so plans miss a rotation from outside.")

    def name_case(self) -> Result:
        refusal = self.scratch.refusal_of(SECRET, self.body(self.subject.live.name.upper()))
        return ok(f"Names that differ only in letter case are {'one name' if refusal else 'two names'}.")

    def size(self) -> Result:
        body = self.body(self.scratch.name("large")) | {"value": "x" * (_BODY_LIMIT + 1)}
        refusal = self.scratch.refusal_of(SECRET, body)
        return ok(f"A value over 1 MiB is {f'refused with {refusal.status}' if refusal else 'accepted'}.")


class Registries(Suite):
    """The main question is whether a credential can be changed in place, which only the newest spec promises."""

    kind = REGISTRY

    def table(self) -> Json:
        return dict(LOGIN)

    def own_questions(self) -> Iterable[Question]:
        yield Question("update", self.update)
        yield Question("duplicate", self.duplicate, is_relied_on=False)

    def update(self) -> Result:
        try:
            return self.change({"password": "not-a-real-password-either"}, "A password can be changed in place.")
        except ApiError as error:
            if error.status != 405:
                raise
            return warn(f"A password cannot be changed in place: {status_and_message(error)}.", error.remedy)
