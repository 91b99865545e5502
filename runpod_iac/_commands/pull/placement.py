"""Chooses where each pulled value is written, by loading the edited stack until only those values change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from runpod_iac._address import Address
from runpod_iac._commands.pull.editing import Edit, with_edits
from runpod_iac._commands.pull.places import STAGE, Choice, Places
from runpod_iac._commands.pull.wanted import WantedValue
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
from runpod_iac._structs import evolve


class Objection(NamedTuple):
    """A reason to reject some edits. The address and the paths are empty if they are not known."""

    address: str
    paths: frozenset[str]
    reason: str


class Placement(NamedTuple):
    """Edits that give every wanted value, unless there are objections."""

    edits: list[Edit]
    stack: Stack
    chosen: dict[WantedValue, Choice]
    objections: list[Objection]


def declared(stack: Stack) -> dict[Address, Resource]:
    return stack.resources | stack.tasks


class ValueIndex:
    """An index of wanted values, to find those that affect one resource without a search through all of them."""

    def __init__(self, wanted: Iterable[WantedValue]) -> None:
        self._by_address: dict[Address, list[WantedValue]] = {}
        self._by_table: dict[tuple[object, ...], list[WantedValue]] = {}
        for each in wanted:
            address = each.address
            self._by_address.setdefault(address, []).append(each)
            self._by_table.setdefault((address.module, address.kind, address.step), []).append(each)

    def of(self, address: Address) -> list[WantedValue]:
        return self._by_address.get(address, [])

    def inherited_by(self, resource: Resource) -> list[WantedValue]:
        """Return the values of the resources that this one inherits from: a parent, a template or its parent."""
        template = resource.template
        modules = {resource.address.module, *([template.module] if template else [])}
        tables = ((module, *table[-2:]) for table in resource.tables for module in modules)
        found = [each for table in tables for each in self._by_table.get(table, ())]
        found += self.of(template) if template else []
        return [each for each in dict.fromkeys(found) if each.address != resource.address]


class Placer:
    """Tries the places for each value, and checks the effect on this stage and on the others."""

    def __init__(self, trial: Trial, document: Table, planned: Mapping[Address, Planned]) -> None:
        self.places = Places(document, trial.stack)
        self.before = declared(trial.stack)
        self._trial = trial
        self._document = document
        self._stack = trial.stack
        self._pod_url = trial.context.account.pod_url
        self._objects = {address: (each.kind, each.live) for address, each in planned.items()}

    def place(self, wanted: Sequence[WantedValue]) -> Placement:
        """Each value starts at its first choice, and takes the next if that fails or changes another stage."""
        for each in wanted:
            self._objects.update((address, found) for address, found, _ in each.new_links)
        choices = {each: self.places.choices(each, self.before[each.address]) for each in wanted}
        while True:
            chosen = {each: remaining[0] for each, remaining in choices.items()}
            edits = self.places.edits(list(chosen.items()))
            document = with_edits(self._document, edits)
            stack = self._trial.load(document) if edits else self._stack
            failed = self._without_inheritors(self.unmet(list(chosen), stack)) or self.changing_other_stages(
                chosen, document
            )
            if stuck := [each for each in failed if len(choices[each]) == 1]:
                objections = [Objection(each.address, frozenset([each.path]), NOT_EXPRESSIBLE) for each in stuck]
                return Placement(edits, stack, chosen, objections)
            for each in failed:
                choices[each] = choices[each][1:]
            if failed:
                continue
            if not (kept := self.inherited_changes(list(chosen), stack)):
                return Placement(edits, stack, chosen, [])
            choices |= {each: self.places.choices(each, self.before[each.address])[1:] for each in kept}

    # This stage

    def unmet(self, wanted: Sequence[WantedValue], stack: Stack) -> list[WantedValue]:
        """Return the values that the stack does not give yet."""
        after = declared(stack)
        return [each for each in wanted if each.address not in after or not self._is_met(each, after[each.address])]

    def _is_met(self, wanted: WantedValue, resource: Resource) -> bool:
        value, spec = resource.values.get(wanted.path), resource.kind.field(wanted.path)
        if wanted.path in resource.unresolved_paths or (wanted.needs_unset and not covers(resource.unset, wanted.path)):
            return False
        if wanted.is_unchanged or value is None or wanted.value is None:
            return bool(value == wanted.value)
        with suppress(BadValueError):
            bound = bind({wanted.path: value}, self._lookup).get(wanted.path)
            return bound is not None and bool(spec.type.applied_form(bound) == spec.type.applied_form(wanted.value))
        return False

    def _lookup(self, ref: Ref) -> str:
        kind, live = self._objects.get(ref.address, (None, None))
        return (kind and attribute_of(kind, live, ref.attribute, self._pod_url)) or "unknown"

    def _without_inheritors(self, unmet: list[WantedValue]) -> list[WantedValue]:
        """Leave out a value whose template or parent is unmet too, because it may inherit the right value later."""
        index = ValueIndex(unmet)

        def follows(each: WantedValue) -> bool:
            return any(other.path == each.path for other in index.inherited_by(self.before[each.address]))

        return [each for each in unmet if not follows(each)] or unmet

    def inherited_changes(self, wanted: Sequence[WantedValue], stack: Stack) -> list[WantedValue]:
        """Return the fields that have changed only because a template or a parent has, with their old values."""
        known = {(each.address, each.path) for each in wanted}
        index = ValueIndex(wanted)
        direct: list[WantedValue] = []
        indirect: list[WantedValue] = []
        for address, after in declared(stack).items():
            if not (before := self.before.get(address)) or before.values == after.values:
                continue
            sources = {each.path for each in index.inherited_by(before)}
            for path in _differing(before.values, after.values) if sources else ():
                if (address, path) not in known and not _is_a_default(path, before, after):
                    (direct if path in sources else indirect).append(self.places.kept(before, path))
        return direct or indirect

    # The other stages

    def changing_other_stages(self, chosen: Mapping[WantedValue, Choice], document: Table) -> list[WantedValue]:
        """Return the values whose edits change another stage. An edit under this stage's table never does."""
        if not (shared := [each for each, choice in chosen.items() if choice.is_for_every_stage]):
            return []
        index = ValueIndex(shared)
        found: dict[WantedValue, None] = {}
        for name, before in self._other_stages.items():
            if not before or not (after := self._load_other(name, document)):
                return shared
            for resource, paths in _changes(before, after):
                related = [*index.of(resource.address), *index.inherited_by(resource)] or shared
                found |= dict.fromkeys([each for each in related if each.path in paths] or related)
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
    """A default that depends on other fields needs no override, since it is right once those fields are."""
    return all(path in each.defaulted or path not in each.values for each in (before, after))


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [path for path in {**one, **other} if one.get(path) != other.get(path)]


def _changes(before: Stack, after: Stack) -> Iterator[tuple[Resource, set[str]]]:
    now = declared(after)
    for address, old in declared(before).items():
        if not (new := now.get(address)):
            yield old, set()
        # If a value needs a secret or a variable that is not set, only its expanded text can be compared.
        elif paths := {
            *_differing(old.values, new.values),
            *(path for path in old.unresolved_paths if old.expanded.get(path) != new.expanded.get(path)),
            *(old.unresolved_paths ^ new.unresolved_paths),
        }:
            yield old, paths
        elif new.has_problems != old.has_problems:
            yield old, set()
