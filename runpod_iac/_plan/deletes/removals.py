"""Planning deletes: finding the candidates, asking the gate about each, and handling its refusals."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.names import is_canary_of
from runpod_iac._kinds.field_types.values import LiveValues
from runpod_iac._kinds.schema.capabilities import HasCanary, Storage, UpdateRules
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes import gate, refusals
from runpod_iac._plan.deletes.gate import Candidate, Claims, Obstacle, Permit, Reason, Refusal
from runpod_iac._plan.deletes.locks import foreign_lock
from runpod_iac._plan.deletes.rename_hints import misspelt_moves, rename_hints
from runpod_iac._plan.deletes.usage import Usage, Use, linked_ids
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete, DeleteReason, Forget, Operation
from runpod_iac._stack.model import samples
from runpod_iac._state.document import Entry, Record, State

_MAX_USERS_NAMED = 8


class Removals:
    """Plans every delete. A refusal stops the apply, unless the delete can wait or the object is someone else's."""

    def __init__(
        self,
        context: Context,
        state: State,
        planned: Mapping[Address, Planned],
        why_replaced: Mapping[Address, str],
        remarks: Remarks,
    ) -> None:
        """`state` is the context's state after the operations on the declared resources."""
        self.operations: list[Operation] = []
        self.kept: list[str] = []
        self._kept_refusals: list[Refusal] = []
        self._context = context
        self._state = state
        self._planned = planned
        self._why_replaced = why_replaced
        self._remarks = remarks
        self._lasting_uses: set[str] = set()
        self._users: dict[str, dict[str, None]] = defaultdict(dict)
        """For each candidate's id, the users that stay on the account, in the order in which they were found."""

    def plan(self, selected: Collection[Address], claims: Callable[[], Claims]) -> None:
        if not (candidates := list(self._candidates(selected))):
            return
        decisions = self._decisions(candidates, claims())
        hints = rename_hints(self._planned, candidates, self._context.hasher)
        for candidate in candidates:
            decision, hint = decisions[candidate.id], hints.get(candidate.address)
            if isinstance(decision, Refusal):
                self._handle_refusal(decision, hint)
            else:
                self._plan_delete(decision, hint)
                self._note_what_was_lifted(candidate, claims())
        self.kept += refusals.why_kept(self._context, self._kept_refusals)
        self._refuse_deleting_mounted_first()
        self._refuse_removing_mounted()
        removed = (
            each.address for each in self.operations if isinstance(each, Delete) and each.why == DeleteReason.REMOVED
        )
        unasked = [address for address in removed if not address.matches(self._context.options.allow_delete)]
        self._remarks.problems += misspelt_moves(self._context, self._planned, unasked)

    def obstacles_to(self, addresses: Iterable[Address], claims: Claims) -> dict[Address, str]:
        """For objects that the plan keeps, describe the obstacles that `--allow-delete` would lift."""
        found = (self._candidate(at, self._state.resources[at], is_current=True) for at in addresses)
        if candidates := [each for each in found if each and not each.is_of_another_member]:
            self._find_users(candidates, {}, claims)
        obstacles = {each.address: gate.liftable_obstacles(each, claims, self._used_by(each)) for each in candidates}
        return {address: refusals.in_words(each) for address, each in obstacles.items() if each}

    def _candidates(self, selected: Collection[Address]) -> Iterator[Candidate]:
        context, state = self._context, self._state
        declared = {address for address, each in self._planned.items() if not each.resource.existing}
        for each in self._planned.values():
            declared.update(() if each.is_managed else context.former_addresses(each.resource))
        for address, record in state.resources.items():
            if address in self._why_replaced or (address in selected and address not in declared):
                if candidate := self._candidate(address, record, is_current=True):
                    yield candidate
                else:
                    self.operations.append(Forget(address, record.id, "it is already gone"))
        # A pod that `run` started may be meant to outlive it, so only a destroy ends that.
        for entry in [*state.retired, *(each for each in state.tasks if context.options.destroy or each.record.canary)]:
            is_selected = entry.address in selected or entry.record.canary
            if is_selected and (candidate := self._candidate(entry.address, entry.record, is_current=False)):
                yield candidate
        if context.options.adopt:
            yield from _lost_canaries(context, selected)

    def _candidate(self, address: Address, record: Record, *, is_current: bool) -> Candidate | None:
        """None if the object is gone."""
        if self._context.is_of_another_member(record):
            unseen = Live(record.id, LiveValues({}), {"name": record.name})
            return Candidate(address, record, unseen, is_current, is_of_another_member=True)
        if not (live := self._context.live(address, record)):
            return None
        return Candidate(
            address, record, live, is_current, is_locked=bool(foreign_lock(kind_of(address), live, record))
        )

    def _decisions(self, candidates: list[Candidate], claims: Claims) -> dict[str, Permit | Refusal]:
        """The gate's decision for each id.

        Users are looked for even if an object is protected, because one flag lifts both reasons.
        """
        decisions = {candidate.id: gate.decide(candidate, claims) for candidate in candidates}
        permitted = {id: decision.candidate for id, decision in decisions.items() if isinstance(decision, Permit)}
        at_risk = [
            decision.candidate
            for decision in decisions.values()
            if (isinstance(decision, Permit) or decision.can_be_lifted)
            and not (decision.candidate.record.canary or decision.candidate.is_of_another_member)
        ]
        if at_risk:
            self._find_users(at_risk, permitted, claims)
        used = (candidate for candidate in at_risk if candidate.id in self._users)
        return decisions | {each.id: gate.decide(each, claims, self._used_by(each)) for each in used}

    def _find_users(self, at_risk: list[Candidate], permitted: dict[str, Candidate], claims: Claims) -> None:
        """Fill `_users`. An object that is in use stays, and may in turn use another object that was to be deleted."""
        usage = Usage(self._context, self._planned, at_risk)
        staying = [entry for entry in self._state.entries() if entry.record.id not in permitted]

        def record_uses(uses: Iterable[Use]) -> None:
            for candidate, user, is_lasting in uses:
                self._users[candidate.id][user] = None
                self._lasting_uses.update([candidate.id] if is_lasting else [])
                if candidate.id in permitted and not gate.is_allowed(candidate, claims):
                    del permitted[candidate.id]
                    staying.append(Entry(candidate.address, candidate.record))

        record_uses(usage.by_new_objects())
        # A canary that `--adopt` has found is this stage's own, although the state does not hold it.
        canaries = [Entry(each.address, each.record) for each in permitted.values() if each.record.canary]
        record_uses(usage.by_others([*self._state.entries(), *canaries], at_risk))
        record_uses(usage.by_borrowers(at_risk))
        while staying:
            record_uses(usage.by_entry(staying.pop()))

    def _used_by(self, candidate: Candidate) -> str | None:
        if not (users := list(self._users.get(candidate.id, ()))):
            return None
        rest = users[1:_MAX_USERS_NAMED]
        rest += [f"{len(users) - _MAX_USERS_NAMED} more"] if len(users) > _MAX_USERS_NAMED else []
        return f"{users[0]}, like {', '.join(rest)}," if rest else users[0]

    def _note_what_was_lifted(self, candidate: Candidate, claims: Claims) -> None:
        """A user who passes the flag from the start, or with a glob, has seen no refusal that lists the reasons."""
        if gate.is_allowed(candidate, claims):
            lifted = gate.liftable_obstacles(candidate, claims, self._used_by(candidate))
            if unexpected := [each for each in lifted if each != Obstacle(Reason.PROTECTED)]:
                note = f"--allow-delete deletes it, although {refusals.in_words(unexpected)}."
                self._remarks.notes.add(note, candidate.address)

    def _plan_delete(self, permit: Permit, hint: str | None) -> None:
        candidate, note = permit.candidate, self._remarks.notes.add
        address, kind = candidate.address, candidate.kind
        if not candidate.is_current:
            why = DeleteReason.LEFT_OVER
        elif address in self._why_replaced and not candidate.is_of_another_member:
            why = DeleteReason.REPLACED_FIRST if self._planned[address].deletes_first else DeleteReason.REPLACED
        else:
            why = DeleteReason.REMOVED
        self.operations.append(Delete(permit, why))
        if candidate.is_of_another_member:
            note("Only the member who added it can delete it. Until they do, every apply ends with exit 5.", address)
        is_foreign = candidate.record.created is None and candidate.live.is_understood
        if is_foreign and isinstance(kind, UpdateRules) and (warning := kind.foreign_warning(None, candidate.live)):
            note(warning, address)
        if hint:
            note(hint, address)

    def _handle_refusal(self, refusal: Refusal, hint: str | None) -> None:
        candidate = refusal.candidate
        if refusal.should_forget:
            reason = f"{refusal.holder} holds it too, so it is not deleted and only leaves this state"
            if refusal.reason == Reason.BORROWED:
                reason = "it is now `existing`, so it is no longer managed"
            self.operations.append(Forget(candidate.address, candidate.id, reason))
        elif not self._stops_the_plan(refusal):
            self._kept_refusals.append(refusal)
        elif why := self._why_replaced.get(candidate.address):
            resource = self._planned[candidate.address].resource
            self._remarks.problems.append(refusals.cannot_replace(self._context, refusal, resource, why))
        else:
            self._remarks.problems.append(refusals.cannot_delete(self._context, refusal, hint))

    def _stops_the_plan(self, refusal: Refusal) -> bool:
        candidate, reasons = refusal.candidate, {obstacle.reason for obstacle in refusal.obstacles}
        if self._context.options.destroy or not candidate.is_current:
            return False
        planned = self._planned.get(candidate.address)
        if reasons & {Reason.NOT_CREATED, Reason.UNCLAIMED, Reason.MAY_BE_HANDED_OVER}:
            # No edit of this file asked for the delete, so it must not hold up the rest.
            return candidate.address in self._why_replaced
        if reasons == {Reason.IN_USE}:
            return candidate.id in self._lasting_uses or bool(planned and planned.deletes_first)
        return True

    def _refuse_deleting_mounted_first(self) -> None:
        """Runpod does not delete storage that is mounted, and its users can only move once there is new storage."""
        planned = self._planned.values()
        first = {p.live.id: p for p in planned if p.live and p.deletes_first and isinstance(p.kind, Storage)}
        for user in planned if first else ():
            for id in linked_ids(user.kind, user.live.values) if user.live and not user.deletes_first else ():
                if id in first:
                    message = f"it cannot be deleted first, as {user.address} still mounts it"
                    self._remarks.refuse(first[id].resource, "delete_first", message, "Remove `delete_first`.")

    def _refuse_removing_mounted(self) -> None:
        """`--allow-delete` cannot remove storage that this stage keeps mounted, because Runpod would refuse."""
        deletes = {each.id: each for each in self.operations if isinstance(each, Delete)}
        storage = {
            id: each.address
            for id, each in deletes.items()
            if each.why == DeleteReason.REMOVED and isinstance(kind_of(each.address), Storage)
        }
        for address, record in self._state.resources.items() if storage and not self._context.options.destroy else ():
            planned, live = self._planned.get(address), self._context.live(address, record)
            if not live or record.id in deletes:
                continue
            values = planned.result if planned and planned.is_managed else live.values
            for mounted in (storage[id] for id in linked_ids(kind_of(address), values) if id in storage):
                message = f"it cannot be deleted, because {address} stays and still mounts it"
                remedy = f"Leave it out of --allow-delete, or first take it out of {address}."
                if address in self._context.kept:
                    remedy = f"To delete both, also pass {shlex.join(['--allow-delete', address])}."
                self._remarks.problems.append(Problem(message, remedy, mounted, self._context.stack.path.name))


def _lost_canaries(context: Context, selected: Collection[Address]) -> Iterator[Candidate]:
    """For `--adopt`: the canaries of these resources that the state does not hold, found by their names."""
    known = {entry.record.id for entry in context.state.entries()}
    for address, resource in context.stack.resources.items():
        kind = resource.kind
        if address not in selected or resource.is_existing or not isinstance(kind, HasCanary):
            continue
        name = kind.name_of(samples(resource.values))
        for live in context.account.objects.get(kind.name, {}).values():
            if name and live.id not in known and is_canary_of(live.name, name):
                known.add(live.id)
                # The name shows that rpctl created the object, but not when.
                record = Record(live.id, live.name, {}, sorted(resource.needs), protect=False, created=0, canary=True)
                yield Candidate(address, record, live, is_current=False)
