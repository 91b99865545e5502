"""Finding out which account an API key belongs to."""

from __future__ import annotations

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, BlockedError
from runpod_iac._kinds import KINDS


def identify(api: Api) -> dict[str, object]:
    """The account of a key that Runpod accepts. It is empty if the key is valid and may not read the account."""
    try:
        return api.get("/v2/account")
    except ApiError as error:
        if error.status != 404:
            _raise_unless_scope_is_missing(error)
            return {}
    # Any web server can answer 404, so only a route that every Runpod has shows that the key was checked.
    try:
        KINDS["template"].list(api)
    except ApiError as error:
        _raise_unless_scope_is_missing(error)
    return {}


def is_scope_missing(error: ApiError) -> bool:
    """Runpod answers 401 to a bad key, and 403 only to a valid one."""
    return error.status == 403 and not isinstance(error, BlockedError)


def _raise_unless_scope_is_missing(error: ApiError) -> None:
    if not is_scope_missing(error):
        raise error
