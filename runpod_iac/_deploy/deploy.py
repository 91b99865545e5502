"""Lock, plan, apply. Every command and the Python API deploy through the one function here."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from msgspec import Struct, field

from runpod_iac._api.client import Api
from runpod_iac._deploy import existing, planning
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.goal import Goal, Proposal, checked_plan, has_weights
from runpod_iac._deploy.guards.stack_file import with_current_origin
from runpod_iac._deploy.known_checks import with_edited_checks, with_known_checks
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, StackError
from runpod_iac._events import Outcome
from runpod_iac._live.reads import Reads
from runpod_iac._plan.context import Context, Options
from runpod_iac._plan.model import Plan
from runpod_iac._plan.planner import with_caught_up
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve

Question = Callable[[], None]
"""Asks the user, and raises unless the answer is yes."""


class StackGoal(Struct, frozen=True):
    """Deploys the loaded stack, or deletes it if `options.destroy` is set."""

    stack: Stack
    options: Options = field(default_factory=Options)
    started: Reads | None = None
    """Reads that were sent ahead. They serve one proposal only."""

    def propose(self, session: Session, api: Api, ledger: Ledger, *, skip_checks: bool = False) -> Proposal:
        stack = self.stack if self.options.destroy else session.renewed(self.stack, ledger)
        context = planning.context_for(session, api, stack, ledger, self.options, self.started)
        context = evolve(context, skip_checks=skip_checks)
        if not self.options.destroy:
            context = with_known_checks(session, ledger, attach.from_disk(session, api, ledger.store, context))
            if has_weights(stack):
                from runpod_iac._deploy.weights.attach import from_lock

                context = from_lock(session, context)
            if stack.has_pins:
                from runpod_iac._deploy.pins.attach import from_registries

                context = from_registries(session, ledger, context)
        try:
            plan = checked_plan(context)
        except StackError:
            # An old checkout is the real cause of other refusals, and their advice would do harm.
            self._refuse_undoing(session, ledger, context)
            raise
        if plan.changes or any(checks.is_edited for checks in plan.checks.values()):
            self._refuse_undoing(session, ledger, context)
        return Proposal(plan, context, api)

    def _refuse_undoing(self, session: Session, ledger: Ledger, context: Context) -> None:
        if not (self.options.destroy or self.options.allow_older):
            from runpod_iac._deploy.guards.older_checkout import refuse_undoing

            refuse_undoing(session, ledger, context)

    def as_reviewed(self, proposal: Proposal, ledger: Ledger) -> Goal:
        from runpod_iac._deploy.review import Review, ReviewedGoal

        return ReviewedGoal(proposal.context.stack, Review.of(proposal, ledger))


class Applied(Struct, frozen=True):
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
    approve: Callable[[Plan], Question | None] = lambda plan: None,
    progress: AbstractContextManager[object] | None = None,
    rollback: bool = True,
    skip_checks: bool = False,
) -> Applied:
    """`approve` sees the plan under the lock, and raises to refuse it. `progress` is entered while the plan runs.

    A question that `approve` returns is asked without the lock, since an answer can take hours. The plan is then made
    again, and goes ahead only if nothing has moved.
    """
    api = session.api(goal.stack)
    with session.locked(goal.stack) as ledger:
        proposal = _proposed(session, goal, api, ledger, skip_checks)
        if not (question := approve(proposal.plan)):
            return _carry_out(session, ledger, proposal, progress, rollback)
        goal = goal.as_reviewed(proposal, ledger)
    question()
    with session.locked(goal.stack) as ledger:
        return _carry_out(session, ledger, _proposed(session, goal, api, ledger, skip_checks), progress, rollback)


def _proposed(session: Session, goal: Goal, api: Api, ledger: Ledger, skip_checks: bool) -> Proposal:
    proposal = goal.propose(session, api, ledger, skip_checks=skip_checks)
    return proposal._replace(plan=with_caught_up(proposal.plan, proposal.context))


def _carry_out(
    session: Session,
    ledger: Ledger,
    proposal: Proposal,
    progress: AbstractContextManager[object] | None,
    rollback: bool,
) -> Applied:
    # A plan alone does not pay for these imports.
    from runpod_iac._apply.run import Run, RunOptions
    from runpod_iac._deploy.code import storage
    from runpod_iac._deploy.recording import recorder

    plan, context, api, revision = proposal
    storage.keep(ledger, plan, context)
    run = Run(plan, context, api, ledger, RunOptions(session.settings.parallelism, rollback), session.listener)
    earlier = ledger.state.history
    with progress or nullcontext(), stopping_on_signals(run.halt, session.say):
        outcome = run.run(recorder.Recorder(session, ledger, plan, context, revision))
        if outcome.status == "unchanged":
            _keep_books(ledger, plan, context)
        with suppress(Abandoned):
            recorder.prune(ledger, earlier)
            storage.prune(session, api.guarded_by(ledger.store.ensure_held), ledger, plan, context, outcome)
        if ledger.state.weights:
            from runpod_iac._deploy.weights.pruning import prune_after

            outcome = prune_after(session, api.stopped_by(run.halt), ledger, plan, context, outcome)
    return Applied(plan, outcome, ledger.state, revision)


def _keep_books(ledger: Ledger, plan: Plan, context: Context) -> None:
    """For an apply that had nothing to send. It deployed nothing, so it makes no revision."""
    state = with_current_origin(with_edited_checks(ledger.state, plan), ledger.store, context)
    if (borrowed := existing.after(plan, context)) != (state.borrowed or {}):
        state.borrowed = borrowed
    if state != ledger.state or ledger.is_salt_exposed:
        ledger.save(state)
