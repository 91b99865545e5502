"""What the steps of one apply share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from runpod_iac._address import Address
from runpod_iac._apply.creating import Creator
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.readiness import Readiness
from runpod_iac._apply.shared_reads import SharedReads
from runpod_iac._apply.transaction import Transaction
from runpod_iac._apply.turns import PodTurns
from runpod_iac._apply.writes import Write
from runpod_iac._errors import RpctlError
from runpod_iac._events import Event
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import provided_by, wanted_by
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan, Planned
from runpod_iac._plan.resolving import attribute_of
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import UNKNOWN, Deferred, Ref, bind
from runpod_iac._stack.resources.graph import refs_in


class Deployment:
    """The plan, and what its steps have learnt so far. A step changes only the entries for its own address."""

    def __init__(self, plan: Plan, context: Context, transaction: Transaction, journal: Journal) -> None:
        self.plan = plan
        self.context = context
        self.transaction = transaction
        self.journal = journal
        self.creator = Creator(transaction, journal)
        self.turns = PodTurns(transaction.api, has_cap=context.stack.max_hourly_cost is not None)
        self.undeleted: dict[Address, str] = {}
        """The id of each temporary object that an earlier run left, and that this run could not delete first."""
        self.readiness = Readiness(transaction.tell)
        self.reads = SharedReads(plan, context, transaction.parallelism)
        self.values: dict[Address, Values] = {address: each.values for address, each in plan.resources.items()}
        """The desired values, with references filled in once the resource is written."""
        self.live = {address: each.live for address, each in plan.resources.items()}
        """The latest reading of each object."""
        self.writes: dict[Address, list[Write]] = defaultdict(list)
        self.rolls: dict[Address, Write] = {}
        """The writes that only replace workers."""
        self.left_alone: dict[Address, Address] = {}
        """The resources that the undo must not touch, each with the user of it that another deploy has changed."""
        self.still_used: dict[Address, Address] = {}
        """The resources that the undo must not delete, each with the user of it that could not be put back."""

    def lookup(self, ref: Ref) -> str | None:
        kind = self.plan.resources[ref.address].kind
        return attribute_of(kind, self.live[ref.address], ref.attribute, self.transaction.api.pod_url)

    def bound(self, values: Values) -> Values:
        bound = bind(values, self.lookup)
        if unknown := [path for path, value in bound.items() if value is UNKNOWN]:
            message = f"{', '.join(unknown)} refers to something that Runpod does not report yet"
            raise RpctlError(message, "Apply again.")
        return bound

    def desired(self, planned: Planned) -> Values:
        """The desired values of a resource that is about to be written.

        By now everything that it refers to is known.
        """
        values, kind = planned.known, planned.kind
        if late := {path: planned.resource.values[path] for path in planned.values.keys() - values.keys()}:
            values = values | self.bound(late)
            affected = {path for path in values if path in late or late.keys() & kind.field(path).read_with}
            meant = kind.interpret(values)
            values = {p: meant[p] if p in affected else values[p] for p in values if p in meant or p not in affected}
        self.values[planned.address] = values
        return values

    def note_normalised(self, planned: Planned, sent: Values, live: Live) -> None:
        paths = [
            path
            for path, value in sent.items()
            if (spec := planned.kind.field(path)).readable
            and not (spec.volatile or spec.shows_after_restart)
            and path in live.values
            and not spec.type.same(value, live.values[path])
        ]
        if paths:
            message = f"Runpod changed {', '.join(paths)} from what was sent. That is remembered, and is not drift."
            self.transaction.tell(Event("note", str(planned.address), message=message, id=live.id))

    def leave_dependencies_alone(self, address: Address) -> None:
        needs = {at: each.resource.needs for at, each in self.plan.resources.items()}
        self.left_alone |= dict.fromkeys(closure([address], needs), address)

    def keep_dependencies(self, address: Address) -> None:
        self.still_used |= dict.fromkeys(self._used_by(address), address)

    def _used_by(self, address: Address) -> Iterator[Address]:
        """The resources that this one cannot work without. A `depends_on` alone only sets an order."""
        if not (planned := self.plan.resources.get(address)):
            return
        for value in planned.resource.values.values():
            yield from (ref.address for ref in refs_in(value.raw)) if isinstance(value, Deferred) else ()
        wanted = set(wanted_by(planned.kind, planned.known))
        for need in (self.plan.resources[need] for need in planned.resource.needs):
            if not wanted.isdisjoint(provided_by(need.kind, need.known)):
                yield need.address
