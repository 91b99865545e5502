"""Making a rotated secret take effect. A container reads its secrets only when it starts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._kinds import KINDS, kind_of
from runpod_iac._kinds.health.boots import boot_mark, is_on
from runpod_iac._kinds.schema.capabilities import (
    HasLogs,
    RollsWorkers,
    Transient,
    UpdateRules,
    disturbance_of,
    is_gated,
    provided_by,
    wanted_by,
    wants_canary,
)
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause, Operation, Roll, Verify
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import Resource
from runpod_iac._state.document import State
from runpod_iac._structs import evolve

ROLL_IS_DUE = "due"
"""Stored instead of a held secret's version if an apply overwrote the secret and left the roll to a later apply."""

_MAX_NAMED = 3


def replaced_tokens(everything: Iterable[Planned]) -> dict[str, Address]:
    """The tokens of the secrets that a plan overwrites or creates, each with the address of its secret."""
    providers = required_providers()
    return {
        token: each.address
        for each in everything
        if each.kind in providers and (each.creates or any(each.kind.field(path).secret for path in each.updates))
        for token in provided_by(each.kind, each.result)
    }


def tokens_held(each: Planned, replaced: Collection[str]) -> list[str]:
    """The replaced tokens that the object's containers have already read, and that it still uses."""
    if not (replaced and each.live and is_on(each.kind, each.result)) or each.creates:
        return []
    # Runpod does not report the env of a kind that cannot be restarted, so the declared values are used.
    values = each.result if disturbance_of(each.kind) else each.resource.values | each.known
    return sorted(set(wanted_by(each.kind, values)).intersection(replaced))


def stale_after(each: Planned, replaced: Mapping[str, Address], everything: Mapping[Address, Planned]) -> list[str]:
    """The replaced tokens whose old value the object will still hold after the apply."""
    tokens = [] if each.roll else tokens_held(each, replaced)
    if not (tokens and each.write and each.live):
        return tokens
    if is_on(each.kind, each.live.values) and disturbance_of(each.kind) not in each.write.effects:
        return tokens
    # The object is sure to be written after a secret only if it depends on that secret. An undeclared env key creates
    # no dependency.
    earlier = closure([each.address], {address: other.resource.needs for address, other in everything.items()})
    return [token for token in tokens if replaced[token] not in earlier]


def is_rollable(each: Planned) -> bool:
    return isinstance(each.kind, RollsWorkers) and bool(each.record and each.live and each.live.is_understood)


def with_rolls(
    context: Context, state: State, planned: dict[Address, Planned], operations: list[Operation], deleted: set[str]
) -> list[Operation]:
    """Add a roll for each of the stack's endpoints that uses a rotated secret. This updates `planned` to match."""
    planned |= {each.address: each for each in _undeclared_users(context, state, planned, deleted)}
    rolls = {roll.address: roll for roll in _rolls(context, planned)}
    for address, roll in rolls.items():
        each = planned[address]
        planned[address] = evolve(each, roll=roll, verifies=is_gated(each.kind, each.resource.options))

    def is_checked_after_its_roll(operation: Operation) -> bool:
        """Before the roll the workers hold the old value, which may have been revoked."""
        return (
            isinstance(operation, Verify)
            and operation.address in rolls
            and not _is_released(planned[operation.address])
        )

    return [*(each for each in operations if not is_checked_after_its_roll(each)), *rolls.values()]


def _undeclared_users(
    context: Context, state: State, planned: Mapping[Address, Planned], deleted: set[str]
) -> list[Planned]:
    """The endpoints that use a rotated secret and stay although they are not declared, as in a rollback."""
    if not (replaced := replaced_tokens(planned.values())):
        return []
    sources = next(iter(planned.values())).resource.sources
    undeclared = (
        Planned(Resource(address, kind_of(address), sources, []), record=record, live=context.live(address, record))
        for address, record in state.resources.items()
        if address not in planned and record.id not in deleted
    )
    return [each for each in undeclared if is_rollable(each) and tokens_held(each, replaced)]


def _is_released(each: Planned) -> bool:
    return each.write is not None and Effect.ROLLS_WORKERS in each.write.effects


