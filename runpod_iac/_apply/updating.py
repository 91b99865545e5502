"""Changing fields of an object. Every update, and every undo of one, goes through `Updater`."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._apply.comparing import changed_fields, damaged_fields, has_moved, lost_fields
from runpod_iac._apply.writes import MAX_LAG_SECONDS, Write, WriteEvent, WriteLog
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.names import with_fresh_suffix
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import is_name_taken
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._polling import Poller

MAX_ATTEMPTS = 10
_MAX_UNCLEAR_ANSWERS = 3
_REFUSED_BEFORE_ANY_EFFECT = (401, 402, 403, 429)


class MovedError(RpctlError):
    """Someone else has written to the object."""


def read(api: Api, kind: Kind, id: str) -> Live:
    if live := kind.get(api, id):
        return live
    raise MovedError("it was deleted by someone else", "Plan again.")


class Updater:
    """Carries out one update. The log is kept current at every point, so it says what to undo after an exception."""

    def __init__(self, api: Api, log: WriteLog, write: Write, desired: Values) -> None:
        """`desired` supplies the values that cannot be read back, in case a request must include them."""
        self._api = api
        self._uninterruptible_api = api.stopped_by(None)
        self._log = log
        self._write = write
        self._kind = write.kind
        self._desired = desired

    def set(self, wanted: Values, seen: Live, guarded: Collection[str], just_read: Live | None = None) -> Live:
        """Set the `wanted` fields, unless a `guarded` field no longer has the value that was `seen`.

        The object is read first, unless the caller passes a reading as `just_read`.
        """
        write, wanted, unclear = self._write, dict(wanted), 0
        retries = Poller(self._api, first=0.1, longest=1, jitter=True)
        live = just_read or read(self._api, self._kind, seen.id)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            if write.in_doubt and self._confirm(live, in_order=True):
                break
            self._refuse_if_moved(wanted, seen, live, guarded)
            if not (sending := {path: value for path, value in wanted.items() if self._is_needed(path, value, live)}):
                return live
            try:
                answer = self._send(live, sending)
            except UnclearError:
                unclear += 1
                self._api.say(f"No clear answer to updating {write.address}; reading it again.")
                is_last = unclear == _MAX_UNCLEAR_ANSWERS or attempt == MAX_ATTEMPTS
                live = self.watch(MAX_LAG_SECONDS if is_last else 2 * retries.next_pause(), in_order=unclear == 1)
                if write.after:
                    break
                if is_last:
                    raise
            except ApiError as error:
                earlier, live = live, live if error.status == 409 else self._after_refusal(error)
                if write.after:
                    raise
                if NAME.path in sending and is_name_taken(self._kind, error) and attempt < MAX_ATTEMPTS:
                    wanted[NAME.path] = with_fresh_suffix(sending[NAME.path])
                    continue
                if error.status != 409 and not (error.status == 422 and self._differs(earlier, live)):
                    raise
                if attempt == MAX_ATTEMPTS:
                    raise ApiError(
                        f"{error.message} ({MAX_ATTEMPTS} attempts)", "Try again later.", error.status
                    ) from None
                retries.wait()
                live = read(self._api, self._kind, seen.id)
            else:
                self._answered(answer, seen.id)
                break
        return self._verified()

    def watch(self, seconds: float, *, in_order: bool = False) -> Live:
        """Read the object for this long, or until it shows the update that is in doubt."""
        assert self._write.before
        for _ in Poller(self._api, seconds):
            live = read(self._api, self._kind, self._write.before.id)
            if self._confirm(live, in_order=in_order):
                break
        return live

    def _send(self, live: Live, sending: Values) -> Json | None:
        unreadable = {path: value for path, value in self._desired.items() if not self._kind.field(path).readable}
        whole = {path: value for path, value in (live.values | unreadable | sending).items() if value is not None}
        with self._log.sending(self._write, live, sending):
            return self._kind.update(self._api, live, whole, sending)

    def _answered(self, answer: Json | None, id: str) -> None:
        live = self._kind.observe(answer) if answer and answer.get("id") else None
        after = live if live and live.is_understood else read(self._uninterruptible_api, self._kind, id)
        self._log.advance(self._write, WriteEvent.SEEN, after)

    def _is_needed(self, path: str, value: object, live: Live) -> bool:
        spec, now = self._kind.field(path), live.values.get(path)
        if spec.shows_after_restart or not (spec.readable and spec.type.same(value, now)):
            return True
        return value is not None and now is not None and spec.type.reordered(value, now)

    def _refuse_if_moved(self, wanted: Values, seen: Live, live: Live, guarded: Collection[str]) -> None:
        changed = changed_fields(self._kind, seen, live, guarded)
        if paths := [path for path in changed if path not in wanted or self._is_needed(path, wanted[path], live)]:
            raise MovedError(
                f"{', '.join(paths)} was changed by another deploy", "Plan again to see what it holds now."
            )

    def _differs(self, earlier: Live, later: Live) -> bool:
        if any(earlier.raw.get(key) != later.raw.get(key) for key in ("version", "status")):
            return True
        return bool(changed_fields(self._kind, earlier, later, self._kind.paths(earlier.values, later.values)))

    def _after_refusal(self, error: ApiError) -> Live:
        """Read the object after a refusal, which can still have had an effect unless the key, balance or rate caused
        it.
        """
        write = self._write
        assert write.before
        if error.status in _REFUSED_BEFORE_ANY_EFFECT:
            raise error
        try:
            live = read(self._uninterruptible_api, self._kind, write.before.id)
        except ApiError:
            raise error from None
        if error.status != 422 and any(self._has_landed(path, live) for path in write.sent):
            self._log.advance(write, WriteEvent.SEEN, live)
        return live

    def _has_landed(self, path: str, live: Live) -> bool:
        write, spec, now = self._write, self._kind.field(path), live.values.get(path)
        has_changed = has_moved(spec, write.before.values.get(path) if write.before else None, now)
        is_as_sent = spec.type.alike(write.sent[path], now) or spec.is_rounding(write.sent[path], now)
        return has_changed and (not spec.readable or is_as_sent)

    def _confirm(self, live: Live, *, in_order: bool) -> bool:
        """End the doubt if this reading shows the update."""
        write = self._write
        missing = [path for path in write.sent if not self._has_landed(path, live)]
        # An update that changes only the order of a list is hard to see, as Runpod may not keep the order.
        is_reorder = all(
            (spec := self._kind.field(path)).readable
            and spec.type.same(write.sent[path], live.values.get(path))
            and not (in_order and self._is_needed(path, write.sent[path], live))
            for path in missing
        )
        if is_reorder or len(missing) < len(write.sent):
            self._log.advance(write, WriteEvent.SEEN, live)
        return write.after is not None

    def _verified(self) -> Live:
        write = self._write
        assert write.after
        if self._faults() or self._kind.is_partial(write.after):
            # The answer to a write can leave out fields that a read shows.
            with suppress(RpctlError):
                self._log.advance(write, WriteEvent.SEEN, read(self._uninterruptible_api, self._kind, write.after.id))
            if faults := self._faults():
                raise RpctlError(f"Runpod accepted the change, but {' and '.join(faults)}", "Report this to Runpod.")
        return write.after

    def _faults(self) -> list[str]:
        write = self._write
        assert write.before and write.after
        lost = lost_fields(self._kind, write.sent, write.before, write.after)
        damaged = damaged_fields(self._kind, write.sent, self._desired, write.before, write.after)
        return [
            *([f"{', '.join(lost)} did not stick"] if lost else []),
            *([f"it damaged {', '.join(damaged)}"] if damaged else []),
        ]
