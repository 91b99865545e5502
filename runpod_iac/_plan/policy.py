"""Checking a plan against the stack's `[policy]`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds.schema.policy import policy_violations
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._stack.model import UNKNOWN, covers, samples


def policy_problems(context: Context, managed: Iterable[Planned]) -> Iterator[Problem]:
    """Every breach of the policy. Breaches that come from one line are one problem, which names all their resources."""
    found: dict[Problem, list[Address]] = defaultdict(list)
    for planned in managed if context.stack.policy else ():
        resource = planned.resource
        # A value that only the apply can supply is checked with a placeholder, so that it is not skipped.
        values = dict(planned.values) | {
            path: sample for path, sample in samples(resource.values).items() if planned.values.get(path) is UNKNOWN
        }
        if planned.live and not planned.creates:
            # An ignored field keeps its live value, whatever the stack says.
            values |= {path: value for path, value in planned.live.values.items() if covers(resource.ignore, path)}
        known = {path: value for path, value in values.items() if value is not UNKNOWN}
        for finding in policy_violations(context.stack.policy, resource.kind, known, resource.options):
            if finding.path in resource.secret_paths:
                finding = finding._replace(message=f"the policy does not allow its `{finding.path}`, which is secret")
            found[resource.report(finding)._replace(address="")].append(resource.address)
    for problem, (first, *others) in found.items():
        also = f" The same goes for {', '.join(others)}." if others else ""
        yield problem._replace(address=first, remedy=problem.remedy + also)
