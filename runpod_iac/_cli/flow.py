"""What apply, destroy and rollback share: show the plan, ask, run, and report."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from runpod_iac._api.client import Api
from runpod_iac._cli import terminal
from runpod_iac._cli.views.outcome import outcome_json, show_failure, show_success
from runpod_iac._cli.views.plan_text import plan_lines
from runpod_iac._cli.views.progress import Progress
from runpod_iac._engine import applying, planning
from runpod_iac._engine.session import Session, Settings
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._events import Failure, Outcome
from runpod_iac._plan.as_json import plan_json
from runpod_iac._plan.model import Plan
from runpod_iac._state.ledger import Ledger


def confirm(question: str) -> None:
    if not terminal.is_terminal(sys.stdin):
        raise RpctlError("There is no terminal to ask for confirmation, so nothing was changed.", "Pass --yes.")
    sys.stderr.write(f"{terminal.printable(question)} [y/N] ")
    sys.stderr.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RpctlError("Cancelled. Nothing was changed.", "Answer `y` to go ahead.")


@frozen
class Flow:
    yes: bool
    as_json: bool = False
    rollback: bool = True
    skip_checks: bool = False
    fail_on_drift: bool = False

    def session(self, settings: Settings) -> Session:
        return Session(settings, Progress(as_json=self.as_json))

    @contextmanager
    def refusals(self) -> Iterator[None]:
        """With --json the last line is the outcome, also when nothing began."""
        try:
            yield
        except RpctlError as error:
            if self.as_json:
                problems = error.problems if isinstance(error, StackError) else [Problem(error.message, error.remedy)]
                failures = [Failure(p.address, str(p._replace(remedy="")), p.remedy) for p in problems]
                outcome = outcome_json(Outcome("unchanged", failures=failures)) | {"status": "refused", "exit_code": 1}
                terminal.out_json(outcome, indent=None)
            raise

    def carry_out(self, session: Session, api: Api, plan: Plan, ledger: Ledger, revision: int | None = None) -> Outcome:
        """`revision` is the one that the plan goes back to."""
        destroying, label = plan.options.destroy, f"back to {revision}" if revision else ""
        if self.as_json:
            terminal.out_json({"event": "plan", **plan_json(plan)}, indent=None)
        else:
            terminal.out(*plan_lines(plan))
        if self.fail_on_drift:
            planning.refuse_drift(plan)
        if plan.changes and not self.yes:
            confirm("Destroy these?" if destroying else "Apply this plan?")
        assert isinstance(session.listener, Progress)
        with session.listener:
            outcome = applying.apply(
                session, api, plan, ledger, rollback=self.rollback, skip_checks=self.skip_checks, label=label
            )
        if not outcome.ok:
            command = "destroy" if destroying else f"rollback {revision}" if revision else "apply"
            show_failure(outcome, session.settings, plan.options, command)
        if self.as_json:
            terminal.out_json(outcome_json(outcome), indent=None)
        elif outcome.ok:
            show_success(outcome, plan)
        return outcome
