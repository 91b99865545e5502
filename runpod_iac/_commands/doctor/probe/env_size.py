"""Measures how much env an endpoint accepts. Runpod publishes no limit, and small code bundles are sent in env."""

from __future__ import annotations

import base64
import random

from runpod_iac._api.client import Json, item_path
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.probe.scratch import ENDPOINT, MAX_LAG, ScratchObjects
from runpod_iac._commands.doctor.probe.suite import status_and_message
from runpod_iac._commands.doctor.report import Result, ok, warn
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._polling import Poller

NEEDED_KB = 80
"""The size of the largest bundle that is sent in env, with the bootstrap."""
# A binary search starts in the middle, so the size that matters is always tried, and four requests are enough.
_SIZES_KB = (4, 8, 16, 24, 32, 48, 64, NEEDED_KB, 100, 128, 200, 256, 400, 512, 1000)
_VALUE_SIZE = 30_000
# A proxy or a database may answer too much data with a server error.
_REFUSALS = (400, 413, 422, 500)


def largest_env(scratch: ScratchObjects, live: Live) -> Result:
    own = scratch.read(ENDPOINT, live).raw.get("env") or {}
    low, high, refusal = 0, len(_SIZES_KB), ""
    while low < high:
        middle = (low + high) // 2
        if problem := _problem_with_size(scratch, live, own, _SIZES_KB[middle]):
            high, refusal = middle, f" {_SIZES_KB[middle]} KB {problem}."
        else:
            low = middle + 1
    scratch.patch(ENDPOINT, live, {"env": own})
    taken = _SIZES_KB[low - 1] if low else 0
    message = f"It takes {taken} KB of env.{refusal}" if taken else refusal.strip()
    if taken < NEEDED_KB:
        return warn(f"{message} Code in env needs up to {NEEDED_KB} KB.", "A deploy of more code than fits will fail.")
    return ok(message)


def _problem_with_size(scratch: ScratchObjects, live: Live, own: Json, kilobytes: int) -> str:
    """Say what went wrong with an env of this size, or return "" if it was stored whole."""
    # The text is random, like a bundle, so that Runpod cannot store it compressed.
    text = base64.b64encode(random.Random(kilobytes).randbytes(kilobytes * 750)).decode()
    sent = {f"PART_{start}": text[start : start + _VALUE_SIZE] for start in range(0, len(text), _VALUE_SIZE)}
    try:
        scratch.api.send("PATCH", item_path(ENDPOINT.collection, live.id), {"env": own | sent})
    except ApiError as error:
        if error.status not in _REFUSALS:
            raise
        return f"is refused: {status_and_message(error)}"
    for _ in Poller(scratch.api, MAX_LAG / 5, first=1):
        if sent.items() <= (scratch.read(ENDPOINT, live).raw.get("env") or {}).items():
            return ""
    return "is accepted, but does not read back whole"
