"""Runs one import: read, select, draft, check, and then write the file and the state."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._apply.journal import stamped
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.goal import has_weights
from runpod_iac._deploy.owners import owner_finder
from runpod_iac._deploy.pins import attach as pins
from runpod_iac._deploy.recording import recorder
from runpod_iac._deploy.session import Session
from runpod_iac._drafts import corrections
from runpod_iac._drafts.credentials import CREDENTIAL
from runpod_iac._drafts.draft import Draft
from runpod_iac._drafts.drafter import Drafter
from runpod_iac._drafts.inventory import Inventory
from runpod_iac._drafts.keys import KeyChooser
from runpod_iac._drafts.selection import ImportAll, ImportOne, Selection
from runpod_iac._drafts.stack_file import StackFile
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._plan.notes import Notes
from runpod_iac._plan.planner import refuse_other_stack
from runpod_iac._plan.resources import assumption_note
from runpod_iac._stack.loader import DEFAULT_FILE, NAMES_ONLY
from runpod_iac._stack.model import DEFAULT_STAGE, Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


class Report(NamedTuple):
    """What an import tells the user."""

    rows: list[tuple[str, str, str, str]]
    """For each object: the address, the id, the name, and whether it is managed, existing or bound."""
    notes: list[str]
    summary: str


def import_resources(session: Session, request: ImportAll | ImportOne) -> Report:
    if not session.path.exists() and session.path.suffix != ".toml":
        session.path /= DEFAULT_FILE
    file = StackFile(session.inputs(NAMES_ONLY))
    api = session.api(file.stack)
    with session.locked(file.stack) as ledger:
        inventory = Inventory(api, file.stack, ledger, request.kinds, owner_finder(session, file.stack, ledger))
        refuse_other_stack(inventory.context)
        selection = request.select(inventory)
        notes = [*inventory.notes, *selection.notes]
        if not (selection.new or selection.declared):
            return Report([], notes, "Nothing to import.")
        drafts = Drafter(inventory, selection, _keys(request, file, inventory, selection)).drafts()
        bound = {address: found.live for address, found in selection.declared.items()}
        with_code = attach.as_imported(session, ledger.store, file.stack, bound)
        found = pins.as_imported(session, evolve(inventory.context, stack=with_code(file.stack)), bound)

        def completed(stack: Stack) -> Stack:
            if has_weights(stack):
                from runpod_iac._deploy.weights import attach as weights

                stack = weights.with_pins(stack, weights.as_imported(stack, bound))
            return pins.with_pins(with_code(stack), found)

        corrected = corrections.correct_drafts(file, inventory, drafts, selection.declared, completed)
        _write(session, file, ledger, inventory, corrected)
    rows = [(str(address), live.id, live.name, "bound") for address, (_, live) in selection.declared.items()]
    rows += [
        (d.address, d.found.live.id, d.found.live.name, "existing" if d.why_existing else "managed") for d in drafts
    ]
    notes += [f"{at}: {assumption_note(paths)}" for at, paths in corrected.assumed.items() if at in selection.declared]
    summary = f"Imported {len(rows)}" + (f" into {file.name}" if drafts else "") + ". Nothing was changed on Runpod."
    if selection.declared:
        summary += f" {advice.quoted('plan')} shows whether what was bound differs from its table."
    return Report(rows, [*notes, *_remarks(drafts, file.stack)], summary)


def _keys(request: ImportAll | ImportOne, file: StackFile, inventory: Inventory, selection: Selection) -> KeyChooser:
    in_file = file.addresses() | {former for r in file.stack.resources.values() for former in r.former_addresses}
    keys = KeyChooser(file.stack, [*in_file, *(entry.address for entry in inventory.state.entries())])
    if isinstance(request, ImportOne) and selection.new:
        if request.address in in_file or request.address != Address.of(request.kind.name, request.address.key):
            raise RpctlError(
                f"{request.address} cannot be added to {file.name}, and is not a resource of this stage.",
                "It is disabled, of another stage or a former key: choose another key. "
                "An instance or a module's resource must be declared first, and the import then binds it.",
            )
        keys.reserve(request.address)
    return keys


def _write(
    session: Session, file: StackFile, ledger: Ledger, inventory: Inventory, corrected: corrections.CorrectedTables
) -> None:
    """Write the file first. Tables without records can be bound again, but records without tables mean a delete."""
    earlier = ledger.state.history
    state = stamped(inventory.state.copy(), inventory.context)
    for address, record in state.resources.items():
        # A resource can gain a dependency without a link, as an image in ECR does on its delegation.
        if (resource := corrected.stack.resources.get(address)) and (
            gained := resource.needs & corrected.records.keys()
        ):
            state.resources[address] = evolve(record, dependencies=sorted({*record.dependencies, *gained}))
    state.resources |= corrected.records
    imported = {record.id for record in corrected.records.values()}
    state.strays = [stray for stray in state.strays if stray.record.id not in imported]
    if corrected.tables:
        file.refuse_unless_appendable(corrected.tables)
        file.append(corrected.tables)
    try:
        if corrected.records:
            recorder.add_import(
                session, ledger, corrected.stack, list(corrected.records), inventory.context.hasher, state
            )
            ledger.save(state)
    except StateError:
        # A write to a bucket can succeed although it reports a failure, so check before restoring the file.
        with suppress(OSError, RpctlError):
            if corrected.tables and session.ledger(file.stack).digest == ledger.digest:
                file.restore()
        raise
    recorder.prune(ledger, earlier)


def _remarks(drafts: list[Draft], stack: Stack) -> list[str]:
    notes = Notes()
    managed = [draft for draft in drafts if not draft.why_existing]
    for draft in managed:
        if CREDENTIAL in [*draft.kept_env, *draft.ignored.values()]:
            notes.add("What may be a credential stays on Runpod only; comments in the file say what.", draft.address)
        if paths := [path for path, reason in draft.ignored.items() if reason != CREDENTIAL]:
            notes.add(f"{', '.join(paths)} is under `ignore`; a comment says why.", draft.address)
        if draft.unreported:
            paths_text = ", ".join(draft.unreported)
            notes.add(f"Runpod does not report {paths_text}; taken to match the defaults.", draft.address)
    if managed and stack.stage == DEFAULT_STAGE and (others := [name for name in stack.stages if name != stack.stage]):
        notes.add(f"The new tables hold for every stage, so an apply of {', '.join(others)} would create its own.")
    return notes.lines()
