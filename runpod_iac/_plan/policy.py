"""Holding a plan to the stack's `[policy]`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds.schema.policy import breaches
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._stack.model import UNKNOWN, covers, samples


def policy_problems(context: Context, managed: Iterable[Planned]) -> Iterator[Problem]:
    """Every breach. One that comes from one line is one problem, which names every resource that it reaches."""
    found: dict[Problem, list[Address]] = defaultdict(list)
    for planned in managed if context.stack.policy else ():
        resource = planned.resource
        # What only the apply can supply is judged with a stand-in, so that it does not pass unseen.
        values = dict(planned.values) | {
            path: sample for path, sample in samples(resource.values).items() if planned.values.get(path) is UNKNOWN
        }
        if planned.live and not planned.creates:
            # An ignored field keeps its live value, whatever the stack says.
            values |= {path: value for path, value in planned.live.values.items() if covers(resource.ignore, path)}
        known = {path: value for path, value in values.items() if value is not UNKNOWN}
        for finding in breaches(context.stack.policy, resource.kind, known, resource.options):
            if finding.path in resource.secret_paths:
                finding = finding._replace(message=f"the policy does not allow its `{finding.path}`, which is secret")
            found[resource.report(finding)._replace(address="")].append(resource.address)
    for problem, (first, *others) in found.items():
        also = f" The same goes for {', '.join(others)}." if others else ""
        yield problem._replace(address=first, remedy=problem.remedy + also)
