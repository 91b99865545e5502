"""Finds the dependencies of each resource: links, references, `depends_on`, and those that its kind implies."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runpod_iac._address import MODULE, Address, prefix_of
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.schema.capabilities import Provider, Transient, UniqueNames, attributes_of, wanted_by
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._stack import limits
from runpod_iac._stack.model import Ref, Resource, deferred_in, parts_in, samples
from runpod_iac._stack.report import Report, as_written
from runpod_iac._stack.resources.declared import Declared
from runpod_iac._stack.resources.links import not_a_value
from runpod_iac._stack.suggestions import Suggester, section_remedy

_MAX_CYCLES = 10
_MAX_CYCLE_SHOWN = 20
_DEPENDS_ON = "depends_on"


class Graph:
    """Checks what resources refer to, and puts them in an order in which they can be created."""

    def __init__(self, declared: Declared, report: Report, suggester: Suggester) -> None:
        self.unresolved_needs: set[Address] = set()
        """What a `depends_on` names in a table that could not be expanded."""
        self._declared = declared
        self._resources = declared.resources
        self._report = report
        self._suggester = suggester
        self._keys: dict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
        self._members: dict[Address, list[Address]] = defaultdict(list)
        """By module, the resources that an apply creates for it."""
        self._suggestions: dict[tuple[Address, tuple[str, ...]], str] = {}
        for address, resource in self._resources.items():
            self._keys[address.module, address.kind].append(address.step)
            if address.module and not isinstance(resource.kind, Transient):
                for call in {form for each in address.calls for form in (each, each.table)}:
                    self._members[call].append(address)

    def connect(self) -> dict[Address, Resource]:
        """Fill in `needs`, and return the resources with each after what it needs."""
        providers = defaultdict(list)
        for resource in self._resources.values():
            if isinstance(resource.kind, Provider):
                for token in resource.kind.provides(samples(resource.values)):
                    providers[token].append(resource.address)
        edges, of_modules = 0, self._needs_of_modules()
        for resource in self._resources.values():
            resource.needs = {*self._ordered_after(resource), *self._referred_to(resource)}
            for call in resource.address.calls if of_modules and not resource.is_existing else ():
                resource.needs.update(of_modules.get(call, ()))
            for token in wanted_by(resource.kind, samples(resource.values)) if providers else ():
                resource.needs.update(providers.get(token, ()))
            limits.enforce(edges := edges + len(resource.needs), limits.DEPENDENCIES, "dependencies")
        self._check_duplicates()
        ordered = self._ordered()
        _set_tasks_apart(ordered)
        return ordered

    def checked(self, raw: Any) -> Any:
        """Return the value unchanged. Raises BadValueError if it refers to something that does not exist."""
        for link in (ref for ref in refs_in(raw) if not ref.attribute):
            raise not_a_value(link.address)
        self.check(refs_in(raw))
        return raw

    def check(self, refs: Iterable[Ref], module: tuple[str, ...] = ()) -> None:
        """Raise BadValueError for the first reference that leads nowhere. `module` is where they are written."""
        for ref in refs:
            if fault := self._fault(ref, module):
                raise BadValueError(*fault)

    def _ordered(self) -> dict[Address, Resource]:
        needs = {address: sorted(resource.needs) for address, resource in self._resources.items()}
        if not any(needs.values()):
            return self._resources
        for _ in range(_MAX_CYCLES):
            try:
                return {address: self._resources[address] for address in TopologicalSorter(needs).static_order()}
            except CycleError as error:
                loop = error.args[1][::-1]
            self._report_cycle(loop)
            # Remove this edge from every instance, so that the next attempt finds a different cycle.
            needed = {address for address in needs if address.declaration == loop[1].declaration}
            for address in [each for each in needs if each.declaration == loop[0].declaration]:
                needs[address] = [need for need in needs[address] if need not in needed]
        return self._resources

    def _report_cycle(self, loop: list[Address]) -> None:
        resource = self._resources[loop[0]]
        path = next((path for path, ref in _references(resource) if ref.address == loop[1]), _DEPENDS_ON)
        names: list[str] = [as_written(address, resource.address.module) for address in loop]
        shown = names if len(names) <= _MAX_CYCLE_SHOWN else [*names[: _MAX_CYCLE_SHOWN - 2], "...", names[-1]]
        message = f"resources need each other in a cycle: {' -> '.join(shown)}"
        self._report.add(resource.problem(path, message, "Remove one link or reference."))

    def _check_duplicates(self) -> None:
        """Report resources that share a name where Runpod forbids that, or that share a former address."""
        names: dict[tuple[str, str], Address] = {}
        moved_to: dict[Address, Address] = {}
        for address, resource in self._resources.items():
            kind, name = resource.kind, resource.values.get(NAME.path)
            if isinstance(kind, UniqueNames) and name:
                first = names.setdefault((kind.name, kind.name_key(name)), address)
                if first != address:
                    message = f'{as_written(first, address.module)} has the same name, "{name}"'
                    self._report.add(resource.problem("name", message, "Rename one."))
            for former in resource.former_addresses:
                if former in self._resources or moved_to.setdefault(former, address) != address:
                    remedy = "Remove `renamed_from`, or the other table."
                    fate = "is still in use"
                    if former not in self._resources:
                        fate = f"is also that of {as_written(moved_to[former], address.module)}"
                    message = f"its former address {as_written(former, address.module)} {fate}"
                    self._report.add(resource.problem("renamed_from", message, remedy))
                    break

    def _ordered_after(self, resource: Resource) -> Iterator[Address]:
        for text in sorted(self._declared.orderings.get(resource.address, ())):
            try:
                yield from self._resolve_depends_on(text, resource.address.module)
            except BadValueError as error:
                self._refuse(resource, _DEPENDS_ON, error.message, error.remedy)

    def _needs_of_modules(self) -> dict[Address, list[Address]]:
        needs: dict[Address, list[Address]] = defaultdict(list)
        edges = 0
        for call, ordering in self._declared.module_orderings.items():
            for text in ordering.needs:
                try:
                    needs[call] += self._resolve_depends_on(text, call.module)
                except BadValueError as error:
                    self._report.refuse(error, ordering.place())
                limits.enforce(edges + len(needs[call]), limits.DEPENDENCIES, "dependencies")
            edges += len(needs[call])
        return needs

    def _resolve_depends_on(self, text: str, module: tuple[str, ...]) -> list[Address]:
        """Return the resources that an entry of `depends_on` names. A table or a module names all its resources."""
        if not (address := Address.parse(text.removesuffix("[*]"))):
            key = text.removeprefix(prefix_of(module))
            kinds = (kind for kind in KINDS if f"{prefix_of(module)}{kind}.{key}" in self._resources)
            example = next((f", such as {kind}.{key}" for kind in kinds), "")
            raise BadValueError(f"{key} is not an address", f"Write KIND.KEY{example}.")
        if address in self._declared.modules and address not in self._declared.disabled_modules:
            return self._members[address]
        meant = self._declared.instances.get(address, [address])
        if self._declared.is_unresolved(address):
            self.unresolved_needs.add(address)
        self.check((Ref(each, "id") for each in meant[:1] if each not in self._resources), module)
        return [each for each in meant if each in self._resources]

    def _referred_to(self, resource: Resource) -> Iterator[Address]:
        return (ref.address for path, ref in _references(resource) if self._is_usable(resource, path, ref))

    def _is_usable(self, resource: Resource, path: str, ref: Ref) -> bool:
        if fault := self._fault(ref, resource.address.module):
            self._refuse(resource, path, *fault)
        return not fault and ref.address in self._resources

    def _refuse(self, resource: Resource, path: str, message: str, remedy: str) -> None:
        self._report.add(resource.problem(path, f"`{path}`: {message}", remedy))

    def _fault(self, ref: Ref, module: tuple[str, ...]) -> tuple[str, str] | None:
        """Return the message and the remedy if a reference in the file of this module leads nowhere."""
        address = ref.address
        if self._declared.is_unresolved(address):
            return None
        if not (target := self._resources.get(address)):
            return self._why_absent(address, module)
        if isinstance(target.kind, Transient):
            remedy = "Remove what refers to it. To have an apply run it first, name it in `depends_on`."
            return f"{as_written(address, module)} exists only while it runs", remedy
        if ref.attribute == "id":
            return None
        readable = ("id", "name", *attributes_of(target.kind))
        if re.sub(r"\.\d++\Z", ".PORT", ref.attribute or "id") not in readable or ref.attribute.endswith(".PORT"):
            return f"{as_written(address, module)} has no `{ref.attribute}`", f"It has {', '.join(readable)}."
        return None

    def _why_absent(self, address: Address, module: tuple[str, ...]) -> tuple[str, str]:
        shown = as_written(address, module)
        if disabled := self._declared.disabled_by(address):
            return f"{as_written(disabled, module)} is disabled", "Enable it, or remove what refers to it."
        if address in self._declared.counted:
            return f"{shown} has a `count`", f"Name one of them, such as {shown}[0]."
        if address in self._declared.instances:
            example = as_written(next(iter(self._declared.instances[address]), address.with_instance("NAME")), module)
            return f"{shown} has `for_each`", f"Name one of them, such as {example}, or all with [*]."
        if (address, module) not in self._suggestions:
            self._suggestions[address, module] = self._suggest(address, module)
        return f"{shown} is not declared", self._suggestions[address, module]

    def _suggest(self, address: Address, module: tuple[str, ...]) -> str:
        table, keys = address.table, self._keys[address.module, address.kind]
        shown = as_written(table, module)
        if address.kind == MODULE:
            calls = [as_written(call, module) for call in self._declared.modules]
            return self._suggester.suggest(as_written(address, module), calls, f"Declare [{shown}].")
        if address.kind not in KINDS:
            return section_remedy(address.kind, KINDS)
        if table in self._declared.counted:
            return f"{shown} has a `count` of {len(self._declared.instances[table])}, and the first is [0]."
        if table in self._declared.instances:
            return self._suggester.suggest(address.step, keys, f"Add it to the `for_each` of {shown}.")
        if table != address:
            return f"Leave out the index, or declare [{shown}] with a `count` or `for_each`."
        otherwise = f'Declare [{shown}]. For something made elsewhere, give it `existing = "ID or name"`.'
        if address.module:
            otherwise = f"A module sees only its own resources. Its caller can pass ${{{shown}}} in `vars`."
        return self._suggester.suggest(address.key, keys, otherwise)


def _set_tasks_apart(ordered: dict[Address, Resource]) -> None:
    """Replace each task in `needs` with what that task needs, so that `needs` holds only what has an object."""
    if not (tasks := {address for address, each in ordered.items() if isinstance(each.kind, Transient)}):
        return
    for resource in ordered.values():
        if own := frozenset(resource.needs & tasks):
            inherited = {need for task in own for need in ordered[task].needs} - tasks - resource.needs
            resource.tasks, resource.needs_of_tasks = own, frozenset(inherited)
            resource.needs = (resource.needs - own) | inherited


def _references(resource: Resource) -> Iterator[tuple[str, Ref]]:
    for path, value in deferred_in(resource.values | resource.options).items():
        for ref in refs_in(value.raw):
            yield path, ref


def refs_in(raw: Any) -> Iterator[Ref]:
    return (part for part in parts_in(raw) if isinstance(part, Ref))
