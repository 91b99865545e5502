"""What a destroy does about objects that have the stack's names and are not in its state."""

from __future__ import annotations

from collections.abc import Iterator

from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Adopt, Forget, Operation
from runpod_iac._plan.ownership import Ownership
from runpod_iac._stack.model import samples
from runpod_iac._state.document import Record


def adopt_by_name(context: Context, remarks: Remarks) -> Iterator[Operation]:
    """For a destroy, which needs nothing of a resource except its name and its place in the graph."""
    if not context.options.adopt:
        return
    remarks.problems += context.stack.problems
    ownership = Ownership(context, context.state, remarks)
    for address, resource in context.stack.resources.items():
        kind, values, record = resource.kind, samples(resource.values), context.state.resources.get(address)
        if resource.existing or context.live(address, record):
            continue
        if not kind.name_of(values):
            remarks.notes.add("It was not looked for: its name needs a variable or a secret that is not set.", address)
            continue
        namesakes = ownership.namesakes(kind, values)
        if namesakes and (live := ownership.adopt(resource, namesakes)):
            yield from [Forget(address, record.id)] if record else []
            yield Adopt(address, Record(live.id, live.name, {}, sorted(resource.needs), resource.protect))
