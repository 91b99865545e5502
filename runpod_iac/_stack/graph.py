"""What each resource needs: links, references, `depends_on`, and what kinds imply."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.capabilities import Transient, UniqueNames, attributes_of, provided_by, wanted_by
from runpod_iac._stack import limits
from runpod_iac._stack.model import Deferred, Ref, Resource, parts_in, samples
from runpod_iac._stack.report import Report
from runpod_iac._stack.resources import Declarations
from runpod_iac._stack.suggestions import Suggester, section_remedy

_MOST_CYCLES = 10
_LONGEST_LOOP_SHOWN = 20


class Graph:
    def __init__(self, declared: Declarations, report: Report, suggester: Suggester) -> None:
        self._declared = declared
        self._resources = declared.resources
        self._report = report
        self._suggester = suggester
        self._keys: dict[str, list[str]] = defaultdict(list)
        self._suggestions: dict[str, str] = {}
        for address in self._resources:
            kind, _, key = address.partition(".")
            self._keys[kind].append(key)

    def connect(self) -> dict[str, Resource]:
        """Fill in `needs`, and return the resources with each after what it needs."""
        providers = defaultdict(list)
        for resource in self._resources.values():
            for token in provided_by(resource.kind, samples(resource.values)):
                providers[token].append(resource.address)
        edges = 0
        for resource in self._resources.values():
            resource.needs = set(self._needs(resource))
            for token in wanted_by(resource.kind, samples(resource.values)) if providers else ():
                resource.needs.update(providers.get(token, ()))
            limits.enforce(edges := edges + len(resource.needs), limits.DEPENDENCIES, "dependencies")
        self._check_claims()
        return self._ordered()

    def _ordered(self) -> dict[str, Resource]:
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

    def _report_cycle(self, loop: list[str]) -> None:
        resource = self._resources[loop[0]]
        path = next((path for path, ref in _references(resource) if ref.address == loop[1]), "depends_on")
        shown = loop if len(loop) <= _LONGEST_LOOP_SHOWN else [*loop[: _LONGEST_LOOP_SHOWN - 2], "...", loop[-1]]
        message = f"resources need each other in a cycle: {' -> '.join(shown)}"
        self._report.add(resource.problem(path, message, "Remove one link or reference."))

    def _check_claims(self) -> None:
        """No two resources can have one name where Runpod forbids it, or come from one former address."""
        names: dict[tuple[str, str], str] = {}
        heirs: dict[str, str] = {}
        for address, resource in self._resources.items():
            kind, name = resource.kind, resource.values.get("name")
            if isinstance(kind, UniqueNames) and name:
                first = names.setdefault((kind.name, kind.name_key(name)), address)
                if first != address:
                    self._report.add(resource.problem("name", f'{first} has the same name, "{name}"', "Rename one."))
            for former in resource.former_addresses:
                if former in self._resources or heirs.setdefault(former, address) != address:
                    remedy = "Remove `renamed_from`, or the other table."
                    fate = "is still in use" if former in self._resources else f"is also that of {heirs[former]}"
                    self._report.add(resource.problem("renamed_from", f"its former address {former} {fate}", remedy))
                    break

    def _needs(self, resource: Resource) -> Iterator[str]:
        declared = [("depends_on", Ref(address, "id")) for address in sorted(resource.needs)]
        for path, ref in [*declared, *_references(resource)]:
            if path == "depends_on" and ref.address in self._declared.counted:
                yield from self._declared.counted[ref.address]
            elif fault := self._fault(ref):
                self._report.add(resource.problem(path, f"`{path}`: {fault[0]}", fault[1]))
            elif ref.address in self._resources:
                yield ref.address

    def faults(self, raw: Any) -> Iterable[tuple[str, str]]:
        return filter(None, map(self._fault, refs_in(raw)))

    def _fault(self, ref: Ref) -> tuple[str, str] | None:
        """The message and the remedy, if the reference dangles."""
        address = ref.address
        if self._declared.unsure & {address.partition(".")[0], address.partition("[")[0]}:
            return None
        if address in self._declared.disabled:
            return f"{address} is disabled", "Enable it, or remove what refers to it."
        if address in self._declared.counted:
            return f"{address} has a `count`", f"Name one of them, such as {address}[0]."
        if not (target := self._resources.get(address)):
            return f"{address} is not declared", self._suggest(address)
        if isinstance(target.kind, Transient):
            return f"{address} exists only while it runs", "Remove what refers to it."
        readable = ("id", "name", *attributes_of(target.kind))
        if re.sub(r"\.\d+\Z", ".PORT", ref.attribute) not in readable or ref.attribute.endswith(".PORT"):
            return f"{address} has no `{ref.attribute}`", f"It has {', '.join(readable)}."
        return None

    def _suggest(self, address: str) -> str:
        kind, dot, key = address.partition(".")
        table = address.partition("[")[0]
        if not dot:
            return "Write an address: KIND.KEY."
        if kind not in KINDS:
            return section_remedy(kind, KINDS)
        if table in self._declared.counted:
            return f"{table} has a `count` of {len(self._declared.counted[table])}, and the first is [0]."
        if table != address:
            return f"Leave out the index, or declare [{table}] with a `count`."
        if address not in self._suggestions:
            otherwise = f'Declare [{address}]. For something made elsewhere, give it `existing = "ID or name"`.'
            self._suggestions[address] = self._suggester.suggest(key, self._keys[kind], otherwise)
        return self._suggestions[address]


def _references(resource: Resource) -> Iterator[tuple[str, Ref]]:
    for path, value in (resource.values | resource.options).items():
        if isinstance(value, Deferred):
            yield from ((path, ref) for ref in refs_in(value.raw))


def refs_in(raw: Any) -> Iterator[Ref]:
    return (part for part in parts_in(raw) if isinstance(part, Ref))
