"""Stores bundles with the history, and removes unneeded ones from the store and from volumes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._deploy.code.attach import bundles_of, refuse_to_store_credentials
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError, StateError
from runpod_iac._events import Outcome
from runpod_iac._kinds import KINDS, kind_of
from runpod_iac._kinds.field_types.code import Carrier
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.code_fields import CODE_VOLUME
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan
from runpod_iac._state.document import State, Uploaded
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


def needed_by_history(state: State) -> set[str]:
    return {digest for revision in state.history for digest in revision.bundles}


def keep(ledger: Ledger, plan: Plan, context: Context) -> None:
    """Store the plan's bundles before anything is sent, so that a rollback can always bring them back."""
    if bundles := bundles_of(context.stack):
        makes_a_revision = plan.changes or plan.has_caught_up or ledger.state.is_unfinished
        wanted = bundles.keys() if makes_a_revision else bundles.keys() & needed_by_history(ledger.state)
        refuse_to_store_credentials(context, missing := wanted - ledger.store.bundles())
        for digest in missing:
            ledger.store.write_bundle(digest, bundles[digest].archive)


def prune(session: Session, api: Api, ledger: Ledger, plan: Plan, context: Context, outcome: Outcome) -> None:
    """Remove unneeded bundles after a run. What cannot be removed now is removed after a later run."""
    state = ledger.state
    if state.is_unfinished or outcome.status == "incomplete":
        return
    if context.shipping or needed_by_history(context.state):
        with suppress(StateError):
            for digest in (
                ledger.store.bundles() - needed_by_history(state) - set(_live_digests(plan, context, outcome))
            ):
                ledger.store.delete_bundle(digest)
    if state.uploads and outcome.status != "rolled-back":
        deleted = {delete.id for delete in plan.deletes} - {entry.record.id for entry in state.entries()}
        deleted |= set(_vanished_volumes(context))
        # After a destroy the store still has the bundles, from which a rollback uploads them again.
        needed = () if plan.options.destroy and not plan.options.is_partial else needed_by_history(state)
        if (uploads := remove_files(session, api, state, needed, deleted)) != state.uploads:
            with suppress(StateError):
                ledger.save(evolve(state, uploads=uploads))


def _vanished_volumes(context: Context) -> Iterator[str]:
    """Yield the volumes that held an uploaded bundle and that someone has deleted."""
    kind = KINDS[CODE_VOLUME.link]
    for upload in context.state.uploads if kind.name in context.account.objects else ():
        if not context.account.find(kind, upload.volume):
            yield upload.volume


def _live_digests(plan: Plan, context: Context, outcome: Outcome) -> Iterator[str]:
    """Yield the digests of the live code that the run did not replace."""
    for address, record in context.state.resources.items():
        kind, planned = kind_of(address), plan.resources.get(address)
        if isinstance(kind, RunsCode) and (carrier := _carrier(context.live(address, record))) and carrier.release:
            is_written = planned and (planned.creates or kind.code_field.path in planned.updates)
            if not (is_written and outcome.ok):
                yield carrier.release.digest


def _carrier(live: Live | None) -> Carrier | None:
    carrier: Carrier | None = live.values.get(RunsCode.code_field.path) if live else None
    return carrier


def remove_files(
    session: Session, api: Api, state: State, needed: Collection[str], deleted: Collection[str]
) -> list[Uploaded]:
    """Remove this stage's files whose digest is not `needed` and that nothing runs. Returns those that stay.

    `deleted` has the ids of the objects that have just gone, which a listing may still show.
    """
    from runpod_iac._api.volume_files import VolumeFile
    from runpod_iac._deploy.volume_files import volume_files

    uploads = [each for each in state.uploads if each.volume not in deleted]
    if not (unneeded := [each for each in uploads if each.digest not in needed]):
        return uploads
    volumes = volume_files(session)
    try:
        volumes.ensure_usable()
        # Any workload on the account may run the file, such as an endpoint that was handed to another stage.
        envs = "\n".join(str(live.raw.get("env")) for live in workloads(api, state) if live.id not in deleted)
        for file in (each for each in unneeded if each.key not in envs):
            volumes.delete(api, VolumeFile(*file.place))
            uploads.remove(file)
    except RpctlError as error:
        session.say(f"Old code stays on its volume until a later run removes it: {error.message}")
    return uploads


def workloads(api: Api, state: State) -> Iterator[Live]:
    own = {kind_of(entry.address).collection for entry in state.entries()}
    for collection, kind in {kind.collection: kind for kind in KINDS.values() if isinstance(kind, RunsCode)}.items():
        try:
            yield from kind.list(api)
        except ApiError as error:
            # A key needs only the kinds that its stack uses.
            if error.status != 403 or collection in own:
                raise
    # A task that another run has just started may not be listed yet.
    yield from filter(None, (kind_of(task.address).get(api, task.record.id) for task in state.tasks))
