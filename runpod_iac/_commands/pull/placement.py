"""Trying edits with the real loader and the real planner, until they change nothing but what they should."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._commands.pull.editing import Edit, edited
from runpod_iac._commands.pull.places import STAGE, Choice, Places
from runpod_iac._commands.pull.wanted import Wanted
from runpod_iac._drafts.draft import NOT_EXPRESSIBLE
from runpod_iac._drafts.trial import Trial
from runpod_iac._errors import StackError
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._plan.model import Planned
from runpod_iac._plan.resolving import attribute_of
from runpod_iac._stack.loader import NAMES_ONLY, load_snapshot
from runpod_iac._stack.model import DEFAULT_STAGE, Ref, Resource, Stack, bind, covers
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.read.sections import sample_stage


class Objection(NamedTuple):
    """Why some edits will not do. The address is empty, and there are no paths, where they are not known."""

    address: str
    paths: frozenset[str]
    reason: str


class Placed(NamedTuple):
    """Edits that give every wanted value, unless there are objections."""

    edits: list[Edit]
    stack: Stack
    chosen: dict[Wanted, Choice]
    objections: list[Objection]


def declared(stack: Stack) -> dict[Address, Resource]:
    return stack.resources | stack.tasks


class Tables:
    """Wanted values by their tables, so that those which bear on a resource are found without going through all."""

    def __init__(self, wanted: Iterable[Wanted]) -> None:
        self._by_address: dict[Address, list[Wanted]] = {}
        self._by_table: dict[tuple[object, ...], list[Wanted]] = {}
        for each in wanted:
            address = each.address
            self._by_address.setdefault(address, []).append(each)
            self._by_table.setdefault((address.module, address.kind, address.step), []).append(each)

    def of(self, address: Address) -> list[Wanted]:
        return self._by_address.get(address, [])

    def above(self, resource: Resource) -> list[Wanted]:
        """Those of the other resources that it takes values from: a parent, a template, or the template's parent."""
        template = resource.template
        modules = {resource.address.module, *([template.module] if template else [])}
        tables = ((module, *table[-2:]) for table in resource.tables for module in modules)
        found = [each for table in tables for each in self._by_table.get(table, ())]
        found += self.of(template) if template else []
        return [each for each in dict.fromkeys(found) if each.address != resource.address]


