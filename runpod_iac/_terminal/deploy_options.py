"""The options that plan, apply, destroy and rollback share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from runpod_iac._terminal.options import repeatable

if TYPE_CHECKING:
    from runpod_iac._plan.context import Options


Target = Annotated[
    list[str] | None,
    repeatable("--target", "ADDR", "Only this, and what it needs. It also repairs drift that costs data."),
]
Exclude = Annotated[list[str] | None, repeatable("--exclude", "ADDR", "Not this, nor what needs it.")]
AllowDelete = Annotated[
    list[str] | None,
    repeatable("--allow-delete", "ADDR", "Delete or replace it although it is protected, locked or in use."),
]
Adopt = Annotated[bool, Option("--adopt", help="Take over what has the right name and is not in the state.")]
AllowOlder = Annotated[
    bool, Option("--allow-older", help="Undo what was deployed from a commit that this checkout lacks.")
]
NoRollback = Annotated[bool, Option("--no-rollback", help="On failure, keep what was done.")]
SkipChecks = Annotated[bool, Option("--skip-checks", help="Waive the stack's checks.")]
FailOnDrift = Annotated[bool, Option("--fail-on-drift", help="Exit 1 if something was changed outside rpctl.")]


def plan_options(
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
