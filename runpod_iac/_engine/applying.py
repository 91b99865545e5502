"""Applying a plan that was made under the lock."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from runpod_iac._api.client import Api
from runpod_iac._apply.run import Run, RunOptions
from runpod_iac._engine import history
from runpod_iac._engine.session import Session
from runpod_iac._engine.signals import stopping_on_signals
from runpod_iac._errors import Abandoned
from runpod_iac._events import Outcome
from runpod_iac._plan.model import Plan
from runpod_iac._state.ledger import Ledger


def apply(
    session: Session,
    api: Api,
    plan: Plan,
    ledger: Ledger,
    *,
    rollback: bool = True,
    skip_checks: bool = False,
    label: str = "",
) -> Outcome:
    """`label` goes before the summary in the history."""
    run = Run(plan, api, ledger, RunOptions(session.settings.parallelism, rollback, skip_checks), session.listener)
    earlier = ledger.state.history
    with stopping_on_signals(run.halt, session.say):
        outcome = run.run(partial(history.add_revision, plan, ledger.store, session.environ, label))
        with suppress(Abandoned):
            history.prune(ledger, earlier)
    return outcome
