"""Which objects of a stage `dev` created itself. The rest came from `apply`, or from a `dev` in another clone."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._deploy.deploy import StackGoal
from runpod_iac._deploy.goal import Goal, Proposal
from runpod_iac._deploy.session import Session
from runpod_iac._plan.changes import Action
from runpod_iac._plan.context import Options
from runpod_iac._plan.model import Plan
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger


class Ownership:
    """An object is this `dev`'s own only if it appeared in the state while this `dev` held the lock."""

    def __init__(self, created_ids: Iterable[str] = ()) -> None:
        self.created_ids = set(created_ids)
        self.foreign: dict[Address, str] = {}
        """The id of each object that someone else created."""
        self._creating: set[str] = set()
        """The addresses at which this `dev` may have created an object whose id it does not know yet."""

    def before_plan(self, state: State) -> None:
        self.foreign = {
            address: record.id
            for address, record in state.resources.items()
            if record.id not in self.created_ids and address not in self._creating
        }

    def after_plan(self, plan: Plan) -> None:
        for change in plan.changes:
            is_new = change.action == Action.CREATE and change.address not in self.foreign
            if is_new or (change.action == Action.REPLACE and change.id in self.created_ids):
                self._creating.add(change.address)

    def after_apply(self, state: State) -> None:
        # A foreign object stays foreign when a save moves it to another address, or replaces it.
        foreign_ids = set(self.foreign.values())
        self.created_ids = {
            record.id
            for address, record in state.resources.items()
            if address not in self.foreign and record.id not in foreign_ids
        }
        self._creating &= {intent.address for intent in state.pending}


class DevGoal(Struct, frozen=True):
    """A stack whose options are chosen under the lock, because another clone can add to the stage until then."""

    stack: Stack
    ownership: Ownership
    choose_options: Callable[[State], Options]

    def propose(self, session: Session, api: Api, ledger: Ledger, *, skip_checks: bool = False) -> Proposal:
        self.ownership.before_plan(ledger.state)
        goal = StackGoal(self.stack, self.choose_options(ledger.state))
        proposal = goal.propose(session, api, ledger, skip_checks=skip_checks)
        self.ownership.after_plan(proposal.plan)
        return proposal

    def as_reviewed(self, proposal: Proposal, ledger: Ledger) -> Goal:
        return StackGoal(self.stack).as_reviewed(proposal, ledger)
