"""What can be deployed, and the plan that is proposed for it."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from runpod_iac._api.client import Api
from runpod_iac._deploy import existing
from runpod_iac._deploy.session import Session
from runpod_iac._errors import StackError
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan
from runpod_iac._plan.planner import make_plan
from runpod_iac._stack.model import Stack
from runpod_iac._state.ledger import Ledger


class Proposal(NamedTuple):
    """A plan, with what it was made from."""

    plan: Plan
    context: Context
    api: Api
    revision: int | None = None
    """The one that it goes back to."""


class Goal(Protocol):
    """What to deploy: the stack file, a plan that was reviewed, or an earlier revision."""

    @property
    def stack(self) -> Stack:
        """The stack whose state to lock."""

    def propose(self, session: Session, api: Api, ledger: Ledger, *, skip_checks: bool = False) -> Proposal: ...

    def as_reviewed(self, proposal: Proposal, ledger: Ledger) -> Goal:
        """A goal that gives this same plan later, or refuses because something has moved."""


def has_weights(stack: Stack) -> bool:
    """Commands ask this first, so that a stack with no weights imports none of the modules for them."""
    return any(WEIGHTS.path in each.values for each in [*stack.resources.values(), *stack.tasks.values()])


def checked_plan(context: Context) -> Plan:
    """The plan of a stack file, which names what it borrows as it is called today."""
    if not context.options.destroy and (problems := list(existing.reassigned_names(context))):
        raise StackError(problems)
    return make_plan(context)
