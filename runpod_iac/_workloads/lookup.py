"""Finds the live object at an address, and its current cost."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy.planning import read_context
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.resolving import find_existing
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._wording import listed


class Deployed(NamedTuple):
    address: Address
    live: Live

    @property
    def kind(self) -> Kind:
        return kind_of(self.address)


class NoStateError(RpctlError):
    """The stage has no state, so rpctl cannot tell whether anything is running."""

    def __init__(self, stack: Stack, ledger: Ledger) -> None:
        self.may_be_hidden = not isinstance(ledger.store, LocalStore)
        remedy = "If the stage is deployed, check --stage and --state" + (
            ", and that these credentials can see the state. A git remote must not hide refs/rpctl."
            if self.may_be_hidden
            else ". A local state exists only in the folder that applied it."
        )
        super().__init__(f"The stage {stack.stage} has no state at {ledger.store.location}.", remedy)


def as_pattern(typed: str, known: Collection[Address]) -> str:
    """Turn an argument into an address or a glob. A key such as `api` is enough if only one table has it."""
    if any(address.matches([typed]) for address in known):
        return typed
    meant = sorted({at.table if typed == at.key else at for at in known if typed in (at.key, at.step)})
    if len(meant) > 1:
        raise RpctlError(f"`{typed}` stands for several: {listed(meant)}.", "Name one of them.")
    return meant[0] if meant else typed


def known_address(typed: str, stack: Stack, state: State, kinds: Sequence[str]) -> Address:
    """Turn an argument into one address. A key or a glob is enough if it matches one resource of these kinds."""
    known = {*stack.resources, *stack.tasks, *(entry.address for entry in state.mentioned())}
    fitting = sorted(address for address in known if address.kind in kinds)
    pattern = as_pattern(typed, fitting)
    meant = [address for address in fitting if address.matches([pattern])]
    if typed in fitting or len(meant) == 1:
        return Address(typed) if typed in fitting else meant[0]
    if meant:
        raise RpctlError(f"`{typed}` stands for several: {listed(meant)}.", "Name one of them.")
    choices = f"Name one of: {listed(fitting)}." if fitting else f"Declare a [{kinds[0]}.KEY] in the stack."
    if other := next((address for address in sorted(known) if typed in (address, address.link)), None):
        raise RpctlError(f"This command is for {' or '.join(f'{k}.KEY' for k in kinds)}, not for {other}.", choices)
    raise RpctlError(f"There is no `{typed}` in the stack or its state.", did_you_mean(typed, fitting, choices))


def find(api: Api, stack: Stack, ledger: Ledger, typed: str, kinds: Sequence[str]) -> Deployed:
    address = known_address(typed, stack, ledger.state, kinds)
    resource = stack.resources.get(address)
    if resource and resource.existing:
        remarks = Remarks()
        live = find_existing(read_context(api, stack, ledger, [resource]), resource, remarks)
        remarks.raise_problems()
        assert live
        return Deployed(address, live)
    # One read is enough, unless an unfinished run may have made a newer object.
    is_finished = not any(intent.action == "create" and intent.address == address for intent in ledger.state.pending)
    state = ledger.state if is_finished else read_context(api, stack, ledger, ()).state
    return find_in(api, stack, state, address)


def find_endpoint(api: Api, stack: Stack, ledger: Ledger, typed: str) -> Deployed:
    """Find an endpoint to call. A paused endpoint is an error, because no worker would ever answer."""
    endpoint = find(api, stack, ledger, typed, ("endpoint",))
    if not endpoint.live.values["workers.max"]:
        remedy = f"Raise `workers.max` in the stack if need be, and run {advice.quoted('apply')}."
        raise RpctlError(f"{endpoint.address} is paused: its `workers.max` is 0.", remedy)
    return endpoint


def recorded_address(stack: Stack, state: State, address: Address) -> Address:
    """Return the resource's address in the state. A renamed resource keeps its old address until the next apply."""
    former = stack.resources[address].former_addresses if address in stack.resources else []
    former = [*former, *(at for at, record in state.resources.items() if record.moved_back_from == address)]
    return next((each for each in [address, *former] if each in state.resources), address)


def find_in(api: Api, stack: Stack, state: State, address: Address) -> Deployed:
    kind = kind_of(address)
    if isinstance(kind, Transient):
        for entry in reversed(state.tasks):
            if entry.address == address and (live := kind.get(api, entry.record.id)):
                return Deployed(address, live)
        raise RpctlError(f"{address} is not running.", f"Start it with {advice.quoted('run', address)}.")
    if not (record := state.resources.get(recorded_address(stack, state, address))):
        raise RpctlError(
            f"{address} is not deployed in the stage {stack.stage}.", f"Run {advice.quoted('apply')}, or pass --stage."
        )
    if not (live := kind.get(api, record.id)):
        raise RpctlError(
            f"{address} ({record.id}) is gone from Runpod, or this API key cannot see it.",
            f"Check the key; {advice.quoted('apply')} creates it again.",
        )
    return Deployed(address, live)
