"""What `dev` shows and asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Self

from runpod_iac import _advice as advice
from runpod_iac._deploy.deploy import Applied, Question
from runpod_iac._deploy.goal import Goal
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._events import Listener
from runpod_iac._plan.model import Plan
from runpod_iac._terminal import terminal
from runpod_iac._terminal.flow import Flow, question
from runpod_iac._terminal.logs import log_lines
from runpod_iac._terminal.progress import Progress
from runpod_iac._workloads.logs import Logged


class _Progress(Progress):
    has_begun = False

    def __enter__(self) -> Self:
        self.has_begun = True
        return super().__enter__()


class DevConsole:
    def __init__(self, *, yes: bool, keep: bool) -> None:
        self._progress = _Progress()
        self.listener: Listener = self._progress
        self._yes = yes
        self._keep = keep

    @property
    def is_confirmed(self) -> bool:
        """An answer of yes is not enough, because the plan is refused if someone else deployed in the meantime."""
        return self._progress.has_begun

    @property
    def is_closed(self) -> bool:
        return bool(terminal.lost)

    def deploy(self, session: Session, goal: Goal, on_planned: Callable[[], None]) -> Applied:
        """Deploy the goal.

        The first confirmation covers all later applies and the destroy, so it is asked for even if nothing changes.
        """
        flow = Flow(yes=self._yes or self.is_confirmed)

        def approve(plan: Plan) -> Question | None:
            on_planned()
            if flow.yes:
                return flow.approve(plan)
            ending = "" if self._keep else " On exit what `dev` created is destroyed, unless it is protected."
            terminal.err(f"Once you agree, every save is applied to {plan.stage} without asking.{ending}", "")
            return flow.approve(plan) or question("Go on?")

        return flow.deploy(session, goal, approve)

    def show_logs(self, lines: Iterable[Logged]) -> None:
        terminal.out(*log_lines(lines, with_address=True))

    def show_error(self, error: RpctlError) -> None:
        terminal.report(error)

    def show_left_running(self, what: str) -> None:
        terminal.err(f"{what} is left running. To destroy it, run: {advice.command('destroy')}")
