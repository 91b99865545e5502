"""Lock, plan, apply. Every command and the Python API deploy through the one function here."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple, Protocol

from attrs import evolve, field, frozen

from runpod_iac._api.client import Api
from runpod_iac._engine import code, planning
from runpod_iac._engine.known_checks import record_edited_checks, with_known_checks
from runpod_iac._engine.session import Session
from runpod_iac._engine.signals import stopping_on_signals
from runpod_iac._errors import Abandoned
from runpod_iac._events import Outcome
from runpod_iac._plan.context import Context, Options
from runpod_iac._plan.model import Plan
from runpod_iac._plan.planner import make_plan, with_catching_up
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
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


@frozen
class StackGoal:
    """The stack as it was loaded, or with `options.destroy` nothing of it."""

    stack: Stack
    options: Options = field(factory=Options)

    def propose(self, session: Session, api: Api, ledger: Ledger, *, skip_checks: bool = False) -> Proposal:
        stack = self.stack if self.options.destroy else session.renewed(self.stack, ledger)
        context = evolve(planning.context_for(session, api, stack, ledger, self.options), skip_checks=skip_checks)
        if not self.options.destroy:
            context = with_known_checks(session, ledger, code.from_disk(session, api, ledger.store, context))
            if stack.has_pins:
                from runpod_iac._engine.pins import from_registries

                context = from_registries(session, ledger, context)
        return Proposal(make_plan(context), context, api)


class Applied(NamedTuple):
    """A plan that was carried out, and what came of it."""

    plan: Plan
    outcome: Outcome
    state: State
    revision: int | None
    """The one that it went back to."""


def deploy(
    session: Session,
    goal: Goal,
    *,
    approve: Callable[[Plan], None] = lambda plan: None,
    progress: AbstractContextManager[object] | None = None,
    rollback: bool = True,
    skip_checks: bool = False,
) -> Applied:
    """`approve` sees the plan under the lock, and raises to refuse it. `progress` is entered while the plan runs."""
    # A plan alone does not pay for these imports.
    from runpod_iac._apply.run import Run, RunOptions
    from runpod_iac._engine import bundles, history

    api = session.api(goal.stack)
    with session.locked(goal.stack) as ledger:
        plan, context, api, revision = goal.propose(session, api, ledger, skip_checks=skip_checks)
        plan = with_catching_up(plan, context)
        approve(plan)
        bundles.keep(ledger, plan, context)
        run = Run(plan, context, api, ledger, RunOptions(session.settings.parallelism, rollback), session.listener)
        earlier = ledger.state.history
        with progress or nullcontext(), stopping_on_signals(run.halt, session.say):
            outcome = run.run(history.Recorder(session, ledger, plan, context, revision))
            if outcome.status == "unchanged":
                record_edited_checks(ledger, plan)
            with suppress(Abandoned):
                history.prune(ledger, earlier)
                bundles.prune(session, api.guarded_by(ledger.store.ensure_held), ledger, plan, context, outcome)
        return Applied(plan, outcome, ledger.state, revision)
