"""What will still be in use once a plan is applied, by this stack or by anything else on the account."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._kinds import KINDS, kind_of
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import (
    Consumer,
    Provider,
    TakesTemplate,
    TemplateKind,
    Transient,
    provided_by,
    wanted_by,
)
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.gate import Candidate
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Create
from runpod_iac._stack.model import covers
from runpod_iac._state.document import Entry


class Use(NamedTuple):
    """One use of a delete candidate by something that stays on the account."""

    candidate: Candidate
    user: str
    is_lasting: bool
    """True if the user would break and no later apply will end the use. Otherwise the delete can simply wait."""


class Usage:
    """Finds the users of the objects that a plan wants to delete."""

    def __init__(self, context: Context, planned: Mapping[Address, Planned], leaving: list[Candidate]) -> None:
        self._context = context
        self._planned = planned
        self._managed = {each.record.id: each for each in planned.values() if each.is_managed and each.record}
        # The candidates, under each name that can refer to them: the address, the id, and the tokens they provide.
        self._named: dict[str, list[Candidate]] = defaultdict(list)
        for candidate in leaving:
            tokens = candidate.kind.provides_now(candidate.live) if isinstance(candidate.kind, Provider) else ()
            for name in (candidate.address, candidate.id, *tokens):
                self._named[name].append(candidate)
        for each in planned.values():
            for token in provided_by(each.kind, each.result) if each.creates or each.live else ():
                self._named.pop(token, None)
        # Someone else's object can provide the same token, as another stage's delegation for one repository does.
        own_ids = {entry.record.id for entry in context.state.entries()} | {candidate.id for candidate in leaving}
        for kind in {candidate.kind for candidate in leaving if isinstance(candidate.kind, Provider)}:
            theirs = (live for live in context.account.objects[kind.name].values() if live.id not in own_ids)
            for token in (token for live in theirs for token in kind.provides_now(live)):
                self._named.pop(token, None)

    def by_new_objects(self) -> Iterator[Use]:
        for each in self._planned.values():
            if isinstance(each.write, Create):
                yield from self._uses(each.address, _needed(each.kind, {**each.write.carried, **each.known}), True)

    def by_entry(self, entry: Entry) -> Iterator[Use]:
        """The uses by an object of this state that stays."""
        kind, current = kind_of(entry.address), self._managed.get(entry.record.id)
        if not (live := self._context.live(entry.address, entry.record)):
            return
        if current and not current.creates:
            # The apply updates this object, so only its new values count. An ignored URL can still contain an id.
            yield from self._uses(entry.address, _needed(kind, current.result), True)
            ignored = " ".join(str(v) for path, v in current.result.items() if covers(current.resource.ignore, path))
            yield from self._uses(entry.address, [*re.findall(r"\w+", ignored), *re.findall(r"[\w-]+", ignored)], False)
        else:
            yield from self._uses(entry.address, [*_needed(kind, live.values), *entry.record.dependencies], False)

    def by_others(self, own: list[Entry], candidates: list[Candidate]) -> Iterator[Use]:
        """The uses by objects outside this stage. Only the kinds that can use a candidate are listed."""
        used_kinds = {candidate.kind for candidate in candidates}
        kinds = [kind for kind in KINDS.values() if any(_can_use(kind, used) for used in used_kinds)]
        own_ids = {entry.record.id for entry in own}
        own_names = {e.record.name for e in own if isinstance(kind_of(e.address), TakesTemplate)}
        for kind, live in self._context.others.objects(kinds):
            # Runpod keeps a hidden template for each endpoint, under the endpoint's name, and may list it.
            if live.id not in own_ids and not (isinstance(kind, TemplateKind) and live.name in own_names):
                names = _needed(kind, live.values) if live.is_understood else _mentioned(live, candidates)
                yield from self._uses(f'the {kind.name} "{live.name}" ({live.id})', names, True)

    def by_borrowers(self, candidates: list[Candidate]) -> Iterator[Use]:
        """Another state's `existing` is a use, also where nothing on Runpod shows it, as with an endpoint's URL."""
        for candidate in candidates:
            for borrower in self._context.others.borrowers_of(candidate.id):
                yield Use(candidate, str(borrower), True)

    def _uses(self, user: str, names: Iterable[str], is_lasting: bool) -> Iterator[Use]:
        for name in names:
            for candidate in self._named.get(name, ()):
                yield Use(candidate, user, is_lasting and not _only_at_create(candidate.kind))


def _only_at_create(kind: Kind) -> bool:
    return isinstance(kind, Provider) and kind.only_at_create


def _can_use(kind: Kind, used: Kind) -> bool:
    by_token = isinstance(kind, Consumer) and isinstance(used, Provider) and not used.only_at_create
    return not isinstance(kind, Transient) and (by_token or any(spec.link == used.name for spec in kind.sent_fields))


def _needed(kind: Kind, values: Values) -> list[str]:
    return [*linked_ids(kind, values), *wanted_by(kind, values)]


def _mentioned(live: Live, candidates: list[Candidate]) -> list[str]:
    """For an object that cannot be read field by field, any mention counts as a use."""
    text = json.dumps(live.raw)
    return [each.id for each in candidates if each.id in text or (each.live.name and each.live.name in text)]


def linked_ids(kind: Kind, values: Values) -> Iterator[str]:
    for spec in kind.sent_fields:
        if spec.link and (linked := values.get(spec.path)):
            yield from [linked] if isinstance(linked, str) else linked
