"""Where a volume's gateway is, and the key that opens it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

import httpx

from runpod_iac._api.credentials import may_carry_key
from runpod_iac._api.errors import ApiError
from runpod_iac._errors import RpctlError

KEY_NAMES = ("RUNPOD_S3_ACCESS_KEY_ID", "RUNPOD_S3_SECRET_ACCESS_KEY")
URL_NAME = "RPCTL_VOLUME_S3_URL"
_MAKE_KEYS = (
    "Make an S3 API key under Settings in Runpod's console (https://console.runpod.io/user/settings), "
    "and set {} and {}."
).format(*KEY_NAMES)

DATA_CENTERS = (
    *("EU-CZ-1", "EU-RO-1", "EUR-IS-1", "EUR-NO-1", "US-CA-2", "US-GA-2", "US-IL-1", "US-KS-2"),
    *("US-MD-1", "US-MO-1", "US-MO-2", "US-NC-1", "US-NC-2", "US-NE-1", "US-WA-1"),
)
"""Those known to have a gateway. Runpod adds more, so any other is tried too, and this list explains a failure."""


class Access:
    """The gateway's settings, from the environment."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        # CI passes a secret that is not set as an empty variable, and a pasted one often ends in a line break.
        self.keys = [environ.get(name, "").strip() for name in KEY_NAMES]
        self._url = environ.get(URL_NAME, "").strip().rstrip("/")

    def ensure_usable(self) -> None:
        if missing := [name for name, key in zip(KEY_NAMES, self.keys, strict=True) if not key]:
            raise RpctlError(f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} not set", _MAKE_KEYS)
        for name, key in zip(KEY_NAMES, self.keys, strict=True):
            if not re.fullmatch(r"[!-~]+", key):
                raise RpctlError(f"{name} holds a space or a character outside ASCII", "Copy its value again.")
        if self._url and not _is_safe_url(self._url):
            remedy = "Write it as `https://HOST[:PORT]`. Plain HTTP is allowed on loopback only."
            raise RpctlError(f"{URL_NAME} is not a URL that files can be sent to", remedy)

    def url(self, data_center: str) -> str:
        return self._url or f"https://s3api-{data_center.lower()}.runpod.io"


def _is_safe_url(url: str) -> bool:
    with suppress(httpx.InvalidURL, ValueError):
        is_plain = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", url, re.ASCII)
        return bool(is_plain and httpx.URL(url).host and may_carry_key(url))
    return False


def no_gateway(data_center: str, status: int | None = None) -> ApiError:
    return ApiError(
        f"the volume is in {data_center}, which has no S3 gateway",
        f"Reach its files from a pod that mounts it, or keep them on a volume in one of: {', '.join(DATA_CENTERS)}.",
        status,
    )
