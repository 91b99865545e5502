"""Changing fields of an object. Every update and every undo of one goes through `update`."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from runpod_iac._api.client import Api, backoff
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._apply.polling import rounds
from runpod_iac._apply.writes import LAG, Write, damaged, has_moved, moved, not_stuck
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.capabilities import is_name_taken
from runpod_iac._kinds.names import with_fresh_suffix
from runpod_iac._kinds.values import Values

ATTEMPTS = 10
_UNCLEAR_ATTEMPTS = 3


class MovedError(RpctlError):
    """Someone else has written to the object."""


def read(api: Api, kind: Kind, id: str) -> Live:
    if live := kind.get(api, id):
        return live
    raise MovedError("it was deleted by someone else", "Plan again.")


def update(api: Api, write: Write, wanted: Values, seen: Live, guarded: Collection[str], desired: Values) -> Live:
    """Set the `wanted` fields, unless a `guarded` one no longer holds what was `seen`.

    `write` is filled in as things happen, so that it says what to undo also when this raises.
    """
    kind, wanted, unclear, patient = write.kind, dict(wanted), 0, api.stopped_by(None)
    live = read(api, kind, seen.id)
    for attempt in range(1, ATTEMPTS + 1):
        if write.in_doubt and _confirm(write, live, in_order=True):
            break
        _refuse_if_moved(kind, wanted, seen, live, guarded)
        if not (sending := {path: value for path, value in wanted.items() if _is_needed(kind, path, value, live)}):
            return live
        write.before, write.wanted = live, sending
        # What cannot be read back is taken from the stack, for a request that must carry it.
        whole = {path: value for path, value in desired.items() if not kind.field(path).readable}
        whole = {path: value for path, value in (live.values | whole | sending).items() if value is not None}
        try:
            with write.sending(api.clock):
                answer = kind.update(api, live, whole, sending)
        except UnclearError:
            unclear += 1
            api.say(f"No clear answer to updating {write.address}; reading it again.")
            is_last = unclear == _UNCLEAR_ATTEMPTS or attempt == ATTEMPTS or bool(api.stop and api.stop.is_set())
            live = settle(patient, write, LAG if is_last else backoff(attempt), in_order=unclear == 1)
            if write.after:
                break
            if is_last:
                raise
        except ApiError as error:
            earlier, live = live, live if error.status == 409 else _after_refusal(patient, write, error)
            if "name" in sending and is_name_taken(kind, error) and attempt < ATTEMPTS:
                wanted["name"] = with_fresh_suffix(sending["name"])
            elif error.status != 409 and not (error.status == 422 and _differs(kind, earlier, live)):
                raise
            elif attempt == ATTEMPTS:
                raise ApiError(f"{error.message} ({ATTEMPTS} attempts)", "Try again later.", error.status) from None
            else:
                api.sleep(backoff(attempt) / 4)
                live = read(api, kind, seen.id)
        else:
            write.took_effect(kind.observe(answer) if answer and answer.get("id") else read(patient, kind, seen.id))
            break
    return _verified(patient, write, desired)


def _is_needed(kind: Kind, path: str, value: object, live: Live) -> bool:
    spec, now = kind.field(path), live.values.get(path)
    if not (spec.readable and spec.type.same(value, now)):
        return True
    return value is not None and now is not None and spec.type.reordered(value, now)


def _refuse_if_moved(kind: Kind, wanted: Values, seen: Live, live: Live, guarded: Collection[str]) -> None:
    paths = [
        path
        for path in moved(kind, seen, live, guarded)
        if path not in wanted or _is_needed(kind, path, wanted[path], live)
    ]
    if paths:
        raise MovedError(f"{', '.join(paths)} was changed by another deploy", "Plan again to see what it holds now.")


def _differs(kind: Kind, earlier: Live, later: Live) -> bool:
    paths = kind.paths(earlier.values, later.values)
    return any(earlier.raw.get(key) != later.raw.get(key) for key in ("version", "status")) or bool(
        moved(kind, earlier, later, paths)
    )


def _after_refusal(api: Api, write: Write, error: ApiError) -> Live:
    """A refused request can still have had an effect, unless it was refused at the door or for a conflict."""
    before = write.before
    assert before
    if error.status in (401, 402, 403, 429):
        raise error
    try:
        live = read(api, write.kind, before.id)
    except ApiError:
        raise error from None
    if error.status != 422 and any(_has_landed(write, path, live) for path in write.wanted):
        write.took_effect(live)
    return live


def _has_landed(write: Write, path: str, live: Live) -> bool:
    spec, now = write.kind.field(path), live.values.get(path)
    has_changed = has_moved(spec, write.before.values.get(path) if write.before else None, now)
    return has_changed and (not spec.readable or spec.type.alike(write.wanted[path], now))


def settle(api: Api, write: Write, seconds: float, *, in_order: bool = False) -> Live:
    """Watch an update that is in doubt for this long, and fill in `after` if it has happened."""
    assert write.before
    for _ in rounds(api, seconds):
        live = read(api, write.kind, write.before.id)
        if _confirm(write, live, in_order=in_order):
            break
    return live


def _confirm(write: Write, live: Live, *, in_order: bool) -> bool:
    """Lift the doubt if this reading shows the update."""
    kind = write.kind
    missing = [path for path in write.wanted if not _has_landed(write, path, live)]
    # An update of order alone leaves little trace, as Runpod may not keep the order.
    is_reorder = all(
        kind.field(path).readable
        and kind.field(path).type.same(write.wanted[path], live.values.get(path))
        and not (in_order and _is_needed(kind, path, write.wanted[path], live))
        for path in missing
    )
    if is_reorder or len(missing) < len(write.wanted):
        write.took_effect(live)
    return write.after is not None


def _verified(api: Api, write: Write, desired: Values) -> Live:
    assert write.before
    assert write.after
    if _faults(write, write.before, write.after, desired) or write.kind.is_partial(write.after):
        # An answer can leave out what a read shows.
        with suppress(RpctlError):
            write.after = read(api, write.kind, write.after.id)
        if faults := _faults(write, write.before, write.after, desired):
            raise RpctlError(f"Runpod accepted the change, but {' and '.join(faults)}", "Report this to Runpod.")
    return write.after


def _faults(write: Write, before: Live, after: Live, desired: Values) -> list[str]:
    lost = not_stuck(write.kind, write.wanted, before, after)
    hurt = damaged(write.kind, write.wanted, desired, before, after)
    return [
        *([f"{', '.join(lost)} did not stick"] if lost else []),
        *([f"it damaged {', '.join(hurt)}"] if hurt else []),
    ]
