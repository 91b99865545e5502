"""`rpctl plan`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.deploy_options import (
    Adopt,
    AllowDelete,
    AllowOlder,
    Exclude,
    FailOnDrift,
    Target,
    plan_options,
)
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def plan(
    settings: Settings,
    detailed_exitcode: Annotated[bool, Option("--detailed-exitcode", help="Exit 2 if there are changes.")] = False,
    json: Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the plan, for `apply FILE`.")] = None,
    target: Target = None,
    exclude: Exclude = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = None,
    allow_older: AllowOlder = False,
    fail_on_drift: FailOnDrift = False,
) -> None:
    """Show what an apply would change.

    It takes no lock and writes nothing to Runpod or the state.

    Example: rpctl plan --stage prod --var tag=v2
    """
    from runpod_iac._deploy.read_ahead import read_ahead
    from runpod_iac._deploy.session import Session
    from runpod_iac._live.reads import Reads
    from runpod_iac._terminal.progress import Progress

    if json and markdown:
        raise RpctlError("--json and --markdown cannot be combined.", "Choose one.")
    with Session(settings, Progress()) as session:
        stack = session.load()
        api = session.api(stack)
        with Reads(api) as reads:
            # While Runpod answers, the state is parsed and the planner is imported.
            ledger = session.ledger(stack, once_fetched=lambda: read_ahead(reads, stack))
            from runpod_iac._deploy import planning
            from runpod_iac._deploy.deploy import StackGoal
            from runpod_iac._terminal.plan.text import plan_lines

            goal = StackGoal(stack, plan_options(target, exclude, allow_delete, adopt, older=allow_older), reads)
            proposal = goal.propose(session, api, ledger)
        made = proposal.plan
        if json:
            from runpod_iac._plan.as_json import plan_json

            terminal.out_json(plan_json(made))
        elif markdown:
            from runpod_iac._terminal.plan.markdown import plan_markdown

            terminal.out(*plan_markdown(made))
        else:
            terminal.out(*plan_lines(made))
        if fail_on_drift:
            planning.refuse_drift(made)
        if out:
            from runpod_iac._deploy import saved_plan

            saved_plan.save(out, session, proposal, ledger)
            terminal.err(f"Saved. To carry it out, run: {advice.command('apply', str(out))}")
    raise typer.Exit(2 if detailed_exitcode and (made.changes or made.left_alone) else 0)
