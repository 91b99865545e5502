"""What each resource needs: links, references, `depends_on`, and what kinds imply."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runpod_iac._errors import Problem, did_you_mean
from runpod_iac.kinds import key_of
from runpod_iac.stack.model import Late, Ref, Resource, parts_in, samples
from runpod_iac.stack.resources import Declarations

_MOST_SUGGESTIONS = 50


class Graph:
    def __init__(self, declared: Declarations) -> None:
        self.problems: list[Problem] = []
        self._declared = declared
        self._resources = declared.resources

    def connect(self) -> dict[str, Resource]:
        """Fill in `needs`, and return the resources with each after what it needs."""
        providers = defaultdict(list)
        for resource in self._resources.values():
            for token in resource.kind.provides(samples(resource.values)):
                providers[token].append(resource.address)
        for resource in self._resources.values():
            resource.needs = set(self._needs(resource))
            for token in resource.kind.wants(samples(resource.values)) if providers else ():
                resource.needs.update(providers.get(token, ()))
        try:
            needs = {address: sorted(resource.needs) for address, resource in self._resources.items()}
            return {address: self._resources[address] for address in TopologicalSorter(needs).static_order()}
        except CycleError as error:
            loop = error.args[1][::-1]
            message = f"resources need each other in a cycle: {' -> '.join(loop)}"
            self.problems.append(self._resources[loop[0]].problem("", message, "Remove one link or reference."))
            return self._resources

    def _needs(self, resource: Resource) -> Iterator[str]:
        for address in sorted(resource.needs):
            if address in self._declared.counted:
                yield from self._declared.counted[address]
            elif fault := self._fault(Ref(address, "id")):
                self.problems.append(resource.problem("depends_on", f"`depends_on`: {fault[0]}", fault[1]))
            else:
                yield address
        for path, value in (resource.values | resource.options).items():
            for ref in refs_in(value.raw) if isinstance(value, Late) else ():
                if fault := self._fault(ref):
                    self.problems.append(resource.problem(path, f"`{path}`: {fault[0]}", fault[1]))
                else:
                    yield ref.address
        if taken := next((address for address in resource.former_addresses if address in self._resources), None):
            remedy = "Remove `renamed_from`, or the other table."
            self.problems.append(
                resource.problem("renamed_from", f"its former address {taken} is still in use", remedy)
            )

    def faults(self, raw: Any) -> Iterable[tuple[str, str]]:
        return filter(None, map(self._fault, refs_in(raw)))

    def _fault(self, ref: Ref) -> tuple[str, str] | None:
        """The message and the remedy, if the reference dangles."""
        address = ref.address
        if address in self._declared.disabled:
            return f"{address} is disabled", "Enable it, or remove what refers to it."
        if address in self._declared.counted:
            return f"{address} has a `count`", f"Name one of them, such as {address}[0]."
        if not (target := self._resources.get(address)):
            return f"{address} is not declared", self._suggest(address)
        if target.kind.is_transient:
            return f"{address} exists only while it runs", "Remove what refers to it."
        readable = ("id", "name", *target.kind.attributes)
        if re.sub(r"\.\d+\Z", ".PORT", ref.attribute) not in readable or ref.attribute.endswith(".PORT"):
            return f"{address} has no `{ref.attribute}`", f"It has {', '.join(readable)}."
        return None

    def _suggest(self, address: str) -> str:
        kind, dot, key = address.partition(".")
        if not dot:
            return "Write an address: KIND.KEY."
        otherwise = f'Declare [{address}]. For something made elsewhere, give it `existing = "ID or name"`.'
        if len(self.problems) > _MOST_SUGGESTIONS:
            return otherwise
        return did_you_mean(
            key, (key_of(other) for other in self._resources if other.startswith(kind + dot)), otherwise
        )


def refs_in(raw: Any) -> Iterator[Ref]:
    return (part for part in parts_in(raw) if isinstance(part, Ref))
