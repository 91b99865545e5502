"""Finding the live object that belongs to each declared resource, and checking that its name is free."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import UniqueNames
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Move
from runpod_iac._plan.others import Owner
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.document import Former, State

UNSEEN_REMEDY = "One object has one owner, so nothing is taken over until that state can be read."


def find_moves(context: Context, selected: Collection[Address], remarks: Remarks) -> dict[Address, Move]:
    """The moves that `renamed_from`, a change of `count` or a rollback ask for, by new address."""
    records = context.state.resources
    address_of = {record.id: address for address, record in records.items()}
    bound = {address: address_of.get(binding.id) for address, binding in context.bindings.items()}
    taken, moves = set(bound.values()), {}
    for address, resource in context.stack.resources.items():
        if resource.existing or address not in selected:
            continue
        candidates = (each for each in context.former_addresses(resource) if each in records and each not in taken)
        former = bound[address] if address in bound else next(candidates, None)
        if former is None or former == address:
            continue
        if address in records and address not in bound:
            message = f"the state holds both it and its former address {former}"
            remarks.refuse(
                resource, "renamed_from", message, f"To delete {former}, remove `renamed_from` or its line in [moved]."
            )
        else:
            moves[address] = Move(address, former, records[former].id, context.is_rollback)
    return moves


class Ownership:
    """Guarantees that no object gets two addresses, and that a plan takes no object or name that is someone else's."""

    def __init__(self, context: Context, state: State, remarks: Remarks) -> None:
        """`state` is the context's state after the moves have been made."""
        self._context = context
        self._remarks = remarks
        self._in_state = {(entry.address.kind, entry.record.id): entry.address for entry in state.entries()}
        self._owners = {(at.kind, binding.id): at for at, binding in context.bindings.items()} | self._in_state
        self._former: dict[Address, list[Former]] = defaultdict(list)
        for former in state.former:
            self._former[former.address].append(former)
        self._claimed_names: dict[tuple[str, str], Address] = {}

    def bound_to(self, resource: Resource) -> Live | None:
        """The object that an import or a rollback names for a resource that has none."""
        binding = self._context.bindings.get(resource.address)
        if not binding or (resource.kind.name, binding.id) in self._in_state:
            return None
        return self._context.account.find(resource.kind, binding.id)

    def namesakes(self, kind: Kind, values: Values) -> list[Live]:
        """The objects that have the name in these values and are not in the state."""
        name = kind.name_of(values)
        named = self._context.account.named(kind, name) if name else []
        named = [live for live in named if (kind.name, live.id) not in self._owners]
        # An import writes the name with its suffix, so an exact match picks one of several objects with one name.
        return [live for live in named if live.name == name != kind.name_key(live.name)] or named

    def adopt(self, resource: Resource, namesakes: list[Live]) -> Live | None:
        """Choose the object to take over.

        Without `--adopt`, or if that is not safe, report a problem and return None.
        """
        address, first = resource.address, namesakes[0]
        if len(namesakes) > 1:
            message = f'several are named "{resource.kind.name_key(first.name)}" and none is in the state: '
            remedy = f"Choose one with {advice.quoted('import', address, 'ID')}, or choose another `name`."
            message += _ids(namesakes)
        elif (owner := self._context.others.owner_of(first.id)) and owner.is_presumed:
            message = f'"{first.name}" ({first.id}) was handed to {owner}, whose state cannot be seen from here'
            take_back = advice.quoted("import", address, first.id)
            remedy = f"Use `existing`, or another `name`. If that stack no longer holds it, run {take_back}."
        elif owner:
            message = f'"{first.name}" ({first.id}) belongs to {owner}'
            remedy = f"{hand_over_advice(address, owner, self._context.stack)} Or use `existing`, or another `name`."
        elif self._context.options.adopt and (unseen := self._context.others.unseen()):
            message = f'"{first.name}" ({first.id}) may belong to {" or ".join(unseen)}, whose state cannot be read'
            remedy = UNSEEN_REMEDY
        elif self._context.options.adopt:
            self._owners[resource.kind.name, first.id] = address
            return first
        else:
            message = f'"{first.name}" ({first.id}) exists on Runpod and is not in the state'
            remedy = (
                "Take it over with --adopt, use it as it is with `existing`, or choose another `name`. If a stack in "
                "another repository manages it, do not adopt it, because that stack could still delete it. Name that "
                "stack under [remote], and the plan will show how to hand the object over."
            )
        self._remarks.refuse(resource, NAME.path, message, remedy)
        return None

    def claim_name(self, planned: Planned, *, keeps_old_object: bool) -> bool:
        """Check before a create or a rename that the name is free. Returns True if the name needs a suffix."""
        kind, resource, live = planned.kind, planned.resource, planned.live
        if not (name := kind.name_of(planned.known)):
            return False
        is_new_name = not live or kind.name_key(live.name) != kind.name_key(name)
        if live and is_new_name and (namesakes := self.namesakes(kind, planned.known)):
            message = f'"{name}" is the name of {_ids(namesakes)}, which is not in the state'
            self._remarks.refuse(resource, NAME.path, message, "Choose another `name`.")
        if not (live or self._context.is_rollback):
            self._refuse_copy_of_handed_over(resource, name)
        if not isinstance(kind, UniqueNames):
            return False
        holders = [
            self._owners[kind.name, other.id]
            for other in self._context.account.named(kind, name)
            if (kind.name, other.id) in self._owners
            and (other.name == name or not kind.takes_suffix)
            and (other is not live or keeps_old_object)
        ]
        if rival := self._rival(resource, kind, name, holders):
            self._remarks.refuse(resource, NAME.path, f'{rival} has the same name, "{name}"', "Rename one.")
        elif holders and not kind.takes_suffix:
            remedy = f"If it is the same one, {how_to_move(holders[0], resource.address)}."
            self._remarks.refuse(resource, NAME.path, f"its name is still held by {holders[0]}", remedy)
        may_be_taken = kind.name_stays_taken and (resource.has_default_name or not is_new_name)
        return kind.takes_suffix and (bool(holders) or may_be_taken)

    def _refuse_copy_of_handed_over(self, resource: Resource, name: str) -> None:
        """An outdated clone still declares what was handed to another stack, which may have renamed it since."""
        context, kind = self._context, resource.kind
        for former in self._former[resource.address]:
            is_same = kind.name_key(former.name) == kind.name_key(name) and context.account.find(kind, former.id)
            if is_same and (owner := context.others.owner_of(former.id)) and owner.stack:
                message = f'"{former.name}" ({former.id}) was handed to {owner}, so this would create a second one'
                remedy = "Pull the latest stack file, or remove this table. For a new one, choose another `name`."
                self._remarks.refuse(resource, NAME.path, message, remedy)

    def _rival(self, resource: Resource, kind: UniqueNames, name: str, holders: list[Address]) -> Address | None:
        """Another declared resource that wants the same name."""
        for holder in holders:
            other = self._context.stack.resources.get(holder)
            if other and holder != resource.address and other.values.get(NAME.path) == name:
                return holder
        key = (kind.name, name if kind.takes_suffix else kind.name_key(name))
        first = self._claimed_names.setdefault(key, resource.address)
        return None if first == resource.address else first


