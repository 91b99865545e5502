"""Secrets across resources: placeholders that name none, and who still holds a value that is rotated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from runpod_iac._errors import Problem, did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.capabilities import product_of, wanted_by
from runpod_iac._kinds.container import SECRET_TOKEN
from runpod_iac._kinds.values import Values
from runpod_iac._plan.model import Plan, Target
from runpod_iac._stack.model import Resource, Stack, samples

SECRET = KINDS["secret"]


def _named(resource: Resource, values: Values) -> Iterator[str]:
    tokens = wanted_by(resource.kind, values)
    return (token.removeprefix(SECRET_TOKEN) for token in tokens if token.startswith(SECRET_TOKEN))


def has_placeholders(resources: Iterable[Resource]) -> bool:
    return any(True for resource in resources for _ in _named(resource, samples(resource.values)))


def secret_texts(stack: Stack) -> list[str]:
    """What a plan with no changes would have to fingerprint, in a stable order."""
    resources = [stack.resources[address] for address in sorted(stack.resources)]
    write_only = (
        value
        for resource in resources
        for path in sorted(resource.secret_paths)
        if isinstance(value := resource.values.get(path), str) and not resource.kind.field(path).readable
    )
    return [*(stack.secrets[reference] for reference in sorted(stack.secrets)), *write_only]


def check_placeholders(plan: Plan, targets: Iterable[Target], problems: list[Problem]) -> None:
    if SECRET.name not in plan.account.objects:
        return
    leaving = {removal.record.id for removal in plan.removals}
    available = {live.name for live in plan.account.objects[SECRET.name].values() if live.id not in leaving}
    available |= {target.values["name"] for target in plan.targets.values() if target.kind is SECRET and target.creates}
    for target in targets:
        for path, value in (samples(target.resource.values) | target.known).items():
            for name in set(_named(target.resource, {path: value})) - available if path.startswith("env.") else ():
                remedy = did_you_mean(name, available, 'Declare a [secret.KEY] and use "${secret.KEY.ref}".')
                message = f'`{path}` names the secret "{name}", which the account would not have'
                problems.append(target.resource.problem(path, message, remedy))


def note_rotations(plan: Plan) -> None:
    for secret in plan.targets.values():
        if secret.kind is not SECRET or "value" not in secret.updates:
            continue
        holders = [
            target.address
            for target in plan.targets.values()
            if product_of(target.kind)
            and not (target.creates or target.disturbs)
            and secret.result["name"] in _named(target.resource, target.resource.values | target.result)
        ]
        if holders:
            commands = "; ".join(f"rpctl restart {address}" for address in holders)
            text = f"{', '.join(holders)} will hold the old value until restarted. After the apply, run: {commands}"
            plan.notes.add(text, secret.address)
