"""Recovering the work of a run that was killed, or that ended in doubt, by comparing its intents with what is live."""

from __future__ import annotations

from runpod_iac._api.client import Api
from runpod_iac._apply.lost_creates import candidates, duplicate_record, duplicate_watch
from runpod_iac._apply.writes import MAX_LAG_SECONDS
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan.secrets.earlier_values import superseded
from runpod_iac._polling import Poller
from runpod_iac._state.document import Entry, Hashes, Intent, Record, State
from runpod_iac._state.hashes import UNSURE, Hasher, is_fingerprint
from runpod_iac._structs import evolve

_WATCH_SECONDS = 3600


def recover(stored: State, account: Account, api: Api, hasher: Hasher, patience: float = MAX_LAG_SECONDS) -> State:
    """Return the state with the writes that did happen. Nothing is written, to Runpod or to the store."""
    state = evolve(stored.copy(), pending=[], running=None)
    if stored.running:
        state.attempts = [*state.attempts, stored.running]
    known_ids = {entry.record.id for entry in stored.mentioned()}
    creates = [intent for intent in stored.pending if intent.action == "create"]
    poller = Poller(api, patience)
    for is_last in poller:
        for kind in {kind_of(intent.address) for intent in creates} if poller.turns else ():
            account.add(kind, kind.list(api))
        creates = [intent for intent in creates if not _recover_create(state, intent, account, known_ids, hasher)]
        if not creates:
            break
        if not (poller.turns or is_last):
            api.say(f"An earlier run did not finish. Looking for what it may have created ({patience:.0f}s).")
    for intent in (intent for intent in creates if not intent.record.canary):
        named = account.named(kind_of(intent.address), intent.record.name)
        if ids := ", ".join(live.id for live in named if live.id not in {*known_ids, *intent.prior_ids}):
            account.notes.append(
                f"{intent.address}: {ids} has its name but other settings or another suffix, so it may be someone "
                "else's. It is left alone; --adopt takes it over."
            )
    for intent in stored.pending:
        if intent.action == "update":
            _recover_update(state, intent, account, hasher)
        elif intent.resent:
            _watch_for_duplicates(state, intent, account, known_ids, api.clock.now())
    state.retired, state.tasks = (
        [entry for entry in entries if _may_exist(entry, account)] for entries in (state.retired, state.tasks)
    )
    if stored.is_unfinished:
        account.notes.append("An earlier run did not finish, or is still going. What it did is taken into account.")
    return state


def _may_exist(entry: Entry, account: Account) -> bool:
    return bool(account.find(kind_of(entry.address), entry.record.id)) or entry.record.is_of_another_member(account.id)


def _recover_create(state: State, intent: Intent, account: Account, known_ids: set[str], hasher: Hasher) -> bool:
    kind = kind_of(intent.address)
    if intent.record.id:
        found = [live] if (live := account.find(kind, intent.record.id)) else []
    else:
        found = candidates(intent, account.named(kind, intent.record.name), known_ids)
    if len(found) > 1 and not intent.resent:
        ids = ", ".join(live.id for live in found)
        account.notes.append(f"{intent.address}: an earlier run may have created one of {ids}. None was taken.")
    elif found:
        known_ids.add(found[0].id)
        record = _as_created(kind, intent.record, found[0], hasher)
        if record.canary or isinstance(kind, Transient):
            entry = Entry(intent.address, duplicate_record(intent, found[0]) if record.canary else record)
            (state.tasks if isinstance(kind, Transient) else state.retired).append(entry)
            return True
        if (old := state.resources.get(intent.address)) and old.id != record.id:
            state.retired.append(Entry(intent.address, old))
            record = evolve(record, moved_back_from=old.moved_back_from)
        state.resources[intent.address] = record
    return bool(found)


def _as_created(kind: Kind, expected: Record, live: Live, hasher: Hasher) -> Record:
    """The answer to the create was never seen, so each field that can be updated must equal what was sent."""
    fields = dict(expected.fields)
    for path in kind.paths(fields):
        spec, now, hashes = kind.field(path), live.values.get(path), fields.get(path)
        if hashes is None:
            is_filled_in = spec.readable and not spec.only_while_declared and spec.type.alike(None, now)
            fields |= {path: Hashes("", hasher.live(spec, now, slow=False))} if now and is_filled_in else {}
        elif spec.replaces or not spec.readable or (spec.shows_after_restart and live.is_understood):
            fields[path] = Hashes(hashes.applied, hasher.live(spec, now, slow=is_fingerprint(hashes.live)))
    return evolve(expected, id=live.id, name=live.name, fields=fields)


def _recover_update(state: State, intent: Intent, account: Account, hasher: Hasher) -> None:
    kind, record = kind_of(intent.address), state.resources.get(intent.address)
    if (
        not record
        or record.id != intent.record.id
        or not (live := account.find(kind, record.id))
        or not live.is_understood
    ):
        return
    if intent.record.held:
        # The run was going to roll this endpoint. If it did not, the next run must.
        unverified = record.unverified or intent.record.unverified
        record = state.resources[intent.address] = evolve(record, held=intent.record.held, unverified=unverified)
    fields, may_have_landed = dict(record.fields), False
    for path, hashes in intent.record.fields.items():
        spec, now, old = kind.field(path), live.values.get(path), fields.get(path, Hashes())
        if spec.shows_after_restart and hasher.live_has_moved(spec, now, hashes):
            # Runpod may have the new value without showing it, so the next apply sends the value again.
            fields[path], may_have_landed = Hashes(UNSURE, hasher.live(spec, now, slow=False)), True
        elif not spec.readable or hashes.live == UNSURE:
            # It is not known whether the write happened, so the next apply sends the value again.
            if (not spec.readable and not now) or hasher.live_has_moved(spec, now, old):
                fields[path] = Hashes(UNSURE, hasher.live(spec, now, slow=True))
                may_have_landed = True
        elif not hasher.live_has_moved(spec, now, hashes):
            fields[path], may_have_landed = hashes, True
            if not any(hashes):
                del fields[path]
    if may_have_landed:
        # Nothing shows whether a password was written, so its old value is not counted as rotated away.
        moved = (path for path in intent.record.fields if fields.get(path) != record.fields.get(path))
        landed = {path: intent.record.fields[path] for path in moved if live.values.get(path)}
        state.resources[intent.address] = evolve(
            record,
            name=live.name,
            fields=fields,
            earlier_secrets=superseded(record, landed),
            dependencies=sorted({*record.dependencies, *intent.record.dependencies}),
            unverified=record.unverified or intent.record.unverified,
        )


def _watch_for_duplicates(state: State, intent: Intent, account: Account, known_ids: set[str], now: float) -> None:
    named = account.named(kind_of(intent.address), intent.record.name)
    duplicates = candidates(intent, named, known_ids)
    is_recent = now - (intent.record.created or 0) < _WATCH_SECONDS
    if duplicates and intent.action == "watch" and not (is_recent or intent.record.canary):
        # The run ended long ago, so someone may have made this one on purpose.
        ids = ", ".join(live.id for live in duplicates)
        account.notes.append(
            f"{intent.address}: an earlier run sent its create twice, and {ids} may be a second one. "
            "It is left alone; delete it in the console if nobody wants it."
        )
    elif duplicates:
        known_ids.update(live.id for live in duplicates)
        state.retired += [Entry(intent.address, duplicate_record(intent, live)) for live in duplicates]
    elif is_recent:
        state.pending.append(duplicate_watch(intent, [live.id for live in named]))
