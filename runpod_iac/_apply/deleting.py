"""Deleting an object, which is safe to repeat."""

from __future__ import annotations

from runpod_iac._api.client import READ_ATTEMPTS, Api, backoff
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._events import Event, Listener
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Storage

_LONGEST_PAUSE = 15.0


def delete(api: Api, address: str, id: str, created: float | None, listener: Listener) -> None:
    kind, started, unclear, pause = kind_of(address), api.clock.now(), 0, 1.0
    while True:
        try:
            return kind.delete(api, id)
        except UnclearError:
            unclear += 1
            if (unclear == READ_ATTEMPTS or (api.stop and api.stop.is_set())) and not _exists(api, address, id):
                return None
            if unclear == READ_ATTEMPTS:
                raise
            api.sleep(backoff(unclear))
        except ApiError as error:
            # An earlier attempt may be what this one has run into.
            if error.status == 404 or (unclear and not _exists(api, address, id)):
                return None
            patience = (
                kind.delete_patience(error, started - created if created else None) if isinstance(kind, Storage) else 0
            )
            left = started + min(patience, api.wait_timeout) - api.clock.now()
            if left <= 0:
                raise
            if pause == 1.0:
                listener(Event("waiting", address, "delete", error.message, id))
            api.sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_PAUSE)


def _exists(api: Api, address: str, id: str) -> bool:
    return kind_of(address).get(api.stopped_by(None), id) is not None
