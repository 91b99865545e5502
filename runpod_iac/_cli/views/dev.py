"""What `dev` shows and asks."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._api.client import Api
from runpod_iac._cli import terminal
from runpod_iac._cli.flow import Flow, confirm
from runpod_iac._cli.views.logs import log_lines
from runpod_iac._cli.views.outcome import command_line
from runpod_iac._cli.views.progress import Progress
from runpod_iac._engine.session import Session, Settings
from runpod_iac._errors import RpctlError
from runpod_iac._events import Listener, Outcome
from runpod_iac._operate.logs import Logged
from runpod_iac._plan.model import Plan
from runpod_iac._state.ledger import Ledger


class DevConsole:
    def __init__(self, *, yes: bool, keep: bool) -> None:
        self.listener: Listener = Progress()
        self.is_confirmed = False
        self._yes = yes
        self._keep = keep

    @property
    def is_closed(self) -> bool:
        return bool(terminal.lost)

    def carry_out(self, session: Session, api: Api, plan: Plan, ledger: Ledger) -> Outcome:
        """The one question covers every later apply and the destroy, so it is asked even with nothing to change."""
        self.is_confirmed |= self._yes
        if not self.is_confirmed:
            ending = "" if self._keep else " On exit the stage is destroyed, but for what is protected."
            terminal.err(f"Once you agree, every save is applied to {plan.stack.stage} without asking.{ending}", "")
        outcome = Flow(yes=self.is_confirmed).carry_out(session, api, plan, ledger)
        if not (self.is_confirmed or plan.changes):
            confirm("Go on?")
        self.is_confirmed = True
        return outcome

    def show_logs(self, lines: Iterable[Logged]) -> None:
        terminal.out(*log_lines(lines, with_address=True))

    def show_error(self, error: RpctlError) -> None:
        terminal.report(error)

    def show_left_running(self, settings: Settings) -> None:
        terminal.err(f"{settings.stage} is left running. To destroy it, run: {command_line('destroy', settings)}")
