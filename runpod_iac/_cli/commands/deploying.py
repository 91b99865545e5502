from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac._cli import terminal
from runpod_iac._cli.options import Json, Yes, many
from runpod_iac._errors import RpctlError

if TYPE_CHECKING:
    from runpod_iac._engine.session import Settings
    from runpod_iac._plan.model import Options

Target = Annotated[list[str] | None, many("--target", "ADDR", "Only this, and what it needs.")]
Exclude = Annotated[list[str] | None, many("--exclude", "ADDR", "Not this, nor what needs it.")]
AllowDelete = Annotated[
    list[str] | None, many("--allow-delete", "ADDR", "Delete or replace it though it is protected.")
]
Adopt = Annotated[bool, Option("--adopt", help="Take over what has the right name and is not in the state.")]
NoRollback = Annotated[bool, Option("--no-rollback", help="On failure, keep what was done.")]
SkipChecks = Annotated[bool, Option("--skip-checks", help="Waive the stack's checks.")]
FailOnDrift = Annotated[bool, Option("--fail-on-drift", help="Exit 1 if something was changed outside rpctl.")]


def _options(
    target: Target, exclude: Exclude, allow_delete: AllowDelete, adopt: bool, destroy: bool = False
) -> Options:
    from runpod_iac._plan.model import Options

    return Options(tuple(target or ()), tuple(exclude or ()), tuple(allow_delete or ()), adopt, destroy)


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
    fail_on_drift: FailOnDrift = False,
) -> None:
    """Show what an apply would change.

    It takes no lock and writes nothing to Runpod or the state.

    Example: rpctl plan --stage prod --var tag=v2
    """
    from runpod_iac._cli.views.plan_markdown import plan_markdown
    from runpod_iac._cli.views.plan_text import plan_lines
    from runpod_iac._cli.views.progress import Progress
    from runpod_iac._engine import planning
    from runpod_iac._engine.session import Session
    from runpod_iac._plan.as_json import plan_json

    if json and markdown:
        raise RpctlError("--json and --markdown cannot be combined.", "Choose one.")
    with Session(settings, Progress()) as session:
        stack = session.load()
        ledger = session.ledger(stack)
        made = planning.plan(session.api(stack), stack, ledger, _options(target, exclude, allow_delete, adopt))
        if json:
            terminal.out_json(plan_json(made))
        else:
            terminal.out(*(plan_markdown(made) if markdown else plan_lines(made)))
        if fail_on_drift:
            planning.refuse_drift(made)
        if out:
            from runpod_iac._engine import saved_plan

            saved_plan.save(out, session, made, ledger)
            terminal.err(f"Saved. To carry it out, run: rpctl apply {out}")
    raise typer.Exit(2 if detailed_exitcode and made.changes else 0)


def apply(
    settings: Settings,
    planfile: Annotated[Path | None, Argument(help="A plan saved by `plan --out`.")] = None,
    yes: Yes = False,
    json: Json = False,
    target: Target = None,
    exclude: Exclude = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = None,
    no_rollback: NoRollback = False,
    skip_checks: SkipChecks = False,
    fail_on_drift: FailOnDrift = False,
) -> None:
    """Make Runpod match the stack, or put everything back.

    Example: rpctl apply --stage prod --var tag=v2 --yes
    """
    from runpod_iac._cli.flow import Flow
    from runpod_iac._engine import planning, saved_plan

    flow, review = Flow(yes or bool(planfile), json, not no_rollback, skip_checks, fail_on_drift), None
    with flow.refusals():
        if planfile:
            if target or exclude or adopt or allow_delete:
                raise RpctlError("A saved plan fixes what is selected.", "Give the selectors to `rpctl plan --out`.")
            review, settings = saved_plan.read(planfile, settings)
        with flow.session(settings) as session:
            stack = saved_plan.stack_of(session, review) if review else session.load()
            api = session.api(stack)
            with session.locked(stack) as ledger:
                if review:
                    made = saved_plan.plan_again(api, stack, ledger, review)
                else:
                    made = planning.plan(api, stack, ledger, _options(target, exclude, allow_delete, adopt))
                raise typer.Exit(flow.carry_out(session, api, made, ledger).exit_code)


def destroy(
    settings: Settings,
    yes: Yes = False,
    json: Json = False,
    target: Annotated[list[str] | None, many("--target", "ADDR", "Only this, and what uses it.")] = None,
    exclude: Annotated[list[str] | None, many("--exclude", "ADDR", "Not this, nor what it uses.")] = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = None,
) -> None:
    """Delete everything of a stage but what is protected.

    It needs no secrets and no required variables.

    Example: rpctl destroy --stage pr-42 --allow-delete 'volume.*' --yes
    """
    from runpod_iac._cli.flow import Flow
    from runpod_iac._engine import planning
    from runpod_iac._stack.loader import NAMES_ONLY

    flow = Flow(yes, json)
    with flow.refusals(), flow.session(settings) as session:
        stack = session.load(NAMES_ONLY)
        api = session.api(stack)
        with session.locked(stack) as ledger:
            made = planning.plan(api, stack, ledger, _options(target, exclude, allow_delete, adopt, destroy=True))
            raise typer.Exit(flow.carry_out(session, api, made, ledger).exit_code)


def rollback(
    settings: Settings,
    revision: Annotated[int | None, Argument(help="From `rpctl history`. Default: the previous one.")] = None,
    yes: Yes = False,
    json: Json = False,
    allow_delete: AllowDelete = None,
    skip_checks: SkipChecks = False,
) -> None:
    """Plan and apply an earlier revision.

    It uses the variables of that revision, and today's secrets. The stack file is not changed.

    Example: rpctl rollback --stage prod
    """
    from runpod_iac._cli.flow import Flow
    from runpod_iac._engine import history, planning
    from runpod_iac._stack.loader import NAMES_ONLY

    flow = Flow(yes, json, skip_checks=skip_checks)
    with flow.refusals(), flow.session(settings) as session:
        today = session.load(NAMES_ONLY)
        with session.locked(today) as ledger:
            chosen = history.choose(ledger.state, revision)
            stack = history.stack_at(session, ledger, chosen, today)
            api = session.api(stack)
            session.say(f"Going back to revision {chosen.number} of {chosen.time}. The stack file stays as it is.")
            made = planning.plan(api, stack, ledger, _options(None, None, allow_delete, adopt=False))
            raise typer.Exit(flow.carry_out(session, api, made, ledger, chosen.number).exit_code)