class Placer:
    """Loads edited documents of one stack, for this stage and for the others."""

    def __init__(self, trial: Trial, document: Table, planned: Mapping[Address, Planned]) -> None:
        self.places = Places(document, trial.stack)
        self.before = declared(trial.stack)
        self._trial = trial
        self._document = document
        self._stack = trial.stack
        self._pod_url = trial.context.account.pod_url
        self._objects = {address: (each.kind, each.live) for address, each in planned.items()}

    def place(self, wanted: Sequence[Wanted]) -> Placed:
        """Each value starts at its first choice, and moves on to the next while that does not work or does harm."""
        for each in wanted:
            self._objects.update((address, found) for address, found, _ in each.borrows)
        choices = {each: self.places.choices(each, self.before[each.address]) for each in wanted}
        while True:
            chosen = {each: left[0] for each, left in choices.items()}
            edits = self.places.edits(list(chosen.items()))
            document = edited(self._document, edits)
            stack = self._trial.load(document) if edits else self._stack
            failed = self._without_followers(self.unmet(list(chosen), stack)) or self.harmful(chosen, document)
            if stuck := [each for each in failed if len(choices[each]) == 1]:
                objections = [Objection(each.address, frozenset([each.path]), NOT_EXPRESSIBLE) for each in stuck]
                return Placed(edits, stack, chosen, objections)
            for each in failed:
                choices[each] = choices[each][1:]
            if failed:
                continue
            if not (kept := self.dragged_along(list(chosen), stack)):
                return Placed(edits, stack, chosen, [])
            choices |= {each: self.places.choices(each, self.before[each.address])[1:] for each in kept}

    # This stage

    def unmet(self, wanted: Sequence[Wanted], stack: Stack) -> list[Wanted]:
        after = declared(stack)
        return [each for each in wanted if each.address not in after or not self._is_met(each, after[each.address])]

    def _is_met(self, wanted: Wanted, resource: Resource) -> bool:
        value, spec = resource.values.get(wanted.path), resource.kind.field(wanted.path)
        if wanted.path in resource.unsure_paths or (wanted.needs_unset and not covers(resource.unset, wanted.path)):
            return False
        if wanted.is_kept or value is None or wanted.value is None:
            return bool(value == wanted.value)
        with suppress(BadValueError):
            bound = bind({wanted.path: value}, self._lookup).get(wanted.path)
            return bound is not None and bool(spec.type.applied_form(bound) == spec.type.applied_form(wanted.value))
        return False

    def _lookup(self, ref: Ref) -> str:
        kind, live = self._objects.get(ref.address, (None, None))
        return (kind and attribute_of(kind, live, ref.attribute, self._pod_url)) or "unknown"

    def _without_followers(self, unmet: list[Wanted]) -> list[Wanted]:
        """A value waits for that of its template or its parent, which may turn out to be the same."""
        tables = Tables(unmet)

        def follows(each: Wanted) -> bool:
            return any(other.path == each.path for other in tables.above(self.before[each.address]))

        return [each for each in unmet if not follows(each)] or unmet

    def dragged_along(self, wanted: Sequence[Wanted], stack: Stack) -> list[Wanted]:
        """The fields that have changed only because a template or a parent has."""
        known = {(each.address, each.path) for each in wanted}
        tables = Tables(wanted)
        direct: list[Wanted] = []
        indirect: list[Wanted] = []
        for address, after in declared(stack).items():
            if not (before := self.before.get(address)) or before.values == after.values:
                continue
            sources = {each.path for each in tables.above(before)}
            for path in _differing(before.values, after.values) if sources else ():
                if (address, path) not in known and not _is_a_default(path, before, after):
                    (direct if path in sources else indirect).append(self.places.kept(before, path))
        return direct or indirect

    # The other stages

    def harmful(self, chosen: Mapping[Wanted, Choice], document: Table) -> list[Wanted]:
        """The values whose edits change another stage. What is written under this stage cannot."""
        if not (shared := [each for each, choice in chosen.items() if choice.is_for_every_stage]):
            return []
        tables = Tables(shared)
        found: dict[Wanted, None] = {}
        for name, before in self._other_stages.items():
            if not before or not (after := self._load_other(name, document)):
                return shared
            for resource, paths in _changes(before, after):
                near = [*tables.of(resource.address), *tables.above(resource)] or shared
                found |= dict.fromkeys([each for each in near if each.path in paths] or near)
        return list(found)

    @cached_property
    def _other_stages(self) -> dict[str, Stack | None]:
        names = dict.fromkeys([DEFAULT_STAGE, *self._document.get(STAGE, {})])
        return {name: self._load_other(name, self._document) for name in names if name != self._stack.stage}

    def _load_other(self, name: str, document: Table) -> Stack | None:
        inputs = evolve(self._trial.inputs, stage=sample_stage(name), overlay=name, vars={}, needs=NAMES_ONLY)
        with suppress(StackError):
            return load_snapshot(inputs, evolve(self._stack.snapshot, document=document, vars={}), name)
        return None


def _is_a_default(path: str, before: Resource, after: Resource) -> bool:
    """A default that depends on other fields comes right by itself once they are right."""
    return all(path in each.defaulted or path not in each.values for each in (before, after))


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [path for path in {**one, **other} if one.get(path) != other.get(path)]


def _changes(before: Stack, after: Stack) -> Iterator[tuple[Resource, set[str]]]:
    now = declared(after)
    for address, old in declared(before).items():
        if not (new := now.get(address)):
            yield old, set()
        # A value that needs a secret or a variable which is not set shows only in what was expanded.
        elif paths := {
            *_differing(old.values, new.values),
            *(path for path in old.unsure_paths if old.expanded.get(path) != new.expanded.get(path)),
            *(old.unsure_paths ^ new.unsure_paths),
        }:
            yield old, paths
        elif new.has_problems != old.has_problems:
            yield old, set()
