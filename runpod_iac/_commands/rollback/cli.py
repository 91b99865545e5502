"""The arguments of `rpctl rollback`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from runpod_iac._terminal.deploy_options import (
    Adopt,
    Exclude,
    SkipChecks,
    Target,
    plan_options,
)
from runpod_iac._terminal.options import Json, Yes, repeatable

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def rollback(
    settings: Settings,
    revision: Annotated[int | None, Argument(help="From `rpctl history`. Default: the previous one.")] = None,
    yes: Yes = False,
    json: Json = False,
    target: Target = None,
    exclude: Exclude = None,
    adopt: Adopt = False,
    allow_delete: Annotated[
        list[str] | None,
        repeatable("--allow-delete", "ADDR", "Delete it, if it was added since, or is protected or in use."),
    ] = None,
    skip_checks: SkipChecks = False,
) -> None:
    """Take back what was deployed since an earlier revision.

    It writes only the fields that differ from that revision, and keeps what was added since. The stack file is not
    changed.

    Example: rpctl rollback --stage prod
    """
    from runpod_iac._commands.rollback.goal import RevisionGoal
    from runpod_iac._stack.loader import NAMES_ONLY
    from runpod_iac._terminal.flow import Flow

    flow = Flow(yes, json, skip_checks=skip_checks)
    with flow.refusals(), flow.session(settings) as session:
        goal = RevisionGoal(session.load(NAMES_ONLY), revision, plan_options(target, exclude, allow_delete, adopt))
        raise typer.Exit(flow.deploy(session, goal).outcome.exit_code)
