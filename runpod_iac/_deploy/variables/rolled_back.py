"""Finds the images and the code that a stage has rolled back from, so that --vars-from does not bring them back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._deploy.history.revisions import Revisions
from runpod_iac._errors import RpctlError
from runpod_iac._plan.context import Context
from runpod_iac._plan.variables import rolled_back_promotions
from runpod_iac._stack.stored.flat import FlatResource


def rolled_back_digests(
    revisions: Revisions, context: Context, digest_of: Callable[[FlatResource], str | None]
) -> set[tuple[Address, str | None]]:
    """Return each digest that a rollback took from a resource and that has not been deployed to it since.

    The result is empty if a variable already makes the plan refuse, because that refusal has the better advice.
    """
    history = context.state.history
    first = min((each.back_to for each in history if each.back_to), default=None)
    if first is None or any(rolled_back_promotions(context.stack, context.state)):
        return set()
    deployed: dict[int, set[tuple[Address, str | None]]] = {}
    undone: set[tuple[Address, str | None]] = set()
    for revision in (each for each in history if each.number >= first):
        with suppress(RpctlError):
            deployed[revision.number] = {
                (revisions.address_now(address, revision), digest)
                for address, item in revisions.read(revision).resources.items()
                if (digest := digest_of(item.table))
            }
        if revision.back_to:
            undone.update(*(digests for number, digests in deployed.items() if number > revision.back_to))
        undone -= deployed.get(revision.number, set())
    return undone


def remedy(stage: str | None) -> str:
    return f"Release a fix to {stage} first. To deploy it all the same, apply without --vars-from."
