"""Planning one declared resource after another, each after what it needs."""

from __future__ import annotations

from attrs import evolve

from runpod_iac._errors import Problem
from runpod_iac._kinds import key_of
from runpod_iac._kinds.base import Effect, Live, Surroundings
from runpod_iac._kinds.capabilities import (
    Checked,
    HasAttributes,
    UniqueNames,
    UpdateRules,
    UsesCatalog,
    disturbance_of,
    effects_of,
    holds_data,
    takes_suffix,
)
from runpod_iac._kinds.container import ENV
from runpod_iac._kinds.starting import Starts, is_broken
from runpod_iac._kinds.values import BadValueError, Names
from runpod_iac._plan import records
from runpod_iac._plan.diff import carried_over, differences, field_changes
from runpod_iac._plan.model import Action, Cause, Change, Plan, Target
from runpod_iac._plan.ownership import Ownership
from runpod_iac._plan.selection import matches
from runpod_iac._stack.graph import refs_in
from runpod_iac._stack.model import UNKNOWN, Deferred, Ref, Resource, bind, covers, samples
from runpod_iac._stack.templates import complete
from runpod_iac._state.document import Entry


class ResourcePlanner:
    def __init__(self, plan: Plan, problems: list[Problem]) -> None:
        self._plan = plan
        self._problems = problems
        self._ownership = Ownership(plan, problems)
        self._keys = {entry.record.id: key_of(entry.address) for entry in plan.prepared.entries()}
        self._names = Names(plan.account.catalog, self._keys)

    def plan(self, resource: Resource, is_selected: bool) -> None:
        target = self._plan.targets[resource.address] = Target(resource, is_selected=is_selected)
        if resource.existing:
            target.live = self._ownership.existing(resource)
            target.values = target.live.values if target.live else {}
        elif is_selected:
            self._plan_managed(target)
        else:
            for address in [resource.address, *resource.former_addresses]:
                if not target.record and (record := self._plan.prepared.resources.get(address)):
                    target.record, target.live = record, self._plan.account.find(target.kind, record.id)
        if target.live:
            self._keys[target.live.id] = key_of(target.address)

    def lookup(self, ref: Ref) -> str | None:
        target = self._plan.targets[ref.address]
        if ref.attribute == "name" and (target.creates or "name" in target.updates):
            may_get_suffix = isinstance(target.kind, UniqueNames) and takes_suffix(target.kind)
            return None if may_get_suffix else target.kind.name_of(target.known)
        if target.creates:
            return None if ref.attribute == "id" else target.kind.foresee(ref.attribute, target.known)
        return attribute_of(target, target.live, ref.attribute, self._plan.account.pod_url)

    def resolve(self, target: Target) -> Surroundings:
        """Give the target its desired values, as far as they are known."""
        template = self._plan.targets.get(target.resource.template or "")
        if template and template.resource.existing and template.live:
            live_env = {path: set[str]() for path in template.values if path.startswith(ENV)}
            as_read = evolve(template.resource, values=template.values, secret_paths=live_env)
            target.resource, problems = complete(target.resource, as_read)
            self._problems += problems
        resource = target.resource
        for path, value in resource.values.items():
            try:
                target.values |= bind({path: value}, self.lookup)
            except BadValueError as error:
                self._problems.append(resource.problem(path, f"`{path}`: {error.message}", error.remedy))
                target.values[path] = UNKNOWN
        if unreported := [path for path, value in resource.values.items() if self._is_unreported(value)]:
            target.resource = evolve(resource, ignore=(*resource.ignore, *unreported))
        linked = {
            path: {key_of(address): self._plan.targets[address].result for address in addresses}
            for path, addresses in resource.links.items()
        }
        around = Surroundings(self._plan.account.catalog, linked)
        unknown = {path: UNKNOWN for path, value in target.values.items() if value is UNKNOWN}
        target.values = target.kind.interpret(target.kind.with_defaults(target.known))
        if isinstance(target.kind, UsesCatalog):
            target.values = target.kind.resolve(target.values, around)
        target.values |= unknown
        return around

    def _is_unreported(self, value: object) -> bool:
        """It needs an attribute that an unchanged object does not show just now, as a stopped pod's data centre."""
        unknown = [ref for ref in refs_in(value.raw) if self.lookup(ref) is None] if isinstance(value, Deferred) else []
        targets = [self._plan.targets[ref.address] for ref in unknown]
        return bool(targets) and all(t.live and not (t.creates or t.updates) for t in targets)

    def preflight(self, target: Target, around: Surroundings) -> None:
        changed = list(target.values) if target.creates else target.updates
        kind, written = target.kind, {*changed, *(target.resource.options if target.verifies or target.creates else ())}
        findings = list(
            kind.preflight(target.known, changed, around) if changed and isinstance(kind, UsesCatalog) else ()
        )
        for finding in kind.refuse_writing(target.known | samples(target.resource.options)) if written else ():
            findings += [finding] if written & {finding.path, *finding.involves} else []
        for finding in [*findings, *(each for each in target.resource.write_findings if each.path in written)]:
            if finding.is_warning:
                self._plan.notes.add(f"{finding.message}. {finding.remedy}", target.address)
            else:
                self._problems.append(target.resource.report(finding))

    def _plan_managed(self, target: Target) -> None:
        plan, kind, address = self._plan, target.kind, target.address
        around = self.resolve(target)
        former = self._ownership.move(target.resource)
        target.record = plan.prepared.resources.get(address)
        target.live = plan.account.find(kind, target.record.id) if target.record else None
        vanished = target.record is not None and target.live is None
        if vanished:
            del plan.prepared.resources[address]
            target.record = None
        reasons = [f"moved from {former}"] if former else []
        reasons += self._reinstate(target)
        is_adopted = target.live is None and self._adopt(target)
        if not target.is_selected:
            return
        causes = self._compare(target)
        if is_adopted:
            causes = dict.fromkeys(causes, Cause.EDIT)
        effects = self._decide(target, causes, reasons)
        if target.creates or "name" in target.updates:
            self._ownership.claim_name(target)
        self.preflight(target, around)
        if target.creates:
            action = Action.REPLACE if target.live else Action.CREATE
            reasons += ["it was deleted outside rpctl"] if vanished else []
            causes = dict.fromkeys(causes, Cause.DRIFT) if vanished else causes
        elif is_adopted or former:
            action = Action.ADOPT if is_adopted else Action.MOVE
        elif target.updates:
            action = Action.UPDATE
        else:
            action = Action.RECORD
            reasons += records.bookkeeping(target, target.record) if target.record else []
        if action != Action.RECORD or reasons:
            fields = list(field_changes(target, causes, self._names, plan.hasher))
            ordered = [effect for effect in Effect if effect in effects]
            id = target.live.id if target.live else None
            plan.changes.append(Change(address, action, fields, ordered, reasons, id, vanished and target.creates))

    def _adopt(self, target: Target) -> bool:
        if not (live := self._ownership.adopt(target)):
            return False
        target.live, target.protect = live, self._is_protected(target, live)
        target.record, assumed = records.adopted(target, live, self._plan.hasher)
        self._plan.prepared.resources[target.address] = target.record
        if assumed:
            self._plan.notes.add(f"Runpod does not report {', '.join(assumed)}; taken to match.", target.address)
        return True

    def _reinstate(self, target: Target) -> list[str]:
        """Use an object that an earlier run left, rather than make another like it."""
        state = self._plan.prepared
        spares = self._ownership.retired(target.address)
        if not spares or (target.live and not self._replacing(target, self._compare(target))):
            return []
        for spare in spares:
            trial = evolve(target, record=spare.record, live=self._plan.account.find(target.kind, spare.record.id))
            if trial.live and not self._replacing(trial, self._compare(trial)):
                state.retired.remove(spare)
                if target.record and target.live:
                    state.retired.append(Entry(target.address, target.record))
                target.record, target.live = spare.record, trial.live
                state.resources[target.address] = spare.record
                return [f"it goes back to {spare.record.id}, which an earlier run left"]
        return []

    def _compare(self, target: Target) -> dict[str, Cause]:
        kind, live, record = target.kind, target.live, target.record
        if not (live and record):
            shown = (path for path in kind.paths(target.values) if path in target.values)
            return {path: Cause.EDIT for path in shown if target.values[path] != kind.default(path, target.known)}
        ignored = {path: value for path, value in record.restore.items() if covers(target.resource.ignore, path)}
        target.values |= ignored
        causes = differences(target, live, record, self._plan.hasher)
        if "name" in causes and kind.field("name").replaces and target.resource.has_default_name:
            self._plan.notes.add(f'It keeps the name "{live.name}", as Runpod cannot rename it.', target.address)
            target.values["name"] = live.name
            del causes["name"]
        return causes

    def _replacing(self, target: Target, causes: dict[str, Cause]) -> str | None:
        """Why the object must be replaced, if it must."""
        if not (target.live and target.record):
            return None
        if paths := [path for path in causes if target.kind.replaces(path, target.values, target.live.values)]:
            return f"Runpod cannot change {', '.join(paths)} in place"
        # What is protected is mended in place instead, so that its status never stands in the way of an apply.
        never_started = target.record.unverified and is_broken(target.kind, target.live)
        return (
            "its latest release never started"
            if never_started and not self._is_protected(target, target.live)
            else None
        )

    def _decide(self, target: Target, causes: dict[str, Cause], reasons: list[str]) -> set[Effect]:
        kind, live, record = target.kind, target.live, target.record
        effects: set[Effect] = set()
        if why := self._replacing(target, causes):
            reasons.append(why)
        target.creates = bool(why) or live is None
        target.protect = self._is_protected(target, None if target.creates else live)
        if live and record and target.creates:
            self._refuse_if_protected(target, live)
            if carried := carried_over(target, live, record):
                target.carried = carried
                reasons.append(f"the new one takes over what the stack does not declare: {', '.join(sorted(carried))}")
            effects |= {Effect.NEW_URL} if isinstance(kind, HasAttributes) and kind.has_url else set()
            effects |= {Effect.LOSES_DATA} if holds_data(kind, live.values) else set()
            if target.deletes_first:
                effects.add(Effect.ONE_WAY)
                reasons.append("the old one is deleted first, which cannot be undone")
        elif live:
            target.updates = list(causes)
            effects = effects_of(kind, causes, target.values, live.values) if causes else set()
            self._remark(target, live, causes)
            if record and record.restore and causes:
                reasons.append("a restart that was cut short left it scaled down")
        target.is_one_way = Effect.ONE_WAY in effects
        target.disturbs = disturbance_of(kind) in effects
        # A stopped pod is not restarted, but its new release must still be checked once it runs.
        is_release = any(kind.field(path).volatile or kind.field(path).disturbs for path in target.updates)
        is_overdue = bool(
            record
            and record.unverified
            and not target.creates
            and (not isinstance(kind, Checked) or kind.can_check(target.result))
        )
        if isinstance(kind, Starts) or "check" in target.resource.options:
            target.verifies = target.creates or is_release or is_overdue
            if is_overdue:
                reasons.append(
                    "it has not passed its check yet"
                    if "check" in target.resource.options
                    else "it has not been seen to start yet"
                )
        return effects

    def _remark(self, target: Target, live: Live, causes: dict[str, Cause]) -> None:
        kind, resource, note = target.kind, target.resource, self._plan.notes.add
        owned = target.record.fields if target.record else {}
        for path in causes:
            wanted, now = target.values.get(path), live.values.get(path)
            if kind.field(path).grows_only and isinstance(wanted, int) and now and wanted < now:
                message = f"`{path}` cannot shrink: it has {now} GB and the stack asks for {wanted}"
                self._problems.append(
                    resource.problem(path, message, f"Set it to {now} or more, or declare a new one and copy the data.")
                )
        if isinstance(kind, UpdateRules):
            self._problems += map(resource.report, kind.refusals(causes, target.values, live.values))
        for path, cause in causes.items() if isinstance(kind, UpdateRules) else ():
            if text := kind.explain(path, target.values.get(path), live.values.get(path), cause != Cause.EDIT):
                note(text, target.address)
        for path in owned.keys() - target.values.keys():
            if not kind.field(path).clearable and not covers(resource.ignore, path):
                note(f"{path} cannot be cleared, so it is left as it is.", target.address)
        carried = (path for path in live.values if path.startswith(ENV))
        if keys := [path[len(ENV) :] for path in carried if path not in target.values and path not in causes]:
            note(f"Env keys that the stack does not declare are kept: {', '.join(sorted(keys))}.", target.address)
        if is_broken(kind, live):
            note(
                "Runpod reports ERROR for it; `rpctl logs` may say why, and `rpctl restart` starts it again.",
                target.address,
            )

    def _is_protected(self, target: Target, live: Live | None) -> bool | None:
        if target.resource.protect is not None:
            return target.resource.protect
        return holds_data(target.kind, target.values | (live.values if live else {})) or None

    def _refuse_if_protected(self, target: Target, live: Live) -> None:
        if self._is_protected(target, live) and not matches(target.address, self._plan.options.allow_delete):
            why = self._replacing(target, self._compare(target))
            loss = ", and its data would be lost" if holds_data(target.kind, live.values) else ""
            self._problems.append(
                target.resource.problem(
                    "",
                    f"it is protected, and would be replaced because {why}{loss}",
                    f"Undo the edit, or pass --allow-delete {target.address}.",
                )
            )


def attribute_of(target: Target, live: Live | None, attribute: str, pod_url: str) -> str | None:
    if live is None:
        return None
    if attribute in ("id", "name"):
        return live.id if attribute == "id" else live.name
    return target.kind.attribute(attribute, live, pod_url)
