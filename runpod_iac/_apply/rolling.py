"""Replacing an endpoint's workers, by a release that changes nothing else."""

from __future__ import annotations

from datetime import UTC, datetime

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._apply.updating import read
from runpod_iac._apply.writes import MAX_LAG_SECONDS, Write, WriteEvent, WriteLog
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.health.fleet import version_of
from runpod_iac._kinds.schema.capabilities import RollsWorkers
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._polling import Poller

_RETRY_SECONDS = 30.0


def roll(api: Api, log: WriteLog, write: Write, id: str) -> Live:
    """Returns the object with its new release. Every retry sends the same mark, so it cannot make a second release."""
    kind, mark = write.kind, datetime.fromtimestamp(api.clock.now(), UTC).isoformat()
    assert isinstance(kind, RollsWorkers)
    retries = Poller(api, min(_RETRY_SECONDS, api.wait_timeout), jitter=True)
    # A write replaces the whole env, so each one starts from a fresh reading.
    while kind.release_mark(live := read(api, kind, id)) != mark:
        try:
            with log.sending(write, live):
                answer = kind.release_again(api, live, mark)
        except ApiError as error:
            if not ((isinstance(error, UnclearError) or error.status == 409) and retries.wait()):
                raise
        else:
            live = _confirmed(api, kind, write, kind.observe((answer or {}) | {"id": id}), mark)
            break
    log.advance(write, WriteEvent.SEEN, live)
    return live


def _confirmed(api: Api, kind: RollsWorkers, write: Write, after: Live, mark: str) -> Live:
    """Wait until the new release shows. Until then no worker counts as old, so a wait or a check would pass at once."""
    poller, before = Poller(api, MAX_LAG_SECONDS), write.before
    assert before
    while kind.release_mark(after) != mark or (version_of(before) and version_of(after) == version_of(before)):
        if not poller.wait():
            remedy = f"{advice.quoted('restart', write.address, '--hard')} scales it to zero and back instead."
            raise RpctlError("Runpod accepted the change, but made no new release", remedy)
        after = read(api, kind, before.id)
    return after if after.is_understood and not kind.is_partial(after) else read(api, kind, before.id)
