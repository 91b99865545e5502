"""What apply, destroy and rollback share: show the plan, ask, run, and report."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from runpod_iac._deploy import planning
from runpod_iac._deploy.deploy import Applied, Question, deploy
from runpod_iac._deploy.goal import Goal
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac._events import Failure, Outcome
from runpod_iac._plan.as_json import plan_json
from runpod_iac._plan.model import Plan
from runpod_iac._terminal import terminal
from runpod_iac._terminal.outcome import outcome_json, show_failure, show_success
from runpod_iac._terminal.plan.text import plan_lines
from runpod_iac._terminal.progress import Progress

_MAX_SHOWN_SINGLY = 8
"""If a plan has more changes than this, its progress lists many addresses on each line."""


def question(text: str) -> Question:
    """Return a function that asks for confirmation. Raises at once if there is no terminal to answer from."""
    if not terminal.is_terminal(sys.stdin):
        raise RpctlError("There is no terminal to ask for confirmation, so nothing was changed.", "Pass --yes.")

    def ask() -> None:
        terminal.prompt(f"{text} [y/N] ")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RpctlError("Cancelled. Nothing was changed.", "Answer `y` to go ahead.")

    return ask


def confirm(text: str) -> None:
    question(text)()


class Flow(Struct, frozen=True):
    """The flags that say how to show, confirm and run a plan."""

    yes: bool
    as_json: bool = False
    rollback: bool = True
    skip_checks: bool = False
    fail_on_drift: bool = False

    def session(self, settings: Settings) -> Session:
        return Session(settings, Progress(as_json=self.as_json))

    @contextmanager
    def refusals(self) -> Iterator[None]:
        """With --json, print an outcome as the last line even if the run is refused before it begins."""
        try:
            yield
        except RpctlError as error:
            if self.as_json:
                problems = error.problems if isinstance(error, StackError) else [Problem(error.message, error.remedy)]
                failures = [Failure(p.address, str(p._replace(remedy="")), p.remedy) for p in problems]
                outcome = outcome_json(Outcome("unchanged", failures=failures)) | {"status": "refused", "exit_code": 1}
                terminal.out_json(outcome, indent=None)
            raise

    def approve(self, plan: Plan) -> Question | None:
        if self.as_json:
            terminal.out_json({"event": "plan", **plan_json(plan)}, indent=None)
        else:
            terminal.out(*plan_lines(plan))
        if self.fail_on_drift:
            planning.refuse_drift(plan)
        if plan.changes and not self.yes:
            return question("Destroy these?" if plan.options.destroy else "Apply this plan?")
        return None

    def deploy(self, session: Session, goal: Goal, approve: Callable[[Plan], Question | None] | None = None) -> Applied:
        progress = session.listener
        assert isinstance(progress, Progress)

        def before_running(plan: Plan) -> Question | None:
            progress.is_brief = len(plan.changes) > _MAX_SHOWN_SINGLY and not session.settings.verbose
            return (approve or self.approve)(plan)

        applied = deploy(
            session,
            goal,
            approve=before_running,
            progress=progress,
            rollback=self.rollback,
            skip_checks=self.skip_checks,
        )
        if not applied.outcome.ok:
            show_failure(applied.outcome, applied.plan.options, applied.revision)
        if self.as_json:
            terminal.out_json(outcome_json(applied.outcome), indent=None)
        elif applied.outcome.ok:
            show_success(applied.outcome, applied.plan)
        return applied
