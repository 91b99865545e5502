"""`rpctl destroy`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from runpod_iac._terminal.deploy_options import (
    Adopt,
    AllowDelete,
    plan_options,
)
from runpod_iac._terminal.options import Json, Yes, repeatable

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def destroy(
    settings: Settings,
    yes: Yes = False,
    json: Json = False,
    target: Annotated[list[str] | None, repeatable("--target", "ADDR", "Only this, and what uses it.")] = None,
    exclude: Annotated[list[str] | None, repeatable("--exclude", "ADDR", "Not this, nor what it uses.")] = None,
    adopt: Adopt = False,
    allow_delete: AllowDelete = None,
) -> None:
    """Delete everything of a stage except what is protected or in use.

    It needs no secrets and no required variables. A stage that has a state need not be declared any more.

    Example: rpctl destroy --stage pr-42 --allow-delete 'volume.*' --yes
    """
    from runpod_iac._deploy.deploy import StackGoal
    from runpod_iac._deploy.undeclared import stack_to_destroy
    from runpod_iac._terminal.flow import Flow

    flow = Flow(yes, json)
    with flow.refusals(), flow.session(settings) as session:
        goal = StackGoal(stack_to_destroy(session), plan_options(target, exclude, allow_delete, adopt, destroy=True))
        raise typer.Exit(flow.deploy(session, goal).outcome.exit_code)
