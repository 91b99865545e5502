from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._cli import terminal
from runpod_iac._cli.options import Json, Yes, many
from runpod_iac._errors import RpctlError

if TYPE_CHECKING:
    from runpod_iac._engine.session import Settings
    from runpod_iac._plan.context import Options

Target = Annotated[
    list[str] | None, many("--target", "ADDR", "Only this, and what it needs. It also repairs drift that costs data.")
]
Exclude = Annotated[list[str] | None, many("--exclude", "ADDR", "Not this, nor what needs it.")]
AllowDelete = Annotated[
    list[str] | None, many("--allow-delete", "ADDR", "Delete or replace it although it is protected, locked or in use.")
]
Adopt = Annotated[bool, Option("--adopt", help="Take over what has the right name and is not in the state.")]
AllowOlder = Annotated[
    bool, Option("--allow-older", help="Undo what was deployed from a commit that this checkout lacks.")
]
NoRollback = Annotated[bool, Option("--no-rollback", help="On failure, keep what was done.")]
SkipChecks = Annotated[bool, Option("--skip-checks", help="Waive the stack's checks.")]
FailOnDrift = Annotated[bool, Option("--fail-on-drift", help="Exit 1 if something was changed outside rpctl.")]


def _options(
    target: Target,
    exclude: Exclude,
    allow_delete: AllowDelete,
    adopt: bool,
    *,
    destroy: bool = False,
    older: bool = False,
) -> Options:
    from runpod_iac._plan.context import Options

    return Options(tuple(target or ()), tuple(exclude or ()), tuple(allow_delete or ()), adopt, destroy, older)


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
    from runpod_iac._cli.views.plan_text import plan_lines
    from runpod_iac._cli.views.progress import Progress
    from runpod_iac._engine import planning
    from runpod_iac._engine.deploying import StackGoal
    from runpod_iac._engine.session import Session

    if json and markdown:
        raise RpctlError("--json and --markdown cannot be combined.", "Choose one.")
    with Session(settings, Progress()) as session:
        stack = session.load()
        ledger = session.ledger(stack)
        goal = StackGoal(stack, _options(target, exclude, allow_delete, adopt, older=allow_older))
        proposal = goal.propose(session, session.api(stack), ledger)
        made = proposal.plan
        if json:
            from runpod_iac._plan.as_json import plan_json

            terminal.out_json(plan_json(made))
        elif markdown:
            from runpod_iac._cli.views.plan_markdown import plan_markdown

            terminal.out(*plan_markdown(made))
        else:
            terminal.out(*plan_lines(made))
        if fail_on_drift:
            planning.refuse_drift(made)
        if out:
            from runpod_iac._engine import saved_plan

            saved_plan.save(out, session, proposal, ledger)
            terminal.err(f"Saved. To carry it out, run: {advice.command('apply', str(out))}")
    raise typer.Exit(2 if detailed_exitcode and (made.changes or made.left_alone) else 0)


def apply(
    settings: Settings,
    planfile: Annotated[Path | None, Argument(help="A plan saved by `plan --out`.")] = None,
    yes: Yes = False,
    json: Json = False,
    target: Target = None,
    exclude: Exclude = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = None,
    allow_older: AllowOlder = False,
    no_rollback: NoRollback = False,
    skip_checks: SkipChecks = False,
    fail_on_drift: FailOnDrift = False,
) -> None:
    """Make Runpod match the stack, or put everything back.

    Example: rpctl apply --stage prod --var tag=v2 --yes
    """
    from runpod_iac._cli.flow import Flow
    from runpod_iac._engine import saved_plan
    from runpod_iac._engine.deploying import Goal, StackGoal

    flow, review = Flow(yes or bool(planfile), json, not no_rollback, skip_checks, fail_on_drift), None
    with flow.refusals():
        if planfile:
            if target or exclude or adopt or allow_delete or allow_older:
                raise RpctlError(
                    "A saved plan fixes what is selected.", "Give the selectors to the plan that saves it."
                )
            review, settings = saved_plan.read(planfile, settings)
        with flow.session(settings) as session:
            goal: Goal
            if review:
                goal = saved_plan.ReviewedGoal.load(session, review)
            else:
                goal = StackGoal(session.load(), _options(target, exclude, allow_delete, adopt, older=allow_older))
            raise typer.Exit(flow.deploy(session, goal).outcome.exit_code)


def destroy(
    settings: Settings,
    yes: Yes = False,
    json: Json = False,
    target: Annotated[list[str] | None, many("--target", "ADDR", "Only this, and what uses it.")] = None,
    exclude: Annotated[list[str] | None, many("--exclude", "ADDR", "Not this, nor what it uses.")] = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = None,
) -> None:
    """Delete everything of a stage except what is protected or in use.

    It needs no secrets and no required variables. A stage that has a state need not be declared any more.

    Example: rpctl destroy --stage pr-42 --allow-delete 'volume.*' --yes
    """
    from runpod_iac._cli.flow import Flow
    from runpod_iac._engine.deploying import StackGoal
    from runpod_iac._engine.undeclared import stack_to_destroy

    flow = Flow(yes, json)
    with flow.refusals(), flow.session(settings) as session:
        goal = StackGoal(stack_to_destroy(session), _options(target, exclude, allow_delete, adopt, destroy=True))
        raise typer.Exit(flow.deploy(session, goal).outcome.exit_code)


def rollback(
    settings: Settings,
    revision: Annotated[int | None, Argument(help="From `rpctl history`. Default: the previous one.")] = None,
    yes: Yes = False,
    json: Json = False,
    target: Target = None,
    exclude: Exclude = None,
    adopt: Adopt = False,
    allow_delete: Annotated[
        list[str] | None, many("--allow-delete", "ADDR", "Delete it, if it was added since, or is protected or in use.")
    ] = None,
    skip_checks: SkipChecks = False,
) -> None:
    """Take back what was deployed since an earlier revision.

    It writes only the fields that differ from that revision, and keeps what was added since. The stack file is not
    changed.

    Example: rpctl rollback --stage prod
    """
    from runpod_iac._cli.flow import Flow
    from runpod_iac._engine.going_back import RevisionGoal
    from runpod_iac._stack.loader import NAMES_ONLY

    flow = Flow(yes, json, skip_checks=skip_checks)
    with flow.refusals(), flow.session(settings) as session:
        goal = RevisionGoal(session.load(NAMES_ONLY), revision, _options(target, exclude, allow_delete, adopt))
        raise typer.Exit(flow.deploy(session, goal).outcome.exit_code)
