"""Selects the objects to restart.

It is an error if a named object cannot be restarted. An object that only matches a glob is skipped instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._commands.restart.steps import HOW_TO_START
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import UsesQuota, quota_taken
from runpod_iac._kinds.schema.kind import not_understood
from runpod_iac._live.account import Account
from runpod_iac._plan.deletes.locks import foreign_lock
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Record, State
from runpod_iac._wording import listed
from runpod_iac._workloads.lookup import Deployed, as_pattern, find_in, known_address, recorded_address

_KINDS = ("endpoint", "pod")


class NotRestartableError(RpctlError):
    """There is nothing that rpctl could restart at this address."""


class Choice(NamedTuple):
    """How the user's arguments selected an address."""

    is_required: bool = False
    """An argument selects only this address, so it is an error if the object cannot be restarted."""
    is_named: bool = False
    """An argument gives its address, key or table. Otherwise the user may not know that it is included."""


def addresses_for(typed: Sequence[str], stack: Stack, state: State) -> dict[Address, Choice]:
    """Return the addresses that the arguments select. With no arguments, all endpoints and pods are selected."""
    recorded = {recorded_address(stack, state, address) for address in stack.resources}
    known = {*stack.resources, *(entry.address for entry in state.mentioned() if entry.address not in recorded)}
    fitting = sorted(address for address in known if address.kind in _KINDS)
    chosen = dict.fromkeys([] if typed else fitting, Choice())
    for word in typed:
        pattern = as_pattern(word, fitting)
        matched = [address for address in fitting if address.matches([pattern])]
        for address in matched or [known_address(word, stack, state, _KINDS)]:
            earlier = chosen.get(address, Choice())
            is_named = pattern in (address, address.table) or not matched
            chosen[address] = Choice(earlier.is_required or len(matched) < 2, earlier.is_named or is_named)
    return dict(sorted(chosen.items()))


class Targets(Struct):
    """Finds the object at each address, and sets aside those that cannot be restarted."""

    api: Api
    stack: Stack
    state: State
    account: Account
    found: list[Deployed] = []
    skipped: list[str] = []
    """One reason for each object that has nothing to restart."""
    refused: list[RpctlError] = []
    """One error for each object that should be restarted, but cannot be."""

    def record_of(self, address: Address) -> Record | None:
        return self.state.resources.get(recorded_address(self.stack, self.state, address))

    def find(self, address: Address) -> Deployed:
        kind, record, resource = kind_of(address), self.record_of(address), self.stack.resources.get(address)
        if resource and resource.is_existing:
            remedy = "Restart it where it is managed."
            raise NotRestartableError(f"{address} is `existing`, so rpctl never changes it.", remedy)
        if not record:
            remedy = f"Run {advice.quoted('apply')}, or pass --stage."
            raise NotRestartableError(f"{address} is not deployed in the stage {self.stack.stage}.", remedy)
        if kind.name not in self.account.objects:
            return find_in(self.api, self.stack, self.state, address)
        if not (live := self.account.find(kind, record.id)):
            remedy = f"Check the key; {advice.quoted('apply')} creates it again."
            message = f"{address} ({record.id}) is gone from Runpod, or this API key cannot see it."
            raise NotRestartableError(message, remedy)
        if not live.is_understood:
            raise not_understood(kind, live)
        return Deployed(address, live)

    def add(self, target: Deployed, *, is_required: bool, lacks: Sequence[str]) -> None:
        """Add the target to `found`, `skipped` or `refused`.

        `lacks` names the secrets that it uses and that are gone.
        """
        address, live, record = target.address, target.live, self.record_of(target.address)
        if isinstance(target.kind, UsesQuota):
            if not (quota_taken(target.kind, live.values) or (record and record.restore)):
                self.skipped.append(f"{address} is paused (`workers.max` is 0), so there is nothing to restart.")
            elif lacks:
                message = f"{address} uses a secret that is gone from Runpod ({listed(lacks)})"
                remedy = f"Create it again first; {advice.quoted('apply')} does if the stack declares it."
                self._refuse(RpctlError(f"{message}, so new workers would start without it.", remedy), is_required)
            else:
                self.found.append(target)
        elif (status := live.raw.get("status")) not in ("RUNNING", "ERROR"):
            remedy = HOW_TO_START if status == "EXITED" else "Wait until it runs."
            raise NotRestartableError(f"{address} is {status}, and reads its secrets when it starts.", remedy)
        elif live.values["locked"]:
            remedy = "Set `locked = false`, and apply."
            if record and foreign_lock(target.kind, live, record):
                remedy = "This stack did not set the lock. Ask whoever did, and unlock it in the Runpod console."
            self._refuse(RpctlError(f"{address} is locked, so Runpod will not restart it.", remedy), is_required)
        else:
            self.found.append(target)

    def _refuse(self, error: RpctlError, is_required: bool) -> None:
        if is_required:
            raise error
        self.refused.append(error)
