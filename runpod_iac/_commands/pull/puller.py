"""Runs one pull: read, work out the edits, check them, ask, and then write the files.

The state is only read. Until the edit is applied, anyone who has the old file still sees the change as drift.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._commands.pull.files import StackFiles
from runpod_iac._commands.pull.placement import Placer
from runpod_iac._commands.pull.solver import Solution, Solver
from runpod_iac._commands.pull.unapplied import Fields, PulledNote
from runpod_iac._commands.pull.wanted import Drift, Skipped, WantedValue, causes_of, changed_paths
from runpod_iac._deploy import planning
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.goal import has_weights
from runpod_iac._deploy.pins import attach as pins
from runpod_iac._deploy.session import Session
from runpod_iac._drafts.stack_file import addresses_in
from runpod_iac._drafts.trial import Trial, plan_leniently
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import UpdateRules
from runpod_iac._live.account import read_account
from runpod_iac._plan.context import Context, Options
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Create
from runpod_iac._plan.planner import refuse_other_stack
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._plan.variables import note_variables
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.stored.flat import kept_code
from runpod_iac._structs import evolve

_DELETED = "it was deleted", "Remove it from the stack, or apply to create it again."


class Pull(NamedTuple):
    """What a pull would write, and what it skips."""

    pulled: dict[Address, list[str]]
    skipped: list[Skipped]
    diffs: dict[str, list[str]]
    """The lines of a unified diff, by file name."""
    notes: list[str]
    leaves_drift: bool
    """Whether a plan still shows a skipped change. A key that was only added in the console is not drift."""


def pull(session: Session, patterns: Sequence[str], approve: Callable[[Pull], None]) -> Pull:
    """Pull the resources that match the patterns. `approve` raises an error to stop before anything is written."""
    files = StackFiles(session.path)
    stack = session.load()
    api, ledger = session.api(stack), session.ledger(stack)
    stack = session.renewed(stack, ledger)
    context = planning.context_for(session, api, stack, ledger, Options())
    refuse_other_stack(context)
    context = pins.from_registries(session, ledger, attach.from_disk(session, api, ledger.store, context))
    if has_weights(stack):
        from runpod_iac._deploy.weights.attach import from_lock

        context = from_lock(session, context)
    before, unapplied = plan_leniently(context), PulledNote(session, context)
    selected, earlier = _selected(before, patterns), unapplied.fields_in(before)
    _list_linked_kinds(api, context, selected, earlier)
    drift = Drift(api, context, before, _addresses_in(files.document, context), earlier)
    found = [each for planned in selected for each in drift.of(planned)]
    vanished = [Skipped(each.address, "", *_DELETED) for each in selected if _has_vanished(each)]

    trial = Trial(session.inputs(Needs(resources=False)), stack, context, _completer_for(context.stack))
    placer = Placer(trial, files.document, before)
    solver = Solver(trial, placer, drift, before)
    solution = solver.solve([each for each in found if isinstance(each, WantedValue)])
    pulled: dict[Address, list[str]] = {}
    for each in solution.wanted:
        pulled.setdefault(each.address, []).append(each.path)
    edited = trial.context_for(_edit(files, trial, placer, solver, solution)) if pulled else context
    skipped = [*vanished, *(each for each in found if isinstance(each, Skipped)), *solution.skipped]
    result = Pull(
        pulled,
        skipped,
        {file.name: list(file.diff()) for file in files.changed},
        [*_notes(placer, solution, stack), *_explanations(context, before, pulled)],
        leaves_drift=bool(vanished) or any(each.path in causes_of(before[each.address]) for each in skipped),
    )
    approve(result)
    if pulled:
        files.save()
        unapplied.save(plan_leniently(edited), earlier | {(each.address, each.path) for each in solution.wanted})
    return result


def _selected(planned: Mapping[Address, Planned], patterns: Sequence[str]) -> list[Planned]:
    for pattern in patterns:
        if not any(address.matches([pattern]) for address in planned):
            remedy = did_you_mean(pattern, planned, f"{advice.quoted('status')} lists the addresses.")
            raise RpctlError(f"{pattern} matches nothing in the stack.", remedy)
    return [each for address, each in planned.items() if not patterns or address.matches(patterns)]


def _has_vanished(planned: Planned) -> bool:
    return isinstance(planned.write, Create) and planned.write.vanished


def _list_linked_kinds(api: Api, context: Context, selected: Sequence[Planned], earlier: Fields) -> None:
    """A changed field can name a volume, a credential or a secret, although the stack has none of that kind."""
    specs = [each.kind.field(path) for each in selected for path in changed_paths(each, earlier)]
    kinds = [KINDS[spec.link] for spec in specs if spec.link]
    kinds += required_providers() if any(spec.keys for spec in specs) else []
    if missing := [kind for kind in dict.fromkeys(kinds) if kind.name not in context.account.objects]:
        for name, objects in read_account(api, {}, if_allowed=missing, with_catalog=False).objects.items():
            context.account.add(KINDS[name], objects.values())


def _addresses_in(document: Table, context: Context) -> Iterator[Address]:
    """Yield the addresses that a new table must not take."""
    yield from addresses_in([document, *document.get("stage", {}).values()])
    yield from (former for each in context.stack.resources.values() for former in each.former_addresses)
    yield from (entry.address for entry in context.state.entries())


def _completer_for(stack: Stack) -> Callable[[Stack], Stack]:
    """Return a function that gives an edited stack the same code and pins, so that nothing is packed again."""
    kept = {address: found for address, each in stack.resources.items() if (found := kept_code(each))}
    bundles, pinned = attach.bundles_of(stack), {at: each.pin for at, each in stack.resources.items() if each.pin}

    def completed(edited: Stack) -> Stack:
        if has_weights(stack):
            from runpod_iac._deploy.weights import attach as weights

            edited = weights.with_pins(edited, weights.pins_of(stack))
        return pins.with_pins(attach.with_bundles(edited, kept, bundles.get), pinned)

    return completed


def _edit(files: StackFiles, trial: Trial, placer: Placer, solver: Solver, solution: Solution) -> Stack:
    """Make the edits in the texts, and check the stack that those texts give once more."""
    chosen = solution.placed.chosen
    with suppress(ValueError):
        stack = trial.load(document := files.edit(solution.placed.edits, placer.places.glob))
        if not (
            placer.unmet(list(chosen), stack)
            or placer.inherited_changes(list(chosen), stack)
            or placer.changing_other_stages(chosen, document)
            or any(solver.check(solution.wanted, stack))
        ):
            return evolve(stack, warnings=[])
    remedy = f"Make the change by hand. {advice.quoted('plan')} shows it."
    raise RpctlError("The way in which the stack is laid out leaves no safe edit, so nothing was written.", remedy)


def _notes(placer: Placer, solution: Solution, stack: Stack) -> Iterator[str]:
    if (glob := placer.places.glob) and solution.placed.edits:
        yield f'[stage.{stack.stage}] takes the place of [stage."{glob}"] for this stage, so it starts as a copy of it.'
    if attach.with_code(stack.resources.values()):
        after = attach.specs_of(solution.placed.stack)
        for address in (at for at, spec in attach.specs_of(stack).items() if spec.image != after[at].image):
            yield f"{address}: the next plan pins its requirements for the new image, and shows any that differ."
    for wanted, choice in solution.placed.chosen.items():
        if wanted.is_unchanged:
            yield f"{wanted.address} is given its own `{wanted.path}`, so that it stays as it is."
        elif any("vars" not in edit.keys[:3] for edit in choice.edits) or choice.unset_in:
            for name in placer.places.variables_of(placer.before[wanted.address], wanted.path):
                yield (
                    f"{wanted.address}: `{wanted.path}` no longer follows ${{{name}}} in this stage. "
                    "Another value of that variable will not change it until you remove the override."
                )


def _explanations(
    context: Context, before: Mapping[Address, Planned], pulled: Mapping[Address, list[str]]
) -> Iterable[str]:
    """Repeat two notes of a plan: that Runpod itself may have made a change, and that a variable is missing."""
    remarks = Remarks()
    for address, paths in pulled.items():
        planned = before[address]
        if planned.live and isinstance(kind := planned.kind, UpdateRules):
            for path in paths:
                if note := kind.explain(path, planned.values.get(path), planned.live.values.get(path), True):
                    remarks.notes.add(f"{note} Once it is pulled, it stays.", address)
    note_variables(context, remarks)
    return remarks.notes.lines()
