"""Planning the CPU pods that put weights on volumes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import Weights, size_together
from runpod_iac._kinds.schema.capabilities import Cost, estimated_cost, provided_by, wanted_by
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._kinds.shared.weights_pod import HUB_PATHS
from runpod_iac._plan.budgets import Budgets
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import WEIGHTS_POD, Fill
from runpod_iac._plan.weights.held import abandoned, about_to_go, overdue, place_on
from runpod_iac._plan.weights.refusals import check_weights
from runpod_iac._stack.model import UNKNOWN, Deferred, samples
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._structs import evolve
from runpod_iac._wording import listed

_USUAL_FLAVORS = ("cpu3c", "cpu5c", "cpu3g", "cpu5g", "cpu3m", "cpu5m")
"""For a key that may not read the catalog."""
_VCPUS = 2
_USABLE_BYTES_IN_A_GB = 9 * 10**8


def cpu_sizes(catalog: Catalog, budget: float | None) -> tuple[str, ...]:
    """Every flavour that the budget allows, cheapest first, because a data centre has few CPU machines.

    If it allows none, the result is the cheapest one.
    """
    sizes = [f"{flavor}-{max(cpu.min_vcpus, _VCPUS)}" for flavor, cpu in catalog.cpus.items()]
    prices = {size: cost_of_pod([size], catalog).hourly_max for size in sizes}
    ranked = sorted(sizes, key=prices.__getitem__) or [f"{flavor}-{_VCPUS}" for flavor in _USUAL_FLAVORS]
    return tuple(size for size in ranked if budget is None or prices.get(size, 0) <= budget) or (ranked[0],)


def cost_of_pod(sizes: Sequence[str], catalog: Catalog) -> Cost:
    return estimated_cost(kind_of(WEIGHTS_POD), {"cpu": list(sizes)}, catalog)


class FillPlanner:
    """`users` are the resources and tasks that the plan may write or run, and `planned` has what they need."""

    def __init__(
        self, context: Context, users: Iterable[Planned], planned: Mapping[Address, Planned], remarks: Remarks
    ) -> None:
        self._context = context
        self._planned = planned
        self._remarks = remarks
        self._users = list(users)
        self._wanted = [(user, *each) for user in self._users for each in _wanted_by(user)]
        self._used = {place for _, volume, weights in self._wanted if (place := place_on(planned[volume], weights))}
        self._abandoned = abandoned(context, self._used, [user.address for user in self._users])

    def fills(self, budgets: Budgets) -> list[Fill]:
        state = self._context.state
        staying = evolve(state, weights=[each for each in state.weights if each not in self._abandoned])
        check_weights(evolve(self._context, state=staying), self._users, self._planned, self._remarks)
        whole = {each.place for each in state.weights if each.is_whole}
        pods: dict[tuple[Address, frozenset[Address], Hashable], list[tuple[Planned, Weights]]] = defaultdict(list)
        for user, volume, weights in self._wanted:
            if place_on(self._planned[volume], weights) not in whole:
                hub = hub_settings(user)
                settings = tuple((path, each.raw if isinstance(each, Deferred) else each) for path, each in hub.items())
                pods[volume, frozenset([volume, *self._sources(user, hub)]), settings].append((user, weights))
        fills, catalog = [], self._context.account.catalog
        for number, ((volume, needs, _), members) in enumerate(pods.items()):
            budget = budgets.before([user.address for user, _ in members])
            cost = cost_of_pod(cpu := cpu_sizes(catalog, budget), catalog)
            budgets.enforce(f"the CPU pod that fills {volume}", cost, budget, "Raise the cap.", members[0][0].address)
            drops = self._drops(volume)
            fills += [
                Fill(user.address, volume, each, number, needs, cpu, cost, budget, drops) for user, each in members
            ]
        return fills

    def _drops(self, address: Address) -> frozenset[str]:
        """Another commit of a wanted repository stays until the commit if there is room, as it saves downloads."""
        volume, wanted = self._planned[address], [weights for _, at, weights in self._wanted if at == address]
        if not volume.live or volume.creates:
            return frozenset()
        gone = {each.id for each in self._abandoned if each.volume == volume.live.id}
        held = []
        for each in (each for each in self._context.state.weights if gone and each.volume == volume.live.id):
            with suppress(ValueError):
                held.append(Weights.from_text(each.text))
        if size_together([*held, *wanted]) <= volume.result.get("size", 0) * _USABLE_BYTES_IN_A_GB:
            repos = {each.repo for weights in wanted for each in weights.repositories}
            gone -= {weights.id for weights in held if any(each.repo in repos for each in weights.repositories)}
        return frozenset(gone)

    def note_removals(self, deleted: Collection[str], *, commits: bool) -> None:
        context, used = self._context, self._used
        held = [*self._abandoned, *about_to_go(context, self._planned, used)] if commits else overdue(context, used)
        going = [each for each in held if each.volume not in deleted]
        addresses = {each.live.id: address for address, each in self._planned.items() if each.live}
        if volumes := sorted({addresses.get(each.volume) or f"the volume {each.volume}" for each in going}):
            note = f"A CPU pod removes from {listed(volumes)} the old weights that nothing else uses."
            self._remarks.notes.add(note)

    def _sources(self, user: Planned, hub: Values) -> Iterator[Address]:
        """The resources that these settings refer to, such as the secret that holds the token."""
        for value in (user.resource.values.get(path) for path in hub):
            yield from (ref.address for ref in refs_in(value.raw)) if isinstance(value, Deferred) else ()
        wanted = set(wanted_by(user.kind, samples(hub)))
        for need in (self._planned[address] for address in user.resource.needs if wanted):
            if not wanted.isdisjoint(provided_by(need.kind, need.known)):
                yield need.address


def _wanted_by(user: Planned) -> Iterator[tuple[Address, Weights]]:
    """Each volume that must hold the user's weights. A change of them that is ignored or left alone asks for none."""
    weights, kind, resource = user.values.get(WEIGHTS.path), user.kind, user.resource
    if not (isinstance(weights, Weights) and weights.is_pinned and isinstance(kind, RunsCode)):
        return
    if WEIGHTS.type.same(weights, user.result.get(WEIGHTS.path)):
        yield from ((volume, weights) for volume in kind.weights_volumes(samples(resource.values), resource.links))


def hub_settings(user: Planned) -> Values:
    """The variables that say how to reach the hub. One that only the apply can fill in is given as it is declared."""
    values = {path: user.values[path] for path in HUB_PATHS if path in user.values}
    return {path: user.resource.values[path] if value is UNKNOWN else value for path, value in values.items()}
