"""What `dev` shows and asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from runpod_iac import _advice as advice
from runpod_iac._cli import terminal
from runpod_iac._cli.flow import Flow, confirm
from runpod_iac._cli.views.logs import log_lines
from runpod_iac._cli.views.progress import Progress
from runpod_iac._engine.deploying import Applied, Goal
from runpod_iac._engine.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._events import Listener
from runpod_iac._operate.logs import Logged
from runpod_iac._plan.model import Plan


class DevConsole:
    def __init__(self, *, yes: bool, keep: bool) -> None:
        self.listener: Listener = Progress()
        self.is_confirmed = False
        self._yes = yes
        self._keep = keep

    @property
    def is_closed(self) -> bool:
        return bool(terminal.lost)

    def deploy(self, session: Session, goal: Goal, on_planned: Callable[[], None]) -> Applied:
        """The one question covers every later apply and the destroy, so it is asked even with nothing to change."""
        flow = Flow(yes=self._yes or self.is_confirmed)

        def approve(plan: Plan) -> None:
            on_planned()
            if not flow.yes:
                ending = "" if self._keep else " On exit the stage is destroyed, except what is protected."
                terminal.err(f"Once you agree, every save is applied to {plan.stage} without asking.{ending}", "")
            flow.approve(plan)
            if not (flow.yes or plan.changes):
                confirm("Go on?")
            self.is_confirmed = True

        return flow.deploy(session, goal, approve)

    def show_logs(self, lines: Iterable[Logged]) -> None:
        terminal.out(*log_lines(lines, with_address=True))

    def show_error(self, error: RpctlError) -> None:
        terminal.report(error)

    def show_left_running(self, stage: str) -> None:
        terminal.err(f"{stage} is left running. To destroy it, run: {advice.command('destroy')}")
