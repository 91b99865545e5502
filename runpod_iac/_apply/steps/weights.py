"""Putting weights on a volume and taking them off, each from a CPU pod that mounts it.

The state names a set before a pod touches it, and calls it whole only between the end of a fill and the start of a
removal. So a later run fetches again, or removes, whatever a crash has left half done.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

from runpod_iac._address import Address
from runpod_iac._apply.creating import Creator
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.steps.command import CommandStep
from runpod_iac._apply.tasks.watch import TimedOutError
from runpod_iac._apply.transaction import Transaction
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import Weights
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.weights_pod import pod_values
from runpod_iac._kinds.volume import data_center_of
from runpod_iac._plan.operations import WEIGHTS_POD, Fill
from runpod_iac._plan.weights.fills import hub_settings
from runpod_iac._plan.weights.held import Place
from runpod_iac._state.document import HeldWeights, Intent
from runpod_iac._structs import evolve

_LEAST_SECONDS = 1800
_SLOWEST_BYTES_A_SECOND = 5_000_000
"""These only bound the bill for a pod that hangs after rpctl was killed."""


class _VolumeStep(CommandStep):
    """Runs the program that looks after the weights on one volume."""

    def __init__(self, transaction: Transaction, journal: Journal, address: Address, creator: Creator) -> None:
        super().__init__(transaction, journal, creator, address, WEIGHTS_POD)

    def intent(self) -> Intent:
        return self.intent_for(f"{self.journal.start.stack}-weights", ())

    def run_on(self, data_center: str, cpu: Sequence[str], container: Values, size: int = 0) -> str:
        name, kind = self.journal.intent(self.write).record.name, self.write.kind
        values = container | {NAME.path: name, "cpu": list(cpu), "data_centers": [data_center]}
        return self.run(kind.interpret(kind.with_defaults(values)), _LEAST_SECONDS + size // _SLOWEST_BYTES_A_SECOND)

    def refused(self, error: RpctlError) -> RpctlError:
        remedy = "Only a CPU pod in the volume's data centre can do this. If there was no stock, try again later."
        return RpctlError(f"its CPU pod could not be created: {error.message}", remedy)

    def timed_out(self, error: TimedOutError) -> RpctlError:
        return RpctlError("its CPU pod took too long", self.remedy())

    def forget(self, places: Collection[Place]) -> None:
        self.journal.edit_weights(lambda held: [each for each in held if each.place not in places])

    def set_whole(self, places: Collection[Place], is_whole: bool) -> None:
        self.journal.edit_weights(
            lambda held: [evolve(each, is_whole=is_whole) if each.place in places else each for each in held]
        )
        self.journal.flush()


class FillStep(_VolumeStep):
    """Fills one volume. It has no undo: the files disturb nothing, and a retry need not fetch them again."""

    action = "fill"
    verb = "put the weights on"

    def __init__(
        self,
        transaction: Transaction,
        journal: Journal,
        creator: Creator,
        fills: Sequence[Fill],
        inputs: Callable[[], tuple[Live | None, Values]],
        turn: AbstractContextManager[None] | None = None,
        beside: Collection[str] = (),
    ) -> None:
        """`fills` share one pod. `inputs` gives the volume and the hub's settings, once the step may run.

        `beside` has the ids of the weights that other pods of this run put on the volume.
        """
        super().__init__(transaction, journal, fills[0].volume, creator)
        self._cpu = fills[0].cpu
        self._sets = {each.weights.id: each.weights for each in fills}
        self._drops = fills[0].drops
        self._beside = beside
        self._inputs = inputs
        self._turn = turn or nullcontext()

    def do(self) -> str:
        volume, hub = self._inputs()
        assert volume
        sets, dropped = list(self._sets.values()), {(volume.id, id) for id in self._drops}
        with self._turn:
            self.journal.edit_weights(lambda held: _claimed(held, volume, sets))
            self.set_whole(dropped, False)
            held = {each.id for each in self.journal.weights if each.volume == volume.id}
            keep = {*held, *self._beside} - self._drops if dropped else None
            container = pod_values(self.journal.weights[0].owner, volume.id, fill=sets, keep=keep, env=hub)
            id = self.run_on(data_center_of(volume), self._cpu, container, sum(each.size for each in sets))
            self.forget(dropped)
            self.set_whole({(volume.id, each.id) for each in sets}, True)
            self.remove_pod()
        return id

    def remedy(self) -> str:
        return "Its last log lines are above. The next try goes on from the files that it has."


def _claimed(held: list[HeldWeights], volume: Live, sets: Sequence[Weights]) -> list[HeldWeights]:
    owner, places = held[0].owner if held else secrets.token_hex(8), {each.place for each in held}
    new = (each for each in sets if (volume.id, each.id) not in places)
    return [*held, *(HeldWeights(volume.id, data_center_of(volume), each.id, each.as_text(), owner) for each in new)]


def fill_step(deployment: Deployment, pod: int) -> FillStep:
    everything = [each for each in deployment.plan.runs if isinstance(each, Fill)]
    fills = [each for each in everything if each.pod == pod]
    first = fills[0]
    beside = {each.weights.id for each in everything if each.volume == first.volume}

    def inputs() -> tuple[Live | None, Values]:
        return deployment.live[first.volume], deployment.bound(hub_settings(deployment.plan.planned(first.address)))

    turn = deployment.turns.for_pod(first.cost.hourly_max, first.budget)
    return FillStep(deployment.transaction, deployment.journal, deployment.creator, fills, inputs, turn, beside)


class PruneStep(_VolumeStep):
    """Gives up this stage's claim to some weights on one volume. The pod removes the files that nobody claims."""

    action = "prune"
    verb = "remove old weights with"

    def __init__(
        self,
        transaction: Transaction,
        journal: Journal,
        creator: Creator,
        going: Sequence[HeldWeights],
        cpu: Sequence[str],
    ) -> None:
        super().__init__(transaction, journal, WEIGHTS_POD, creator)
        self._going = going
        self._cpu = cpu

    def do(self) -> str:
        first, places = self._going[0], {each.place for each in self._going}
        keep = [each.id for each in self.journal.weights if each.volume == first.volume and each.place not in places]
        self.set_whole(places, False)
        id = self.run_on(first.data_center, self._cpu, pod_values(first.owner, first.volume, keep=keep))
        self.forget(places)
        self.remove_pod()
        return id
