"""What can go wrong with a request."""

from __future__ import annotations

import re

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError

TRY_AGAIN = "Check the network and Runpod's status page, then try again."


class ApiError(RpctlError):
    """A request to Runpod failed. `status` is None when there was no answer."""

    def __init__(self, message: str, remedy: str = "", status: int | None = None) -> None:
        super().__init__(message, remedy)
        self.status = status

    def says(self, *phrases: str) -> bool:
        """Whether the message has one of the phrases.

        Runpod's errors have no code, so only their text tells them apart.
        """
        return any(phrase in self.message.casefold() for phrase in phrases)


class UnclearError(ApiError):
    """A timeout, a reset or a 5xx: if the request was a write, it may have happened."""


class SilenceError(UnclearError):
    """The request was sent, and nothing arrived within its idle limit."""


class BlockedError(ApiError):
    """Something between rpctl and Runpod refused the request with a 403, so the key was never checked."""


class NotSentError(ApiError):
    """No connection could be made, so the request certainly had no effect.

    `is_transient` is true for an outage, and false for a cause that only the user can fix, such as a bad certificate.
    """

    def __init__(self, message: str, remedy: str = TRY_AGAIN, *, is_transient: bool = False) -> None:
        super().__init__(message, remedy)
        self.is_transient = is_transient


class CertificateError(NotSentError):
    """The server speaks TLS, but its certificate is not trusted."""


class TooLargeError(ApiError):
    """The answer to a read is over the size limit. Asking again would not help."""


def refusal(status: int, detail: str, *, is_json: bool = True) -> ApiError:
    """Build the error for a refused request. Runpod's own refusals are JSON, so any other may be from a proxy."""
    if status == 403 and re.search(r"\b1010\b", detail):
        remedy = "Cloudflare blocked the request; the key is not at fault. Try another network or proxy."
        return BlockedError(detail, remedy, status)
    if status == 403 and not is_json:
        remedy = "A firewall or proxy may have blocked the request. If not, grant the API key this permission."
        return BlockedError(detail, remedy, status)
    if status == 401:
        login = advice.quoted("login")
        remedy = f"The API key is wrong or has expired. Run {login} to save a new one, or set RUNPOD_API_KEY."
    else:
        remedy = _REMEDIES.get(status, "")
    return ApiError(detail, remedy, status)


_REMEDIES = {
    402: "Add credit to the account in the Runpod console, then try again.",
    403: "The API key may not do this. Grant it the permission in the Runpod console, or use another key.",
    429: "Something else is using up this account's requests. Try again when it has finished.",
}
