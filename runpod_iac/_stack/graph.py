"""What each resource needs: links, references, `depends_on`, and what kinds imply."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from attrs import define, field

from runpod_iac._address import Address
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.capabilities import Transient, UniqueNames, attributes_of, provided_by, wanted_by
from runpod_iac._kinds.fields import NAME
from runpod_iac._kinds.values import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.model import Deferred, Ref, Resource, parts_in, samples
from runpod_iac._stack.report import Report
from runpod_iac._stack.suggestions import Suggester, section_remedy

_MOST_CYCLES = 10
_LONGEST_LOOP_SHOWN = 20
_DEPENDS_ON = "depends_on"


@define
class Declared:
    """The resources of a stack before they are put in order, and what else an address in it may mean."""

    resources: dict[Address, Resource] = field(factory=dict)
    orderings: dict[Address, list[str]] = field(factory=dict)
    """What each `depends_on` says."""
    disabled: dict[Address, Resource] = field(factory=dict)
    """The tables that `enabled = false` switches off."""
    instances: dict[Address, list[Address]] = field(factory=dict)
    """The resources of each table that declares several."""
    unsure: set[str] = field(factory=set)
    """Kinds and tables whose resources are not known, so that a reference to one is no further mistake."""


class Graph:
    """Checks what resources refer to, and puts them in an order in which they can be created."""

    def __init__(self, declared: Declared, report: Report, suggester: Suggester) -> None:
        self._declared = declared
        self._resources = declared.resources
        self._report = report
        self._suggester = suggester
        self._keys: dict[str, list[str]] = defaultdict(list)
        self._suggestions: dict[Address, str] = {}
        for address in self._resources:
            self._keys[address.kind].append(address.link)

    def connect(self) -> dict[Address, Resource]:
        """Fill in `needs`, and return the resources with each after what it needs."""
        providers = defaultdict(list)
        for resource in self._resources.values():
            for token in provided_by(resource.kind, samples(resource.values)):
                providers[token].append(resource.address)
        edges = 0
        for resource in self._resources.values():
            resource.needs = {*self._ordered_after(resource), *self._referred_to(resource)}
            for token in wanted_by(resource.kind, samples(resource.values)) if providers else ():
                resource.needs.update(providers.get(token, ()))
            limits.enforce(edges := edges + len(resource.needs), limits.DEPENDENCIES, "dependencies")
        self._check_claims()
        return self._ordered()

    def checked(self, raw: Any) -> Any:
        """The value itself. Raises BadValueError if it refers to something that is not there."""
        for fault in filter(None, map(self._fault, refs_in(raw))):
            raise BadValueError(*fault)
        return raw

    def _ordered(self) -> dict[Address, Resource]:
        needs = {address: sorted(resource.needs) for address, resource in self._resources.items()}
        for _ in range(_MOST_CYCLES):
            try:
                return {address: self._resources[address] for address in TopologicalSorter(needs).static_order()}
            except CycleError as error:
                loop = error.args[1][::-1]
            self._report_cycle(loop)
            # With this one broken, the next try finds any other.
            needs[loop[0]].remove(loop[1])
        return self._resources

    def _report_cycle(self, loop: list[Address]) -> None:
        resource = self._resources[loop[0]]
        path = next((path for path, ref in _references(resource) if ref.address == loop[1]), _DEPENDS_ON)
        shown = [*loop] if len(loop) <= _LONGEST_LOOP_SHOWN else [*loop[: _LONGEST_LOOP_SHOWN - 2], "...", loop[-1]]
        message = f"resources need each other in a cycle: {' -> '.join(shown)}"
        self._report.add(resource.problem(path, message, "Remove one link or reference."))

    def _check_claims(self) -> None:
        """No two resources can have one name where Runpod forbids it, or come from one former address."""
        names: dict[tuple[str, str], Address] = {}
        moved_to: dict[Address, Address] = {}
        for address, resource in self._resources.items():
            kind, name = resource.kind, resource.values.get(NAME.path)
            if isinstance(kind, UniqueNames) and name:
                first = names.setdefault((kind.name, kind.name_key(name)), address)
                if first != address:
                    self._report.add(resource.problem("name", f'{first} has the same name, "{name}"', "Rename one."))
            for former in resource.former_addresses:
                if former in self._resources or moved_to.setdefault(former, address) != address:
                    remedy = "Remove `renamed_from`, or the other table."
                    fate = "is still in use" if former in self._resources else f"is also that of {moved_to[former]}"
                    self._report.add(resource.problem("renamed_from", f"its former address {former} {fate}", remedy))
                    break

    def _ordered_after(self, resource: Resource) -> Iterator[Address]:
        for text in sorted(self._declared.orderings.get(resource.address, ())):
            if not (address := Address.parse(text)):
                self._refuse(resource, _DEPENDS_ON, f"{text} is not declared", "Write an address: KIND.KEY.")
            elif address in self._declared.instances:
                yield from self._declared.instances[address]
            elif self._is_usable(resource, _DEPENDS_ON, Ref(address, "id")):
                yield address

    def _referred_to(self, resource: Resource) -> Iterator[Address]:
        return (ref.address for path, ref in _references(resource) if self._is_usable(resource, path, ref))

    def _is_usable(self, resource: Resource, path: str, ref: Ref) -> bool:
        if fault := self._fault(ref):
            self._refuse(resource, path, *fault)
        return not fault and ref.address in self._resources

    def _refuse(self, resource: Resource, path: str, message: str, remedy: str) -> None:
        self._report.add(resource.problem(path, f"`{path}`: {message}", remedy))

    def _fault(self, ref: Ref) -> tuple[str, str] | None:
        """The message and the remedy, if the reference leads nowhere."""
        address = ref.address
        if self._declared.unsure and self._declared.unsure & {address.kind, address.table}:
            return None
        if address in self._declared.disabled:
            return f"{address} is disabled", "Enable it, or remove what refers to it."
        if address in self._declared.instances:
            return f"{address} has a `count`", f"Name one of them, such as {address}[0]."
        if not (target := self._resources.get(address)):
            return f"{address} is not declared", self._suggest(address)
        if isinstance(target.kind, Transient):
            return f"{address} exists only while it runs", "Remove what refers to it."
        readable = ("id", "name", *attributes_of(target.kind))
        if re.sub(r"\.\d++\Z", ".PORT", ref.attribute) not in readable or ref.attribute.endswith(".PORT"):
            return f"{address} has no `{ref.attribute}`", f"It has {', '.join(readable)}."
        return None

    def _suggest(self, address: Address) -> str:
        table = address.table
        if address.kind not in KINDS:
            return section_remedy(address.kind, KINDS)
        if table in self._declared.instances:
            return f"{table} has a `count` of {len(self._declared.instances[table])}, and the first is [0]."
        if table != address:
            return f"Leave out the index, or declare [{table}] with a `count`."
        if address not in self._suggestions:
            otherwise = f'Declare [{address}]. For something made elsewhere, give it `existing = "ID or name"`.'
            self._suggestions[address] = self._suggester.suggest(address.key, self._keys[address.kind], otherwise)
        return self._suggestions[address]


def _references(resource: Resource) -> Iterator[tuple[str, Ref]]:
    for path, value in (resource.values | resource.options).items():
        if isinstance(value, Deferred):
            yield from ((path, ref) for ref in refs_in(value.raw))


def refs_in(raw: Any) -> Iterator[Ref]:
    return (part for part in parts_in(raw) if isinstance(part, Ref))
