"""What can go wrong with a request."""

from __future__ import annotations

import re

from runpod_iac._errors import RpctlError


class ApiError(RpctlError):
    """A request to Runpod failed. `status` is None when there was no answer."""

    def __init__(self, message: str, remedy: str = "", status: int | None = None) -> None:
        super().__init__(message, remedy)
        self.status = status

    def says(self, *phrases: str) -> bool:
        """Runpod's errors carry no code, so their prose is all there is to match."""
        return any(phrase in self.message.casefold() for phrase in phrases)


class UnclearError(ApiError):
    """A timeout, a reset or a 5xx: if the request was a write, it may have happened."""


def refusal(status: int, detail: str) -> ApiError:
    if status == 403 and re.search(r"\b1010\b", detail):
        remedy = "Cloudflare blocked the request; the key is not at fault. Try another network or proxy."
    else:
        remedy = _REMEDIES.get(status, "")
    return ApiError(detail, remedy, status)


_REMEDIES = {
    401: "The API key is wrong or has expired. Make a new one in the Runpod console and set RUNPOD_API_KEY.",
    402: "Add credit to the account in the Runpod console, then try again.",
    403: "The API key may not do this. Grant it the permission in the Runpod console, or use another key.",
    429: "Something else is using up this account's requests. Try again when it has finished.",
}
