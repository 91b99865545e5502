"""Planning weights: whether they can be fetched, and whether they fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.weights import Weights, size_together
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._kinds.shared.container import ENV
from runpod_iac._kinds.shared.machine import DEFAULT_DISK
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._kinds.shared.weights_rules import TOKEN_KEYS, overwritten
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.weights.held import place_on
from runpod_iac._stack.model import samples
from runpod_iac._wording import in_units

_GB = 10**9
_DEFAULT_WORKER_DISK = 10
_USABLE_BY_A_WORKER = 0.9
"""Runpod's SDK refuses to work with less than a tenth of the disk free."""
_TOKEN_PATHS = tuple(ENV + key for key in TOKEN_KEYS)


def check_weights(
    context: Context, users: Iterable[Planned], planned: Mapping[Address, Planned], remarks: Remarks
) -> None:
    """`users` are the resources and tasks that the plan may write, and `planned` includes their volumes."""
    held, whole = _held_by_volume(context), {each.place for each in context.state.weights if each.is_whole}
    arriving: dict[Address, list[tuple[Planned, Weights]]] = defaultdict(list)
    for user in users:
        weights, kind = user.values.get(WEIGHTS.path), user.kind
        if not (isinstance(weights, Weights) and isinstance(kind, RunsCode) and weights.is_pinned):
            continue
        is_written = user.creates or WEIGHTS.path in user.updates
        if not (is_written or WEIGHTS.type.same(weights, user.result.get(WEIGHTS.path))):
            continue
        if user.live and WEIGHTS.path in user.updates:
            for finding in overwritten(user.updates, user.values, user.live.values):
                remarks.report(user.resource, finding)
        volumes = kind.weights_volumes(samples(user.resource.values), user.resource.links)
        for address in (at for at in volumes if all(each.id != weights.id for each in _on(planned[at], held))):
            arriving[address].append((user, weights))
        is_fetched_at_start = not volumes and (is_written or any(kind.field(p).disturbs for p in user.updates))
        is_fetched_now = any(place_on(planned[at], weights) not in whole for at in volumes)
        if is_fetched_now or is_fetched_at_start:
            for finding in [*_without_token(user, weights), *(() if volumes else _over_the_disk(user, weights))]:
                remarks.report(user.resource, finding)
        # The line about a pod that fills a volume has the size too.
        if is_written and weights.size and not (is_fetched_now and len(weights.repositories) == 1):
            where = f"on {', '.join(volumes)}" if volumes else "which each container fetches as it starts"
            remarks.notes.add(f"Its weights are {_sizes(weights)}, {where}.", user.address)
    for address, new in arriving.items():
        for finding in _over_the_volume(planned[address], _on(planned[address], held), [each for _, each in new]):
            remarks.report(new[0][0].resource, finding)


def _held_by_volume(context: Context) -> Mapping[str, list[Weights]]:
    held: dict[str, list[Weights]] = defaultdict(list)
    for each in context.state.weights:
        with suppress(ValueError):
            held[each.volume].append(Weights.from_text(each.text))
    return held


def _on(volume: Planned, held: Mapping[str, list[Weights]]) -> list[Weights]:
    return held[volume.live.id] if volume.live and not volume.creates else []


def _sizes(weights: Weights) -> str:
    parts = ", ".join(f"{each.repo} {in_units(each.size)}" for each in weights.repositories)
    return in_units(weights.size) + (f" ({parts})" if len(weights.repositories) > 1 else "")


def _without_token(user: Planned, weights: Weights) -> Iterator[Finding]:
    # A volume is filled with what the stack says, and a container also has the variables that others have set.
    values = user.values if weights.mount else user.values | user.result
    if any(values.get(path) for path in _TOKEN_PATHS):
        return
    for each in (each for each in weights.repositories if each.needs_token):
        message = f"{each.repo} is gated or private, and it would be fetched with no token"
        remedy = (
            'Your shell\'s HF_TOKEN does not reach Runpod. Add env.HF_TOKEN = "${env.HF_TOKEN}", or the `ref` of a '
            f"[secret]. If the repository has become public, run {advice.quoted('lock', '--upgrade')}."
        )
        yield Finding(WEIGHTS.path, message, remedy)


def _over_the_disk(user: Planned, weights: Weights) -> Iterator[Finding]:
    is_worker = isinstance(user.kind, RunsCode) and user.kind.is_serverless
    disk = user.result.get("disk") or (_DEFAULT_WORKER_DISK if is_worker else DEFAULT_DISK)
    if weights.size > disk * _GB * (_USABLE_BY_A_WORKER if is_worker else 1):
        free = ", of which a tenth must stay free" if is_worker else ""
        message = f"its weights are {in_units(weights.size)}, and its disk is too small: it has {disk} GB{free}"
        remedy = (
            f"Set `disk` to {_roomy(weights.size) + _DEFAULT_WORKER_DISK} or more, mount a volume, or leave files out "
            "with `include` or `exclude`."
        )
        yield Finding(WEIGHTS.path, message, remedy)


def _over_the_volume(volume: Planned, kept: list[Weights], new: list[Weights]) -> Iterator[Finding]:
    size, needed, alone = volume.result.get("size"), size_together([*kept, *new]), size_together(new)
    if not size or needed <= size * _GB:
        return
    message = f"{volume.address} is too small: it has {size} GB, and the weights are {in_units(alone)}"
    if needed > alone:
        message += f", or {in_units(needed)} with those that run now or are kept for a rollback"
    grow = "Have its owner raise its size" if volume.resource.existing else "Set its `size`"
    remedy = f"{grow} to {_roomy(needed)} or more, or leave files out with `include` or `exclude`."
    yield Finding(WEIGHTS.path, message, remedy)


def _roomy(size: int) -> int:
    """In GB, with a tenth to spare."""
    return int(size * 1.1 / _GB) + 1
