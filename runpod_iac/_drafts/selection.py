"""Selects the objects to import, and finds those that the stack already has a table for."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._drafts.inventory import AccountObject, Identity, Inventory
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.names import is_canary_name
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._kinds.schema.kind import Kind, Live, not_understood
from runpod_iac._plan.ownership import UNSEEN_REMEDY, hand_over_advice
from runpod_iac._stack.model import Resource, samples

IMPORTABLE = {name: kind for name, kind in KINDS.items() if not isinstance(kind, Transient)}


class Selection(Struct):
    """The objects that an import takes: those that need a new table, and those that have one."""

    new: list[AccountObject] = []
    keys: dict[Identity, str] = {}
    """The keys that the user gave."""
    declared: dict[Address, AccountObject] = {}
    """The objects that have a table already, and only need a record in the state."""
    notes: list[str] = []


def _kind(name: str) -> Kind:
    if name not in IMPORTABLE:
        remedy = did_you_mean(name, IMPORTABLE, f"The kinds are {', '.join(IMPORTABLE)}.")
        raise RpctlError(f"`{name}` is not a kind that can be imported.", remedy)
    return IMPORTABLE[name]


def _unresolved(resource: Resource) -> str:
    """List the unset fields that a record needs. It needs no password, because the next apply writes that."""
    write_only = {spec.path for spec in resource.kind.fields if spec.secret}
    return ", ".join(sorted(resource.unresolved_paths - write_only))


class ImportAll(Struct, frozen=True):
    """A request to import every object of these kinds whose name matches."""

    kinds: list[Kind]
    globs: list[str]

    @classmethod
    def of(cls, kinds: Sequence[str], globs: Sequence[str]) -> ImportAll:
        named = {_kind(name.strip()) for names in kinds for name in names.split(",")}
        return cls([kind for kind in IMPORTABLE.values() if kind in named or not named], list(globs))

    def select(self, inventory: Inventory) -> Selection:
        selection = Selection()
        matching = [found for kind in self.kinds for found in inventory.objects(kind) if self._matches(found)]
        free = {found.identity: found for found in matching if found.identity not in inventory.owners}
        for identity in inventory.existing_addresses:
            free.pop(identity, None)
        for found in [found for found in free.values() if is_canary_name(found.live.name)]:
            selection.notes.append(f"{found.live.id} was left out: it is a canary, which exists only during an apply.")
            del free[found.identity]
        stages = {identity: stage for identity, found in free.items() if (stage := inventory.owner_of(found))}
        selection.notes += [
            f"What belongs to {owner} was left out." for owner in sorted(set(map(str, stages.values())))
        ]
        unreadable = [found for found in free.values() if not found.live.is_understood]
        selection.notes += [f"{not_understood(*found).message}, so it was left out." for found in unreadable]
        free = {
            identity: found for identity, found in free.items() if identity not in stages and found.live.is_understood
        }
        named_by_a_table: set[Identity] = set()
        for resource in inventory.stack.resources.values():
            if not resource.existing and not inventory.recorded_object(resource):
                same_name = _objects_named_like(resource, inventory, free)
                named_by_a_table.update(found.identity for found in same_name)
                _bind_by_name(resource, same_name, selection)
        selection.new = [found for identity, found in free.items() if identity not in named_by_a_table]
        if selection.new or selection.declared:
            _refuse_if_owner_unknown(inventory)
        return selection

    def _matches(self, found: AccountObject) -> bool:
        names = (found.live.name, found.kind.name_key(found.live.name))
        return not self.globs or any(name == glob or fnmatchcase(name, glob) for name in names for glob in self.globs)


def _refuse_if_owner_unknown(inventory: Inventory) -> None:
    if unseen := inventory.context.others.unseen():
        reasons = "".join(f"\n{note}" for note in inventory.account.notes if any(key in note for key in unseen))
        raise RpctlError(f"What would be imported may belong to {' or '.join(unseen)}.{reasons}", UNSEEN_REMEDY)


def _objects_named_like(
    resource: Resource, inventory: Inventory, free: dict[Identity, AccountObject]
) -> list[AccountObject]:
    kind = resource.kind
    name = kind.name_of(samples(resource.values))
    named = [AccountObject(kind, live) for live in inventory.account.named(kind, name)] if name else []
    named = [found for found in named if found.identity in free]
    return [found for found in named if found.live.name == name != kind.name_key(found.live.name)] or named


def _bind_by_name(resource: Resource, same_name: list[AccountObject], selection: Selection) -> None:
    """Bind the object that a table names. A second table for the same object would make every plan fail."""
    address = resource.address
    if len(same_name) > 1 or any(found in selection.declared.values() for found in same_name):
        ids = ", ".join(found.live.id for found in same_name)
        command = advice.quoted("import", address, "ID")
        selection.notes.append(f"{address}: its name does not tell which it is ({ids}). Run {command}.")
    elif same_name and (paths := _unresolved(resource)):
        selection.notes.append(f"{address} was left out: set the variables and secrets of {paths}, and import again.")
    elif same_name:
        selection.declared[address] = same_name[0]


class ImportOne(Struct, frozen=True):
    """A request to import one object at the address that the user gave."""

    kind: Kind
    address: Address
    id_or_name: str

    @classmethod
    def of(cls, typed: str, id_or_name: str) -> ImportOne:
        if not (address := Address.parse(typed)):
            raise RpctlError(f"`{typed}` is not an address.", "Write KIND.KEY, such as endpoint.api.")
        return cls(_kind(address.kind), address, id_or_name.strip())

    @property
    def kinds(self) -> list[Kind]:
        return [self.kind]

    def select(self, inventory: Inventory) -> Selection:
        found, address = AccountObject(self.kind, self._find(inventory)), self.address
        resource = inventory.stack.resources.get(address)
        if inventory.declared_at(found) == address:
            how = ", as `existing`. To manage it, remove that table and import it again"
            return Selection(
                notes=[f"{address} is {found.live.id} already{how if resource and resource.existing else ''}."]
            )
        self._refuse_if_taken(found, resource, inventory)
        if not resource:
            return Selection([found], {found.identity: address.link})
        if paths := _unresolved(resource):
            remedy = (
                f"Set its variables and secrets; {advice.quoted('plan')} names them. Those of others are not needed."
            )
            raise RpctlError(f"{address} has no value for {paths}.", remedy)
        return Selection(declared={address: found})

    def _find(self, inventory: Inventory) -> Live:
        kind, wanted = self.kind, self.id_or_name
        if kind.name not in inventory.account.objects:
            inventory.account.add(kind, kind.list(inventory.api))
        # Only a listing shows which objects the account owns. A GET also returns public templates and a cluster's pods.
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

    def _refuse_if_taken(self, found: AccountObject, resource: Resource | None, inventory: Inventory) -> None:
        address, id = self.address, found.live.id
        if is_canary_name(found.live.name):
            remedy = "The next apply of its stack deletes it. If that state is lost, give the apply --adopt."
            raise RpctlError(f"{id} is a canary, which exists only during an apply.", remedy)
        if (owner := inventory.owners.get(found.identity, address)) != address:
            remedy = f'To move it, rename its table and add renamed_from = "{owner.link}".'
            raise RpctlError(f"{id} is in the state already, as {owner}.", remedy)
        if (other := inventory.owner_of(found)) and not other.is_presumed:
            remedy = f'{hand_over_advice(address, other, inventory.stack)} Or use it with existing = "{id}".'
            raise RpctlError(f"{id} belongs to {other}.", remedy)
        _refuse_if_owner_unknown(inventory)
        if existing_address := inventory.existing_addresses.get(found.identity) or (
            resource and resource.existing and address
        ):
            remedy = f"To manage {id}, remove that table and run {advice.quoted('import', existing_address, id)}."
            raise RpctlError(f"{existing_address} is declared as `existing`.", remedy)
        for at in [address, *(resource.former_addresses if resource else [])]:
            record = inventory.state.resources.get(at)
            if record and record.id != id and inventory.account.find(self.kind, record.id):
                remedy = f"Choose another key, or first forget that one with {advice.quoted('state rm', at)}."
                raise RpctlError(f"{at} is in the state already, as {record.id}.", remedy)
