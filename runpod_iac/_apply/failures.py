"""Putting any exception of a step into words."""

from __future__ import annotations

from runpod_iac._api.client import Api
from runpod_iac._errors import RpctlError
from runpod_iac._events import Failure

INTERRUPTED = Failure("", "Interrupted.")


def explain(error: Exception, api: Api) -> tuple[str, str]:
    """The message and the remedy. A bug in rpctl is reported like any failure, so that the rollback still runs."""
    if isinstance(error, RpctlError):
        return error.message, error.remedy
    return f"unexpected {type(error).__name__}: {api.redact(str(error))}", "This is a bug in rpctl; please report it."