def refuse_updates_of_shared(context: Context, managed: Iterable[Planned], remarks: Remarks) -> None:
    """Two states can hold one object after an interrupted hand-over, or after an adoption that missed the owner.

    Each would undo the other's updates, so neither may update the object until one of them has let go.
    """
    for each in managed:
        if each.updates and each.live and (owner := context.others.nearby_owner_of(each.live.id)):
            remedy = (
                f"One object has one owner. If it belongs there, run {advice.quoted('state rm', each.address)}, and "
                f"remove its table or use `existing`. If it belongs here, run {_forget_there(each.address, owner)}."
            )
            remarks.refuse(each.resource, "", f"it would be updated, but {owner} holds {each.live.id} too", remedy)


def how_to_move(old: Address, new: Address) -> str:
    """The edit that moves a resource. `renamed_from` works within one file, if each instance keeps its index."""
    if old.module == new.module and (old.instance == new.instance or {old.instance, new.instance} == {None, 0}):
        return f'add renamed_from = "{old.key}" to {new.table}'
    return f'add "{old}" = "{new}" to [moved]'


def hand_over_advice(address: Address, owner: Owner, stack: Stack) -> str:
    """The commands that bring the owner's object to this address of this stack."""
    held_at = owner.address or address
    if not owner.stack:
        steps = advice.quoted("state mv", held_at, "--to-stage", stack.stage, "--stage", owner.stage)
    else:
        words = [held_at, "--to-stack", stack.name, "--to-stage", stack.stage, "--stage", owner.stage]
        words += ["-f", owner.file] if owner.file else []
        steps = f"`{advice.for_another_stack('state mv', *words)}`"
        steps += "" if owner.file else " in the folder of that stack"
    if held_at != address:
        steps += f", and then here {advice.quoted('state mv', held_at, address)}"
    if not owner.stack or owner.file:
        return f"To hand it over, run {steps}."
    from runpod_iac._toml.writing import dotted_key, to_toml

    table = f"[{dotted_key('remote', stack.name)}] with state = {to_toml(owner.own_place)}"
    return f"To hand it over, add {table} to that stack's file, and run {steps}."


def _forget_there(address: Address, owner: Owner) -> str:
    """The command that makes the other state let go of the object."""
    words = [owner.address or address, "--stage", owner.stage]
    if not owner.stack:
        return advice.quoted("state rm", *words)
    command = advice.for_another_stack("state rm", *words, *(["-f", owner.file] if owner.file else []))
    return f"`{command}`" + ("" if owner.file else " in the folder of that stack")


def _ids(objects: Iterable[Live]) -> str:
    return ", ".join(live.id for live in objects)
