"""Checks an API key with Runpod, and saves it."""

from __future__ import annotations

from typing import NamedTuple

from runpod_iac._api.credentials import KEY_VARIABLE, bare_key, checked_key, find_origin, why_rejected
from runpod_iac._api.errors import ApiError
from runpod_iac._api.key_file import DEFAULT_PROFILE, NAME, KeyFile
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._live.identity import identify

KEY_PAGE = "https://console.runpod.io/user/credentials"


class LoginResult(NamedTuple):
    """What `login` tells the user."""

    summary: str
    warnings: list[str]


def refuse_early(session: Session) -> None:
    """Raise any error that would stop a login, before the user makes a key that the console shows only once."""
    if session.settings.sandbox:
        raise RpctlError("The sandbox needs no key.", "Leave out --sandbox to log in to Runpod.")
    find_origin(session.environ)
    KeyFile().refuse_unusable(session.settings.profile or DEFAULT_PROFILE)


def log_in(session: Session, pasted: str) -> LoginResult:
    key, profile = checked_key(pasted, "The key that you gave"), session.settings.profile or DEFAULT_PROFILE
    try:
        account = identify(session.api(key=key))
    except ApiError as error:
        if error.status != 401:
            raise RpctlError(f"Couldn't check the key, so it was not saved: {error.message}", error.remedy) from None
        remedy = f"{why_rejected(key)} Make a new key at {KEY_PAGE}.".strip()
        raise RpctlError(f"Runpod refused the key, so it was not saved: {error.message}", remedy) from None
    file = KeyFile()
    file.save(profile, key)
    owner = account.get("email") or account.get("id")
    summary = f"Saved the key{f' of {owner}' if owner else ''} under [{profile}] in {NAME}."
    warnings = []
    if not account:
        warnings.append("The key is valid. It lacks account:read, so rpctl cannot tie a state to its account.")
    if bare_key(session.environ.get(KEY_VARIABLE, "")) not in ("", key):
        warnings.append(
            f"{KEY_VARIABLE} is set to another key, which overrides this one unless you add --profile {profile}. "
            + ("Inside a pod, Runpod sets it to the pod's own key." if "RUNPOD_POD_ID" in session.environ else "")
        )
    if profile != DEFAULT_PROFILE:
        summary += f" Use it with --profile {profile}."
    elif file.runpodctl_key not in (None, key):
        warnings.append("runpodctl has another key in that file (`apikey`), and goes on using it.")
    return LoginResult(summary, [warning.strip() for warning in warnings])
