"""Planning each declared resource: finding the object that it stands for, and collecting its operations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DisplayNames
from runpod_iac._kinds.schema.kind import Live, not_understood
from runpod_iac._plan import preflight, records
from runpod_iac._plan.context import Context
from runpod_iac._plan.diff import caught_up_paths
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import (
    Adopt,
    Forget,
    Operation,
    Reinstate,
    Remember,
    with_moves,
)
from runpod_iac._plan.ownership import Ownership, find_moves
from runpod_iac._plan.resolving import Resolution, Resolver
from runpod_iac._plan.secrets.own_key import uses_of_own_key
from runpod_iac._plan.secrets.public_templates import exposed_credentials
from runpod_iac._plan.verification import verification
from runpod_iac._plan.writes import WritePlanner, protection
from runpod_iac._stack.model import Resource
from runpod_iac._state.document import Record
from runpod_iac._structs import evolve


class ResourcePlanner:
    """Plans the declared resources in dependency order. `deletes.removals` plans the deletes afterwards."""

    def __init__(
        self, context: Context, selected: Collection[Address], remarks: Remarks, *, leaves_costly_drift: bool = False
    ) -> None:
        """Without `leaves_costly_drift` every difference becomes a write, which suits a caller that only compares."""
        self.operations: list[Operation] = []
        self.resolver = Resolver(context, remarks)
        self._context = context
        self._selected = selected
        self._remarks = remarks
        self._moves = find_moves(context, selected, remarks)
        self._state = with_moves(context.state, self._moves.values())
        self._ownership = Ownership(context, self._state, remarks)
        self._links = {entry.record.id: entry.address.link for entry in self._state.entries()}
        names = DisplayNames(context.account.catalog, self._links)
        self.writes = WritePlanner(context, self._ownership, names, remarks, leaves_costly_drift=leaves_costly_drift)
        self._leftovers: dict[Address, list[Record]] = defaultdict(list)
        for entry in self._state.retired:
            self._leftovers[entry.address] += [] if entry.record.canary else [entry.record]

    def plan_all(self) -> dict[Address, Planned]:
        for address, resource in self._context.stack.resources.items():
            is_managed = address in self._selected and not resource.existing
            planned = self._plan(resource) if is_managed else self.resolver.as_deployed(resource)
            self.resolver.planned[address] = planned
            if planned.live:
                self._links[planned.live.id] = address.link
        return self.resolver.planned

    def _plan(self, resource: Resource) -> Planned:
        address, earlier = resource.address, len(self.operations)
        resolution = self.resolver.resolve(resource)
        record = self._state.resources.get(address)
        live = self._context.live(address, record)
        is_unseen = record is not None and not live and self._context.is_of_another_member(record)
        if record and is_unseen and resource.kind.name_of(resolution.values) in (None, record.id):
            self._remarks.notes.add(
                "It belongs to another member of the organisation, so it is left as it is.", address
            )
            return Planned(resource, record=record)
        self.operations += [self._moves[address]] if address in self._moves else []
        if is_unseen:
            self.writes.why_replaced[address] = "its key has changed"
        vanished = record is not None and live is None and not is_unseen
        if record and vanished:
            self.operations.append(Forget(address, record.id))
        planned = Planned(resolution.resource, resolution.values, record if live else None, live, is_managed=True)
        found = self._with_object(planned)
        if found is None:
            return evolve(planned, is_managed=False, record=None, live=None)
        is_adopted = Adopt in map(type, self.operations[earlier:])
        planned = self.writes.with_write(
            found, vanished=vanished and not found.live, is_adopted=is_adopted, is_moved=address in self._moves
        )
        verify = verification(planned, planned.write) if planned.verifies else None
        self.operations += filter(None, (planned.write, verify))
        self._check(planned, resolution)
        is_untouched = len(self.operations) == earlier
        # Finding the caught-up fields hashes every field, so it is done only if the record would change at all.
        if is_untouched and planned.record and records.record_changes(planned, planned.record):
            caught_up = list(caught_up_paths(planned, self._context.hasher))
            if reasons := records.record_changes(planned, planned.record, caught_up):
                self.operations.append(Remember(address, planned.record.id, tuple(reasons)))
        return planned

    def _with_object(self, planned: Planned) -> Planned | None:
        """Find the object that the resource stands for, adopting one if asked. None means that it cannot be planned."""
        if not self._is_understood(planned.resource, planned.live):
            return None
        planned = self._reinstated(planned)
        if planned.live:
            return planned
        live = self._ownership.bound_to(planned.resource)
        if not live:
            if not (namesakes := self._ownership.namesakes(planned.kind, planned.known)):
                return planned
            live = self._ownership.adopt(planned.resource, namesakes)
        return self._adopted(planned, live) if live and self._is_understood(planned.resource, live) else None

    def _is_understood(self, resource: Resource, live: Live | None) -> bool:
        if live and not live.is_understood:
            error = not_understood(resource.kind, live)
            self._remarks.refuse(resource, "", error.message, error.remedy)
        return live is None or live.is_understood

    def _adopted(self, planned: Planned, live: Live) -> Planned:
        binding = self._context.bindings.get(planned.address)
        created = binding.created if binding and binding.id == live.id else None
        planned = evolve(planned, live=live, protect=protection(planned, live))
        record, assumed = records.adopted(planned, live, created, self._context.hasher)
        record = evolve(record, member=self._context.member_of(planned.kind))
        self.operations.append(Adopt(planned.address, record, tuple(assumed)))
        if assumed and not self._context.is_rollback:
            self._remarks.notes.add(assumption_note(assumed), planned.address)
        return evolve(planned, record=record)

    def _reinstated(self, planned: Planned) -> Planned:
        """Go back to a suitable object that an earlier run left, instead of creating a new one."""
        if not self._leftovers:
            return planned
        move = self._moves.get(planned.address)
        addresses = [
            planned.address,
            *self._context.former_addresses(planned.resource),
            *([move.former] if move else []),
        ]
        leftovers = [leftover for address in dict.fromkeys(addresses) for leftover in self._leftovers.get(address, ())]
        if not leftovers or (planned.live and self.writes.can_keep_object(planned)):
            return planned
        for leftover in leftovers:
            trial = evolve(planned, record=leftover, live=self._context.live(planned.address, leftover))
            if trial.live and trial.live.is_understood and self.writes.can_repair_in_place(trial):
                self.operations.append(Reinstate(planned.address, leftover))
                for address in addresses:
                    self._leftovers[address] = [other for other in self._leftovers[address] if other is not leftover]
                return trial
        return planned

    def _check(self, planned: Planned, resolution: Resolution) -> None:
        findings: list[Finding] = []
        if planned.write or planned.verifies:
            findings += preflight.catalog_findings(planned, resolution.around)
            findings += preflight.writing_findings(planned, skip_checks=self._context.skip_checks)
            findings += uses_of_own_key(planned, self._context.account.api_key)
        if planned.live and not planned.creates:
            findings += exposed_credentials(planned)
            findings += preflight.update_refusals(planned, planned.live) if planned.write else ()
            for note in filter(None, preflight.notes_on(planned, planned.live)):
                self._remarks.notes.add(note, planned.address)
        for finding in findings:
            self._remarks.report(planned.resource, finding)


def assumption_note(paths: Iterable[str]) -> str:
    return f"Runpod does not report {', '.join(paths)}; taken to match."
