"""Deleting an object, which is safe to repeat. This is the only code that deletes, and it needs a permit."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._events import Event, Listener
from runpod_iac._kinds.schema.capabilities import Storage
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.deletes import gate
from runpod_iac._polling import Poller

_MAX_UNCLEAR_ANSWERS = 4


def delete(
    api: Api,
    permit: gate.Permit,
    listener: Listener,
    around_each: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> None:
    """`around_each` wraps every request, so that a write log can follow the requests."""
    candidate, unclear = permit.candidate, 0
    if candidate.is_of_another_member:
        raise RpctlError(
            "only the member who added it can delete it",
            "Ask them to run this command with their own API key. If they have left the organisation, or have removed "
            f"it by hand, forget it with {advice.quoted('state rm', candidate.address)}.",
        )
    kind, created = candidate.kind, candidate.record.created
    retries, refusal_retries = Poller(api, first=0.35, jitter=True), Poller(api, first=1, longest=15)

    def is_gone() -> bool:
        return kind.get(api.stopped_by(None), candidate.id) is None

    while True:
        try:
            with around_each():
                return kind.delete(api, candidate.id)
        except UnclearError:
            unclear += 1
            if (unclear == _MAX_UNCLEAR_ANSWERS or (api.stop and api.stop.is_set())) and is_gone():
                return None
            if unclear == _MAX_UNCLEAR_ANSWERS:
                raise
            retries.wait()
        except ApiError as error:
            # The error may mean that an earlier attempt succeeded.
            if error.status == 404 or (unclear and is_gone()):
                return None
            age = refusal_retries.started - created if created else None
            seconds = kind.delete_retry_seconds(error, age) if isinstance(kind, Storage) else 0
            refusal_retries.deadline = refusal_retries.started + min(seconds, api.wait_timeout)
            if not refusal_retries.turns and not refusal_retries.is_over:
                listener(Event("waiting", str(candidate.address), "delete", error.message, candidate.id))
            if not refusal_retries.wait():
                raise


def read_new(api: Api, kind: Kind, id: str, seconds: float) -> Live | None:
    """Wait for a new object to show. Until it does, a 404 from its DELETE would not mean that it is gone."""
    # An object that cannot be read is still deleted, or it would go on being billed.
    with suppress(RpctlError):
        for _ in Poller(api, seconds):
            if live := kind.get(api, id):
                return live
    return None


def own_permit(candidate: gate.Candidate) -> gate.Permit:
    """A permit for an object that this run created and that nothing uses."""
    decision = gate.decide(candidate, gate.Claims())
    assert isinstance(decision, gate.Permit)
    return decision


def delete_own(api: Api, address: Address, live: Live, listener: Listener = lambda event: None) -> None:
    delete(api, own_permit(gate.made_by_this_run(address, live)), listener)