def _rolls(context: Context, planned: Mapping[Address, Planned]) -> Iterator[Roll]:
    replaced = replaced_tokens(planned.values())
    needs = {address: each.resource.needs for address, each in planned.items()} if replaced else {}
    has_canaries = bool(replaced) and any(wants_canary(each.kind, each.resource.options) for each in planned.values())
    for address, each in planned.items():
        secrets = sorted({replaced[token] for token in tokens_held(each, replaced)})
        if not (secrets or _is_due(each)) or not is_rollable(each) or address.matches(context.options.excludes):
            continue
        assert each.live
        # The endpoint may use a secret through an undeclared env key, with no dependency on it. Waiting for such a
        # secret is safe only if the secret waits for nothing. Otherwise the two could wait for each other.
        unlinked = set(secrets) - closure([address], needs)
        can_wait = not any(needs[secret] or has_canaries for secret in unlinked)
        yield Roll(address, each.live.id, tuple(secrets), can_wait, by_release=can_wait and _is_released(each))


def _is_due(each: Planned) -> bool:
    """Whether an earlier run wrote one of the endpoint's secrets, and its workers have not been replaced since."""
    held = each.record.held if each.record else None
    if not (held and each.live and each.is_managed and ROLL_IS_DUE in held.secrets.values()):
        return False
    is_same_boot = held.boot == boot_mark(each.kind, each.live)
    return is_same_boot and is_on(each.kind, each.result) and not (each.creates or _is_released(each))


def note_rotations(context: Context, planned: Mapping[Address, Planned], deleted: set[str], remarks: Remarks) -> None:
    """Add notes that name every object on the account that will keep the old value of a secret."""
    _note_shared_templates(planned.values(), remarks)
    for provider in planned.values():
        if not (provider.updates and (replaced := replaced_tokens([provider]))):
            continue
        assert provider.write
        holders = [each for each in planned.values() if each.record and stale_after(each, replaced, planned)]
        notes = [*_on_own_holders(holders), *_on_other_holders(context, planned, replaced, deleted)]
        if any(change.cause == Cause.DRIFT and change.secret for change in provider.write.fields):
            notes.append(
                "Its value was set outside rpctl, and the apply puts the stack's back. If that was a rotation, "
                "first give the stack the new value."
            )
        for note in notes:
            remarks.notes.add(note, provider.address)


def _note_shared_templates(planned: Iterable[Planned], remarks: Remarks) -> None:
    """A roll writes the env, and an imported endpoint may share its env with a template."""
    for each in planned:
        kind, is_foreign = each.kind, each.record is not None and each.record.created is None
        if each.roll and each.live and is_foreign and isinstance(kind, UpdateRules):
            paths = [spec.path for spec in kind.fields if spec.keys]
            if warning := kind.foreign_warning(paths, each.live):
                remarks.notes.add(warning, each.address)


def _on_own_holders(holders: list[Planned]) -> Iterator[str]:
    if excluded := [each.address for each in holders if is_rollable(each)]:
        yield f"{', '.join(excluded)} will hold the old value until an apply that does not exclude it."
    if pods := [each.address for each in holders if disturbance_of(each.kind) and not is_rollable(each)]:
        command = advice.command("restart", *(pods if len(pods) <= _MAX_NAMED else ["--stale"]))
        yield (
            f"{', '.join(pods)} will hold the old value until restarted, which wipes the container disk. "
            f"After the apply, run: {command}"
        )
    if fixed := [each.address for each in holders if not disturbance_of(each.kind)]:
        yield f"{', '.join(fixed)} will hold the old value, and rpctl cannot restart that."


def _on_other_holders(
    context: Context, planned: Mapping[Address, Planned], tokens: Collection[str], deleted: set[str]
) -> Iterator[str]:
    known = deleted | {each.record.id for each in planned.values() if each.record}
    addresses = {entry.record.id: entry.address for entry in context.state.entries()}
    addresses |= {each.live.id: address for address, each in planned.items() if each.live}
    kinds = [kind for kind in KINDS.values() if isinstance(kind, HasLogs) and not isinstance(kind, Transient)]
    names = []
    for kind, live in context.others.objects(kinds):
        if live.id not in known and is_on(kind, live.values) and set(wanted_by(kind, live.values)).intersection(tokens):
            owner = context.others.owner_of(live.id)
            what = addresses.get(live.id) or f'the {kind.name} "{live.name}"'
            names.append(f"{what} ({live.id}{f', of {owner}' if owner else ''})")
    if names:
        yield f"These use it too, and hold the old value until their owners restart them: {', '.join(names)}."
