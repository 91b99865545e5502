"""Planning one declared resource: find its object, compare, and choose the write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.values import DesiredValues, Names
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import (
    Checked,
    HasAttributes,
    HasContainerDisk,
    checks_of,
    deleting_loses_data,
    effects_of,
    holds_data,
)
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Effect, Live, not_understood
from runpod_iac._plan import preflight, records
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes import gate
from runpod_iac._plan.deletes.claims import gather_claims
from runpod_iac._plan.diff import carried_over, caught_up_paths, differences, field_changes
from runpod_iac._plan.left_alone import Sparing, with_knock_on_drift
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import (
    Adopt,
    Cause,
    Create,
    FieldChange,
    Forget,
    Operation,
    Reinstate,
    Remember,
    Update,
    Verify,
    with_moves,
)
from runpod_iac._plan.ownership import Ownership, find_moves
from runpod_iac._plan.resolving import Resolution, Resolver
from runpod_iac._plan.secrets import unset_variables
from runpod_iac._plan.secrets.public_templates import exposures
from runpod_iac._stack.model import Resource, covers
from runpod_iac._state.document import Record

Causes = dict[str, Cause]


class ResourcePlanner:
    """Plans the declared resources, each after what it needs. What is deleted is planned afterwards, in `removals`."""

    def __init__(
        self, context: Context, selected: Collection[Address], remarks: Remarks, *, spares_data: bool = False
    ) -> None:
        """Without `spares_data` every difference becomes a write, which suits a caller that only compares."""
        self._spares_data = spares_data
        self.operations: list[Operation] = []
        self.resolver = Resolver(context, remarks)
        self.why_replaced: dict[Address, str] = {}
        self._context = context
        self._selected = selected
        self._remarks = remarks
        self._moves = find_moves(context, selected, remarks)
        self._state = with_moves(context.state, self._moves.values())
        self._ownership = Ownership(context, self._state, remarks)
        self._links = {entry.record.id: entry.address.link for entry in self._state.entries()}
        self._names = Names(context.account.catalog, self._links)
        self._spares: dict[Address, list[Record]] = defaultdict(list)
        for entry in self._state.retired:
            self._spares[entry.address] += [] if entry.record.canary else [entry.record]

    @cached_property
    def claims(self) -> gate.Claims:
        return gather_claims(self._context)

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
            self.why_replaced[address] = "its key has changed"
        vanished = record is not None and live is None and not is_unseen
        if record and vanished:
            self.operations.append(Forget(address, record.id))
        planned = Planned(resolution.resource, resolution.values, record if live else None, live, is_managed=True)
        found = self._with_object(planned)
        if found is None:
            return evolve(planned, is_managed=False, record=None, live=None)
        planned = self._with_write(found, vanished=vanished and not found.live)
        self._check(planned, resolution)
        is_untouched = len(self.operations) == earlier
        # Finding what has caught up hashes every field, so it waits until there is something that it could explain.
        if is_untouched and planned.record and records.bookkeeping(planned, planned.record):
            caught_up = list(caught_up_paths(planned, self._context.hasher))
            if reasons := records.bookkeeping(planned, planned.record, caught_up):
                self.operations.append(Remember(address, planned.record.id, tuple(reasons)))
        return planned

    # Finding the object

    def _with_object(self, planned: Planned) -> Planned | None:
        """The resource with the object that it should stand for, if it has one. None if it cannot be planned."""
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
        planned = evolve(planned, live=live, protect=_protect(planned, live))
        record, assumed = records.adopted(planned, live, created, self._context.hasher)
        record = evolve(record, member=self._context.member_of(planned.kind))
        self.operations.append(Adopt(planned.address, record, tuple(assumed)))
        if assumed and not self._context.is_rollback:
            self._remarks.notes.add(assumption_note(assumed), planned.address)
        return evolve(planned, record=record)

    def _reinstated(self, planned: Planned) -> Planned:
        """Rather than create an object, go back to a suitable one that an earlier run left."""
        move = self._moves.get(planned.address)
        addresses = [
            planned.address,
            *self._context.former_addresses(planned.resource),
            *([move.former] if move else []),
        ]
        spares = [spare for address in dict.fromkeys(addresses) for spare in self._spares.get(address, ())]
        if not spares or (planned.live and not self._needs_replacing(planned)):
            return planned
        for spare in spares:
            trial = evolve(planned, record=spare, live=self._context.live(planned.address, spare))
            if trial.live and trial.live.is_understood and not self._why_replace(trial, self._differences(trial)):
                self.operations.append(Reinstate(planned.address, spare))
                for address in addresses:
                    self._spares[address] = [other for other in self._spares[address] if other is not spare]
                return trial
        return planned

    def _needs_replacing(self, planned: Planned) -> bool:
        causes = self._differences(planned)
        sparing = self._sparing(planned, causes)
        return bool(self._why_replace(planned, sparing.written if sparing else causes))

    # Comparing

    def _differences(self, planned: Planned) -> Causes:
        assert planned.live and planned.record
        return differences(planned.resource, planned.values, planned.live.values, planned.record, self._context.hasher)

    def _compared(self, planned: Planned) -> tuple[Planned, Causes]:
        """The differences, and the resource with the values that it keeps although its table says otherwise."""
        resource, record, live = planned.resource, planned.record, planned.live
        assert record and live
        kept = {path: value for path, value in record.restore.items() if covers(resource.ignore, path)}
        causes = self._differences(planned := _with_values(planned, kept))
        if NAME.path in causes and planned.kind.field(NAME.path).replaces and resource.has_default_name:
            # The name differs for good, so this is said only by the plan that makes it differ.
            if planned.address in self._moves or self._state.stack != self._context.stack.name:
                note = f'It keeps the name "{live.name}", as Runpod cannot rename it.'
                self._remarks.notes.add(note, planned.address)
            planned = _with_values(planned, {NAME.path: live.name})
            del causes[NAME.path]
        if resource.fallback_paths and (unset := unset_variables.fallen_back(resource, causes, record)):
            resource = evolve(resource, ignore=(*resource.ignore, *unset))
            planned = evolve(planned, resource=resource, unset=tuple(unset))
            for path in unset:
                if causes[path] == Cause.EDIT and (refusal := unset_variables.dropped_edit(planned, path)):
                    self._remarks.report(resource, refusal)
        return planned, {path: cause for path, cause in causes.items() if path not in planned.unset}

    def _with_kept_values(self, planned: Planned, causes: Causes) -> Planned:
        """Say what an unset variable leaves as it is, and make sure that the write of the rest loses none of it."""
        if not planned.unset:
            return planned
        is_replaced = bool(self._why_replace(planned, causes))
        for finding in unset_variables.unset_findings(planned, causes, is_replaced=is_replaced):
            self._remarks.report(planned.resource, finding)
        return unset_variables.with_live_values(planned) if is_replaced else planned

    def _sparing(self, planned: Planned, causes: Causes) -> Sparing | None:
        if not (causes and self._spares_data and isinstance(planned.kind, HasContainerDisk)):
            return None
        causes = with_knock_on_drift(self._context, planned, causes, self.resolver.planned, self.resolver.lookup)
        return Sparing(self._context, planned, causes)

    def _spared(self, planned: Planned, causes: Causes) -> tuple[Planned, Causes]:
        """The resource with the drift that is left alone, and the differences that are written."""
        if not (sparing := self._sparing(planned, causes)) or self._why_replace(planned, {}):
            return planned, causes
        if refusal := sparing.refusal():
            self._remarks.report(planned.resource, refusal)
        if sparing.left:
            left = sparing.left_alone(self._fields(planned, sparing.left), lambda: self._may_be_deleted(planned))
            planned = evolve(planned, left_alone=left)
        return planned, sparing.written

    def _may_be_deleted(self, planned: Planned) -> bool:
        """Whether the gate would allow that with no flag."""
        assert planned.record and planned.live
        candidate = gate.Candidate(planned.address, planned.record, planned.live)
        return isinstance(gate.decide(candidate, evolve(self.claims, allow_delete=())), gate.Permit)

    def _why_replace(self, planned: Planned, causes: Causes) -> str | None:
        kind, live, record = planned.kind, planned.live, planned.record
        assert live and record
        if paths := [path for path in causes if kind.replaces(path, planned.values, live.values)]:
            return f"Runpod cannot change {', '.join(paths)} in place"
        has_failed = record.unverified and isinstance(kind, Starts) and _has_failed_to_start(planned, kind, live)
        # What may not be deleted is repaired in place instead, so that its status never blocks an apply.
        return "its latest release never started" if has_failed and self._may_be_deleted(planned) else None

    # Choosing the write

    def _with_write(self, planned: Planned, *, vanished: bool) -> Planned:
        write: Create | Update | None
        if planned.live and planned.record:
            is_adopted = any(isinstance(each, Adopt) and each.record is planned.record for each in self.operations[-1:])
            planned, causes = self._compared(planned)
            planned, causes = self._spared(planned, dict.fromkeys(causes, Cause.EDIT) if is_adopted else causes)
            planned = self._with_kept_values(planned, causes)
            why = self._why_replace(planned, causes)
            write = self._replacement(planned, causes, why) if why else self._update(planned, causes)
        else:
            write = self._create(planned, vanished=vanished)
        if write and planned.resource.pin:
            from runpod_iac._plan.pins import explained

            write = explained(write, planned)
        verify = _verification(planned, write)
        self.operations += [operation for operation in (write, verify) if operation]
        return evolve(
            planned,
            write=write,
            verifies=verify is not None,
            protect=_protect(planned, None if isinstance(write, Create) else planned.live),
        )

    def _fields(self, planned: Planned, causes: Causes) -> tuple[FieldChange, ...]:
        return tuple(field_changes(planned, causes, self._names, self._context.hasher))

    def _create(self, planned: Planned, *, vanished: bool) -> Create:
        kind, values = planned.kind, planned.values
        shown = (p for p in kind.paths(values) if p in values and values[p] != kind.default(p, planned.known))
        return Create(
            planned.address,
            self._fields(planned, dict.fromkeys(shown, Cause.DRIFT if vanished else Cause.EDIT)),
            reasons=("it was deleted outside rpctl",) if vanished else (),
            needs_suffix=self._ownership.claim_name(planned, keeps_old_object=False),
            vanished=vanished,
        )

    def _replacement(self, planned: Planned, causes: Causes, why: str) -> Create:
        kind, live, record = planned.kind, planned.live, planned.record
        assert live and record
        self.why_replaced[planned.address] = why
        # The gate has the last word in `removals`. Here it only tells whether the old object is someone else's.
        is_deleted = isinstance(gate.decide(gate.Candidate(planned.address, record, live), self.claims), gate.Permit)
        deletes_first = planned.resource.delete_first and is_deleted
        reasons, effects = [why], set()
        if carried := carried_over(planned.resource, planned.values, live.values, record):
            reasons.append(f"the new one takes over what the stack does not declare: {', '.join(sorted(carried))}")
        effects |= {Effect.NEW_URL} if isinstance(kind, HasAttributes) and kind.has_url else set()
        effects |= {Effect.LOSES_DATA} if is_deleted and deleting_loses_data(kind, live.values) else set()
        if deletes_first:
            effects.add(Effect.ONE_WAY)
            reasons.append("the old one is deleted first, which cannot be undone")
        return Create(
            planned.address,
            self._fields(planned, causes),
            frozenset(effects),
            tuple(reasons),
            replaces=live.id,
            deletes_first=deletes_first,
            carried=carried,
            needs_suffix=self._ownership.claim_name(planned, keeps_old_object=not deletes_first),
        )

    def _update(self, planned: Planned, causes: Causes) -> Update | None:
        assert planned.live and planned.record
        if not causes:
            return None
        return Update(
            planned.address,
            planned.live.id,
            self._fields(planned, causes),
            frozenset(effects_of(planned.kind, causes, planned.values, planned.live.values)),
            ("a restart that was cut short left it scaled down",) if planned.record.restore else (),
            needs_suffix=NAME.path in causes and self._ownership.claim_name(planned, keeps_old_object=False),
        )

    def _check(self, planned: Planned, resolution: Resolution) -> None:
        findings = list(preflight.catalog_findings(planned, resolution.around))
        findings += preflight.writing_findings(planned, skip_checks=self._context.skip_checks)
        if planned.live and not planned.creates:
            findings += exposures(planned)
            findings += preflight.update_refusals(planned, planned.live)
            for note in filter(None, preflight.notes_on(planned, planned.live)):
                self._remarks.notes.add(note, planned.address)
        for finding in findings:
            self._remarks.report(planned.resource, finding)


def assumption_note(paths: Iterable[str]) -> str:
    return f"Runpod does not report {', '.join(paths)}; taken to match."


def _with_values(planned: Planned, values: Mapping[str, object]) -> Planned:
    if not values:
        return planned
    merged = {path: value for path, value in ({**planned.values, **values}).items() if value is not None}
    return evolve(planned, values=DesiredValues(merged))


def _protect(planned: Planned, live: Live | None) -> bool | None:
    if planned.resource.protect is not None:
        return planned.resource.protect
    return holds_data(planned.kind, planned.values | (live.values if live else {})) or None


def _has_failed_to_start(planned: Planned, kind: Starts, live: Live) -> bool:
    if kind.is_broken(live):
        return True
    # One with a check may only be waiting for that, after someone stopped it on purpose.
    is_meant_to_run = not isinstance(kind, Checked) or kind.can_check(planned.values)
    return kind.is_down(live) and is_meant_to_run and not checks_of(kind, planned.resource.options)


def _verification(planned: Planned, write: Create | Update | None) -> Verify | None:
    kind, record = planned.kind, planned.record
    has_checks = bool(checks_of(kind, planned.resource.options))
    if not (has_checks or isinstance(kind, Starts)):
        return None
    if isinstance(write, Create):
        return Verify(planned.address, None)
    assert record
    if planned.left_alone and any(kind.field(change.path).volatile for change in planned.left_alone.fields):
        # It is left running against the stack's wish, so there is no state to wait for.
        return None
    if record.unverified and (not isinstance(kind, Checked) or kind.can_check(evolve(planned, write=write).result)):
        reason = "it has not passed its check yet" if has_checks else "it has not been seen to start yet"
        return Verify(planned.address, record.id, (reason,))
    # A stopped pod is not restarted, but its new release must still be checked once it runs.
    is_release = write and any(kind.field(path).volatile or kind.field(path).disturbs for path in write.paths)
    return Verify(planned.address, record.id) if is_release else None
