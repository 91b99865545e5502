"""Which live object, if any, belongs to each declared resource."""

from __future__ import annotations

from runpod_iac._errors import Problem, did_you_mean
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.capabilities import UniqueNames, takes_suffix
from runpod_iac._plan.model import Plan, Target
from runpod_iac._stack.model import Resource
from runpod_iac._state.document import Entry


class Ownership:
    def __init__(self, plan: Plan, problems: list[Problem]) -> None:
        self._plan = plan
        self._problems = problems
        self._owners = {
            (entry.address.partition(".")[0], entry.record.id): entry.address for entry in plan.prepared.entries()
        }
        self._owners |= {(address.partition(".")[0], id): address for address, id in plan.options.bindings.items()}
        self._claims: dict[tuple[str, str], str] = {}

    def existing(self, resource: Resource) -> Live | None:
        kind, wanted = resource.kind, resource.existing or ""
        named = self._plan.account.look_up(kind, wanted)
        if len(named) == 1:
            return named[0]
        if named:
            message, remedy = f'several are named "{wanted}": {_ids(named)}', "Give the id of one."
        else:
            names = (live.name for live in self._plan.account.objects[kind.name].values())
            message = f'the account has no {kind.name} with the id or name "{wanted}"'
            remedy = did_you_mean(wanted, names, "Check the spelling, and that the API key is of the right account.")
        self._problems.append(resource.problem("existing", message, remedy))
        return None

    def move(self, resource: Resource) -> str | None:
        """Give the resource the record of its former address, and return that address."""
        records = self._plan.prepared.resources
        former = next((address for address in resource.former_addresses if address in records), None)
        if not former:
            return None
        if resource.address in records:
            message = f"the state holds both it and its former address {former}"
            self._problems.append(
                resource.problem("renamed_from", message, f"Remove `renamed_from` to delete {former}.")
            )
            return None
        records[resource.address] = records.pop(former)
        return former

    def strangers(self, target: Target) -> list[Live]:
        """The objects that bear its name and are not in the state."""
        name = target.kind.name_of(target.known)
        named = self._plan.account.named(target.kind, name) if name else []
        return [live for live in named if (target.kind.name, live.id) not in self._owners]

    def adopt(self, target: Target) -> Live | None:
        """For a resource with no object: the one to take over, if that was asked for."""
        kind, resource = target.kind, target.resource
        if bound := self._plan.options.bindings.get(target.address):
            return self._plan.account.find(kind, bound)
        if not (named := self.strangers(target)):
            return None
        # An import writes out a name with its suffix, which tells twins apart.
        named = [live for live in named if live.name == target.values.get("name") != kind.name_key(live.name)] or named
        if len(named) == 1 and self._plan.options.adopt:
            self._owners[kind.name, named[0].id] = target.address
            return named[0]
        if len(named) == 1:
            message = f'"{named[0].name}" ({named[0].id}) exists on Runpod and is not in the state'
            remedy = "Take it over with --adopt, use it as it is with `existing`, or choose another `name`."
        else:
            message = f'several are named "{kind.name_key(named[0].name)}" and none is in the state: {_ids(named)}'
            remedy = f"Choose one with `rpctl import {target.address} ID`, or choose another `name`."
        self._problems.append(resource.problem("name", message, remedy))
        target.is_selected = False
        return None

    def claim_name(self, target: Target) -> None:
        """Before a create or a rename: make sure that the name can be had."""
        kind, resource = target.kind, target.resource
        if not (name := kind.name_of(target.known)):
            return
        is_new_name = not target.live or kind.name_key(target.live.name) != kind.name_key(name)
        if target.live and is_new_name and (strangers := self.strangers(target)):
            message = f'"{name}" is the name of {_ids(strangers)}, which is not in the state'
            self._problems.append(resource.problem("name", message, "Choose another `name`."))
        if not isinstance(kind, UniqueNames):
            return
        rival = self._claims.setdefault(
            (kind.name, name if takes_suffix(kind) else kind.name_key(name)), target.address
        )
        holders = [
            self._owners[kind.name, live.id]
            for live in self._plan.account.named(kind, name)
            if (kind.name, live.id) in self._owners
            and (live.name == name or not takes_suffix(kind))
            and (live is not target.live or (target.creates and not target.deletes_first))
        ]
        for holder in holders:
            other = self._plan.stack.resources.get(holder)
            if other and other is not resource and other.values.get("name") == name:
                rival = holder
        if rival != target.address:
            self._problems.append(resource.problem("name", f'{rival} has the same name, "{name}"', "Rename one."))
        elif holders and not takes_suffix(kind):
            remedy = f'If it is the same one, add renamed_from = "{holders[0].partition(".")[2]}".'
            self._problems.append(resource.problem("name", f"its name is still held by {holders[0]}", remedy))
        is_lingering = kind.name_outlives_it and (resource.has_default_name or not is_new_name)
        target.needs_suffix = takes_suffix(kind) and (bool(holders) or is_lingering)

    def retired(self, address: str) -> list[Entry]:
        return [entry for entry in self._plan.prepared.retired if entry.address == address]


def _ids(objects: list[Live]) -> str:
    return ", ".join(live.id for live in objects)
