"""From an address to the object that it stands for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runpod_iac._api.client import Api
from runpod_iac._engine.planning import survey
from runpod_iac._errors import Problem, RpctlError, StackError, did_you_mean
from runpod_iac._kinds import key_of, kind_of
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.capabilities import Transient
from runpod_iac._plan.model import Options, Plan
from runpod_iac._plan.ownership import Ownership
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger


class Deployed(NamedTuple):
    address: str
    live: Live

    @property
    def kind(self) -> Kind:
        return kind_of(self.address)


def surveyed(api: Api, stack: Stack, ledger: Ledger, resources: Iterable[Resource] = ()) -> Plan:
    """A plan with nothing in it yet: the settled state, and the account."""
    state, account, hasher = survey(api, stack, ledger, resources)
    return Plan(stack, Options(), account, hasher, settled=state, prepared=state.copy())


def known_address(typed: str, stack: Stack, state: State, kinds: Sequence[str]) -> str:
    """The address that was meant. A bare key will do when only one of these kinds has it."""
    known = {*stack.resources, *stack.tasks, *(e.address for e in state.entries()), *(i.address for i in state.pending)}
    fitting = sorted(address for address in known if kind_of(address).name in kinds)
    meant = [a for a in fitting if {typed} & {a, key_of(a), a.partition("[")[0], key_of(a).partition("[")[0]}]
    if typed in fitting or len(meant) == 1:
        return typed if typed in fitting else meant[0]
    if meant:
        raise RpctlError(f"`{typed}` stands for several: {', '.join(meant[:8])}.", "Name one of them.")
    choices = f"Name one of: {', '.join(fitting[:8])}." if fitting else f"Declare a [{kinds[0]}.KEY] in the stack."
    if other := next((address for address in sorted(known) if typed in (address, key_of(address))), None):
        raise RpctlError(f"This command is for {' or '.join(f'{k}.KEY' for k in kinds)}, not for {other}.", choices)
    raise RpctlError(f"There is no `{typed}` in the stack or its state.", did_you_mean(typed, fitting, choices))


def find(api: Api, stack: Stack, ledger: Ledger, typed: str, kinds: Sequence[str]) -> Deployed:
    address = known_address(typed, stack, ledger.state, kinds)
    resource = stack.resources.get(address)
    if resource and resource.existing:
        problems: list[Problem] = []
        if live := Ownership(surveyed(api, stack, ledger, [resource]), problems).existing(resource):
            return Deployed(address, live)
        raise StackError(problems)
    # One read is enough, unless an unfinished run may have made a newer object.
    is_settled = not any(intent.action == "create" and intent.address == address for intent in ledger.state.pending)
    state = ledger.state if is_settled else surveyed(api, stack, ledger).settled
    return find_in(api, stack, state, address)


def recorded_address(stack: Stack, state: State, address: str) -> str:
    """Until the next apply, a renamed resource is in the state under its former address."""
    former = stack.resources[address].former_addresses if address in stack.resources else []
    return next((each for each in [address, *former] if each in state.resources), address)


def find_in(api: Api, stack: Stack, state: State, address: str) -> Deployed:
    kind = kind_of(address)
    if isinstance(kind, Transient):
        for entry in reversed(state.tasks):
            if entry.address == address and (live := kind.get(api, entry.record.id)):
                return Deployed(address, live)
        raise RpctlError(f"{address} is not running.", f"Start it with `rpctl run {address}`.")
    if not (record := state.resources.get(recorded_address(stack, state, address))):
        raise RpctlError(
            f"{address} is not deployed in the stage {stack.stage}.", "Run `rpctl apply`, or pass --stage."
        )
    if not (live := kind.get(api, record.id)):
        raise RpctlError(
            f"{address} ({record.id}) is gone from Runpod, or this API key cannot see it.",
            "Check the key; `rpctl apply` creates it again.",
        )
    return Deployed(address, live)
