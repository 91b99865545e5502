"""`rpctl apply`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from runpod_iac._errors import RpctlError
from runpod_iac._terminal.deploy_options import (
    Adopt,
    AllowDelete,
    AllowOlder,
    Exclude,
    FailOnDrift,
    NoRollback,
    SkipChecks,
    Target,
    plan_options,
)
from runpod_iac._terminal.options import Json, Yes

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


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
    from runpod_iac._deploy import saved_plan
    from runpod_iac._deploy.deploy import StackGoal
    from runpod_iac._deploy.goal import Goal
    from runpod_iac._deploy.review import ReviewedGoal
    from runpod_iac._terminal.flow import Flow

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
                goal = ReviewedGoal.load(session, review)
            else:
                goal = StackGoal(session.load(), plan_options(target, exclude, allow_delete, adopt, older=allow_older))
            raise typer.Exit(flow.deploy(session, goal).outcome.exit_code)
