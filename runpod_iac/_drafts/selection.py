"""Which objects an import takes, and which of them the stack already has a table for."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from attrs import define, field, frozen

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._drafts.inventory import Found, Identity, Inventory
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.names import is_canary_name
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._kinds.schema.kind import Kind, Live, not_understood
from runpod_iac._plan.ownership import UNSEEN_REMEDY, hand_over
from runpod_iac._stack.model import Resource, samples

IMPORTABLE = {name: kind for name, kind in KINDS.items() if not isinstance(kind, Transient)}


@define
class Choice:
    """The objects that an import takes: those that need a new table, and those that have one."""

    new: list[Found] = field(factory=list)
    keys: dict[Identity, str] = field(factory=dict)
    """Those that the user gave."""
    declared: dict[Address, Found] = field(factory=dict)
    """By address, those that only need to be bound."""
    notes: list[str] = field(factory=list)


def _kind(name: str) -> Kind:
    if name not in IMPORTABLE:
        remedy = did_you_mean(name, IMPORTABLE, f"The kinds are {', '.join(IMPORTABLE)}.")
        raise RpctlError(f"`{name}` is not a kind that can be imported.", remedy)
    return IMPORTABLE[name]


def _unresolved(resource: Resource) -> str:
    """The fields without which the record would be wrong. A password is not one, as the next apply writes it."""
    write_only = {spec.path for spec in resource.kind.fields if spec.secret}
    return ", ".join(sorted(resource.unsure_paths - write_only))


@frozen
class Everything:
    """A request to import every object of these kinds whose name matches."""

    kinds: list[Kind]
    globs: list[str]

    @classmethod
    def of(cls, kinds: Sequence[str], globs: Sequence[str]) -> Everything:
        named = {_kind(name.strip()) for names in kinds for name in names.split(",")}
        return cls([kind for kind in IMPORTABLE.values() if kind in named or not named], list(globs))

    def choose(self, inventory: Inventory) -> Choice:
        choice = Choice()
        matching = [found for kind in self.kinds for found in inventory.objects(kind) if self._matches(found)]
        free = {found.identity: found for found in matching if found.identity not in inventory.owners}
        for identity in inventory.borrowers:
            free.pop(identity, None)
        for found in [found for found in free.values() if is_canary_name(found.live.name)]:
            choice.notes.append(f"{found.live.id} was left out: it is a canary, which exists only during an apply.")
            del free[found.identity]
        stages = {identity: stage for identity, found in free.items() if (stage := inventory.owner_of(found))}
        choice.notes += [f"What belongs to {owner} was left out." for owner in sorted(set(map(str, stages.values())))]
        unreadable = [found for found in free.values() if not found.live.is_understood]
        choice.notes += [f"{not_understood(*found).message}, so it was left out." for found in unreadable]
        free = {
            identity: found for identity, found in free.items() if identity not in stages and found.live.is_understood
        }
        spoken_for: set[Identity] = set()
        for resource in inventory.stack.resources.values():
            if not resource.existing and not inventory.held_by(resource):
                namesakes = _namesakes(resource, inventory, free)
                spoken_for.update(found.identity for found in namesakes)
                _bind_by_name(resource, namesakes, choice)
        choice.new = [found for identity, found in free.items() if identity not in spoken_for]
        if choice.new or choice.declared:
            _refuse_while_unseen(inventory)
        return choice

    def _matches(self, found: Found) -> bool:
        names = (found.live.name, found.kind.name_key(found.live.name))
        return not self.globs or any(name == glob or fnmatchcase(name, glob) for name in names for glob in self.globs)


def _refuse_while_unseen(inventory: Inventory) -> None:
    if unseen := inventory.context.others.unseen():
        reasons = "".join(f"\n{note}" for note in inventory.account.notes if any(key in note for key in unseen))
        raise RpctlError(f"What would be imported may belong to {' or '.join(unseen)}.{reasons}", UNSEEN_REMEDY)


def _namesakes(resource: Resource, inventory: Inventory, free: dict[Identity, Found]) -> list[Found]:
    kind = resource.kind
    name = kind.name_of(samples(resource.values))
    named = [Found(kind, live) for live in inventory.account.named(kind, name)] if name else []
    named = [found for found in named if found.identity in free]
    return [found for found in named if found.live.name == name != kind.name_key(found.live.name)] or named


def _bind_by_name(resource: Resource, namesakes: list[Found], choice: Choice) -> None:
    """A second table for an object that one already names would make every plan stop."""
    address = resource.address
    if len(namesakes) > 1 or any(found in choice.declared.values() for found in namesakes):
        ids = ", ".join(found.live.id for found in namesakes)
        command = advice.quoted("import", address, "ID")
        choice.notes.append(f"{address}: its name does not tell which it is ({ids}). Run {command}.")
    elif namesakes and (paths := _unresolved(resource)):
        choice.notes.append(f"{address} was left out: set the variables and secrets of {paths}, and import again.")
    elif namesakes:
        choice.declared[address] = namesakes[0]


@frozen
class One:
    """A request to import one object at the address that the user gave."""

    kind: Kind
    address: Address
    id_or_name: str

    @classmethod
    def of(cls, typed: str, id_or_name: str) -> One:
        if not (address := Address.parse(typed)):
            raise RpctlError(f"`{typed}` is not an address.", "Write KIND.KEY, such as endpoint.api.")
        return cls(_kind(address.kind), address, id_or_name.strip())

    @property
    def kinds(self) -> list[Kind]:
        return [self.kind]

    def choose(self, inventory: Inventory) -> Choice:
        found, address = Found(self.kind, self._find(inventory)), self.address
        resource = inventory.stack.resources.get(address)
        if inventory.declared_at(found) == address:
            how = ", as `existing`. To manage it, remove that table and import it again"
            return Choice(
                notes=[f"{address} is {found.live.id} already{how if resource and resource.existing else ''}."]
            )
        self._refuse_if_taken(found, resource, inventory)
        if not resource:
            return Choice([found], {found.identity: address.link})
        if paths := _unresolved(resource):
            remedy = (
                f"Set its variables and secrets; {advice.quoted('plan')} names them. Those of others are not needed."
            )
            raise RpctlError(f"{address} has no value for {paths}.", remedy)
        return Choice(declared={address: found})

    def _find(self, inventory: Inventory) -> Live:
        kind, wanted = self.kind, self.id_or_name
        if kind.name not in inventory.account.objects:
            inventory.account.add(kind, kind.list(inventory.api))
        # Only a listing shows what is the account's own: a GET also serves public templates and a cluster's pods.
        found = inventory.account.look_up(kind, wanted)
        if len(found) > 1:
            ids = ", ".join(live.id for live in found)
            raise RpctlError(f'Several are named "{wanted}": {ids}.', "Give the id of one.")
        if not found:
            known = (text for each in inventory.objects(kind) for text in (each.live.id, each.live.name))
            otherwise = "Check the id, the kind, and that the API key is of the right account."
            message = f'The account has no {kind.name} of its own with the id or name "{wanted}".'
            raise RpctlError(message, did_you_mean(wanted, known, otherwise))
        if not found[0].is_understood:
            raise not_understood(kind, found[0])
        return found[0]

    def _refuse_if_taken(self, found: Found, resource: Resource | None, inventory: Inventory) -> None:
        address, id = self.address, found.live.id
        if is_canary_name(found.live.name):
            remedy = "The next apply of its stack deletes it. If that state is lost, give the apply --adopt."
            raise RpctlError(f"{id} is a canary, which exists only during an apply.", remedy)
        if (owner := inventory.owners.get(found.identity, address)) != address:
            remedy = f'To move it, rename its table and add renamed_from = "{owner.link}".'
            raise RpctlError(f"{id} is in the state already, as {owner}.", remedy)
        if (other := inventory.owner_of(found)) and not other.is_presumed:
            remedy = f'{hand_over(address, other, inventory.stack)} Or use it with existing = "{id}".'
            raise RpctlError(f"{id} belongs to {other}.", remedy)
        _refuse_while_unseen(inventory)
        if borrower := inventory.borrowers.get(found.identity) or (resource and resource.existing and address):
            remedy = f"To manage {id}, remove that table and run {advice.quoted('import', borrower, id)}."
            raise RpctlError(f"{borrower} is declared as `existing`.", remedy)
        for at in [address, *(resource.former_addresses if resource else [])]:
            record = inventory.state.resources.get(at)
            if record and record.id != id and inventory.account.find(self.kind, record.id):
                remedy = f"Choose another key, or first forget that one with {advice.quoted('state rm', at)}."
                raise RpctlError(f"{at} is in the state already, as {record.id}.", remedy)
