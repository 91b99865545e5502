"""What a plan would like to delete or replace, what the gate says to that, and what becomes of each refusal."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds.capabilities import Storage, UpdateRules
from runpod_iac._plan import gate
from runpod_iac._plan.context import Context
from runpod_iac._plan.gate import Candidate, Claims, Permit, Reason, Refusal
from runpod_iac._plan.misspelt_moves import misspelt_moves
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete, Forget, Operation, Why
from runpod_iac._plan.rename_hints import rename_hints
from runpod_iac._plan.usage import Usage, Use, linked_ids
from runpod_iac._state.document import Entry, State

_MOST_KEPT_SINGLY = 3


class Removals:
    """Plans every delete. A refusal stops an apply, unless the object can wait or is someone else's to keep."""

    def __init__(
        self,
        context: Context,
        state: State,
        planned: Mapping[Address, Planned],
        why_replaced: Mapping[Address, str],
        remarks: Remarks,
    ) -> None:
        """`state` is the context's, after the operations of the declared resources."""
        self.operations: list[Operation] = []
        self.kept: list[str] = []
        self._staying: dict[Reason, list[Refusal]] = defaultdict(list)
        self._context = context
        self._state = state
        self._planned = planned
        self._why_replaced = why_replaced
        self._remarks = remarks
        self._lasting_uses: set[str] = set()

    def plan(self, selected: Collection[Address], claims: Callable[[], Claims]) -> None:
        if not (leaving := list(self._leaving(selected))):
            return
        verdicts = self._verdicts(leaving, claims())
        hints = rename_hints(self._planned, leaving, self._context.hasher)
        for candidate in leaving:
            verdict, hint = verdicts[candidate.id], hints.get(candidate.address)
            if isinstance(verdict, Refusal):
                self._refused(verdict, hint)
            else:
                self._permitted(verdict, hint)
        for alike in self._staying.values():
            self.kept += map(self._why_kept, alike) if len(alike) <= _MOST_KEPT_SINGLY else [self._why_all_kept(alike)]
        self._refuse_deleting_mounted()
        removed = (each.address for each in self.operations if isinstance(each, Delete) and each.why == Why.REMOVED)
        unasked = [address for address in removed if not address.matches(self._context.options.allow_delete)]
        self._remarks.problems += misspelt_moves(self._context, self._planned, unasked)

    def _leaving(self, selected: Collection[Address]) -> Iterator[Candidate]:
        context, state = self._context, self._state
        declared = {address for address, each in self._planned.items() if not each.resource.existing}
        for each in self._planned.values():
            declared.update(() if each.is_managed else context.former_addresses(each.resource))
        for address, record in state.resources.items():
            if address in self._why_replaced or (address in selected and address not in declared):
                if live := context.live(address, record):
                    yield Candidate(address, record, live)
                elif context.is_of_another_member(record):
                    self.kept.append(f"{address} is kept, because only the member who added it can delete it.")
                else:
                    self.operations.append(Forget(address, record.id, "it is already gone"))
        for entry in [*state.retired, *(state.tasks if context.options.destroy else [])]:
            if (entry.address in selected or entry.record.canary) and (
                live := context.live(entry.address, entry.record)
            ):
                yield Candidate(entry.address, entry.record, live, is_current=False)
        if context.options.adopt:
            from runpod_iac._plan.canaries import lost_canaries

            yield from lost_canaries(context, selected)

    def _verdicts(self, leaving: list[Candidate], claims: Claims) -> dict[str, Permit | Refusal]:
        """By id. Whatever is refused stays, and may in turn use something else that was to be deleted."""
        verdicts = {candidate.id: gate.decide(candidate, claims) for candidate in leaving}
        going = {id: verdict.candidate for id, verdict in verdicts.items() if isinstance(verdict, Permit)}
        at_risk = [each for each in going.values() if not (each.record.canary or gate.is_allowed(each, claims))]
        if not at_risk:
            return verdicts
        usage = Usage(self._context, self._planned, at_risk)
        staying = [entry for entry in self._state.entries() if entry.record.id not in going]

        def count(uses: Iterable[Use]) -> None:
            for candidate, user, is_lasting in uses:
                is_news = candidate.id in going or (is_lasting and candidate.id not in self._lasting_uses)
                if is_news:
                    verdicts[candidate.id] = gate.decide(candidate, claims, used_by=user)
                    self._lasting_uses.update([candidate.id] if is_lasting else [])
                if going.pop(candidate.id, None):
                    staying.append(Entry(candidate.address, candidate.record))

        count(usage.by_new_objects())
        # A canary that `--adopt` has found is this stage's own, although the state does not hold it.
        canaries = [Entry(each.address, each.record) for each in going.values() if each.record.canary]
        count(usage.by_others([*self._state.entries(), *canaries], at_risk))
        while staying:
            count(usage.by_entry(staying.pop()))
        return verdicts

    def _permitted(self, permit: Permit, hint: str | None) -> None:
        candidate, note = permit.candidate, self._remarks.notes.add
        address, kind = candidate.address, candidate.kind
        if not candidate.is_current:
            why = Why.LEFT_OVER
        elif address in self._why_replaced:
            why = Why.REPLACED_FIRST if self._planned[address].deletes_first else Why.REPLACED
        else:
            why = Why.REMOVED
        self.operations.append(Delete(permit, why))
        is_foreign = candidate.record.created is None and candidate.live.is_understood
        if is_foreign and isinstance(kind, UpdateRules) and (warning := kind.foreign_warning(None, candidate.live)):
            note(warning, address)
        if hint:
            note(hint, address)

    def _refused(self, refusal: Refusal, hint: str | None) -> None:
        candidate = refusal.candidate
        if refusal.leaves_state:
            reason = f"{refusal.holder} holds it too, so it is not deleted and only leaves this state"
            if refusal.reason == Reason.BORROWED:
                reason = "it is now `existing`, so it is no longer managed"
            self.operations.append(Forget(candidate.address, candidate.id, reason))
        elif self._stops_the_plan(refusal):
            self._remarks.problems.append(self._problem(refusal, hint))
        else:
            self._staying[refusal.reason].append(refusal)

    def _stops_the_plan(self, refusal: Refusal) -> bool:
        candidate = refusal.candidate
        if self._context.options.destroy or not candidate.is_current:
            return False
        planned = self._planned.get(candidate.address)
        if refusal.reason == Reason.NOT_CREATED:
            return candidate.address in self._why_replaced
        if refusal.reason == Reason.IN_USE:
            return candidate.id in self._lasting_uses or bool(planned and planned.deletes_first)
        return True

    def _problem(self, refusal: Refusal, hint: str | None) -> Problem:
        address, allow = refusal.candidate.address, _allow(refusal.candidate.address)
        obstacle = {
            Reason.PROTECTED: "it is protected",
            Reason.IN_USE: f"{refusal.holder} still uses it",
            Reason.NOT_CREATED: "rpctl did not create it",
        }[refusal.reason]
        loses_data = refusal.candidate.holds_data
        if why := self._why_replaced.get(address):
            loss = ", and its data would be lost" if loses_data else ""
            remedy = f"{'Choose another revision' if self._context.is_rollback else 'Undo the edit'}, or pass {allow}."
            if refusal.reason == Reason.NOT_CREATED:
                remedy = "A rollback never deletes such an object. Choose another revision, or edit the file and apply."
            message = f"{obstacle}, and it would be replaced because {why}{loss}"
            return self._planned[address].resource.problem("", message, remedy)
        where = "is not in that revision" if self._context.is_rollback else "is no longer in the stack"
        message = f"it {where}, but {obstacle}{', and deleting it loses its data' if loses_data else ''}"
        keep = hint or f"To keep it unmanaged, run {advice.quoted('state rm', address)}."
        return Problem(message, f"To delete it, pass {allow}. {keep}", address, self._context.stack.path.name)

    def _why_kept(self, refusal: Refusal) -> str:
        candidate = refusal.candidate
        what, remedy = f"{candidate.address} ({candidate.id})", f"To delete it, pass {_allow(candidate.address)}."
        if self._context.options.destroy:
            only = ["--target", candidate.address] if self._context.options.is_partial else []
            remedy = f"To delete it, run {advice.quoted('destroy', *only, '--allow-delete', candidate.address)}."
        match refusal.reason:
            case Reason.PROTECTED:
                return f"{what} is protected, so it is kept. {remedy}"
            case Reason.IN_USE:
                return f"{what} is kept, because {refusal.holder} still uses it. {remedy}"
            case Reason.NOT_CREATED:
                return f"{what} is kept and stays managed, because a rollback deletes only what rpctl created."
        return f'{what} is kept, because the state is that of the stack "{refusal.holder}". {COPIED_FOLDER_REMEDY}'

    def _why_all_kept(self, refusals: list[Refusal]) -> str:
        reason = refusals[0].reason
        uses = [f", used by {each.holder}" if reason == Reason.IN_USE else "" for each in refusals]
        what = ", ".join(
            f"{each.candidate.address} ({each.candidate.id}{use})" for each, use in zip(refusals, uses, strict=True)
        )
        remedy = "To delete some, run this again with --allow-delete and an address or a glob."
        match reason:
            case Reason.PROTECTED:
                return f"{len(refusals)} are protected, so they are kept: {what}. {remedy}"
            case Reason.IN_USE:
                return f"{len(refusals)} are kept, because they are still in use: {what}. {remedy}"
            case Reason.NOT_CREATED:
                return f"These are kept and stay managed, because a rollback deletes only what rpctl created: {what}."
        stack = refusals[0].holder
        return f'These are kept, because the state is that of the stack "{stack}": {what}. {COPIED_FOLDER_REMEDY}'

    def _refuse_deleting_mounted(self) -> None:
        """Runpod does not delete storage that is mounted, and its users can only move once there is new storage."""
        planned = self._planned.values()
        first = {p.live.id: p for p in planned if p.live and p.deletes_first and isinstance(p.kind, Storage)}
        for user in planned if first else ():
            for id in linked_ids(user.kind, user.live.values) if user.live and not user.deletes_first else ():
                if id in first:
                    message = f"it cannot be deleted first, as {user.address} still mounts it"
                    self._remarks.refuse(first[id].resource, "delete_first", message, "Remove `delete_first`.")


COPIED_FOLDER_REMEDY = (
    "If this folder is a copy, delete its .rpctl folder. If the stack was renamed, put the old name back, apply, "
    "and then change the name alone."
)


def _allow(address: Address) -> str:
    return shlex.join(["--allow-delete", address])
