"""Loads and plans a stack document that is not saved yet, so that `import` and `pull` can check their edits."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._files import display_path
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.resources import ResourcePlanner
from runpod_iac._stack.loader import Inputs, load_snapshot
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.overlay import Table
from runpod_iac._structs import evolve


class Trial(Struct, frozen=True):
    """Tries edited documents of one stack against one reading of the account."""

    inputs: Inputs
    stack: Stack
    """The unedited stack, as it was loaded."""
    context: Context
    complete: Callable[[Stack], Stack]
    """Adds to a loaded stack what a plan would add: its code and its pinned images."""

    def load(self, document: Table) -> Stack:
        """Load the document with the variables and modules of the unedited stack."""
        return load_snapshot(
            self.inputs, evolve(self.stack.snapshot, document=document), display_path(self.inputs.path)
        )

    def context_for(self, edited: Stack) -> Context:
        return evolve(self.context, stack=self.complete(edited))


def plan_leniently(context: Context) -> dict[Address, Planned]:
    """Plan each resource and refuse nothing, because drift is often the very reason why a whole plan is refused."""
    return ResourcePlanner(context, context.stack.resources, Remarks()).plan_all()
