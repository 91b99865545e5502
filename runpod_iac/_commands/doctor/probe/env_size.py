"""How much env an endpoint takes. Runpod publishes no figure, and small bundles of code travel there."""

from __future__ import annotations

import base64
import random

from runpod_iac._api.client import Json, item_path
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.doctor.probe.scratch import ENDPOINT, LAG, Scratch
from runpod_iac._commands.doctor.probe.suite import answer
from runpod_iac._commands.doctor.report import Verdict, ok, warn
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._polling import Poller

NEEDED_KB = 80
"""The largest bundle that travels in env, with the bootstrap."""
# A binary search starts in the middle, so the size that matters is always tried, and four requests are enough.
_SIZES_KB = (4, 8, 16, 24, 32, 48, 64, NEEDED_KB, 100, 128, 200, 256, 400, 512, 1000)
_VALUE_SIZE = 30_000
# A proxy or a database may answer too much data with a server error.
_REFUSALS = (400, 413, 422, 500)


def largest_env(scratch: Scratch, live: Live) -> Verdict:
    own = scratch.read(ENDPOINT, live).raw.get("env") or {}
    low, high, refusal = 0, len(_SIZES_KB), ""
    while low < high:
        middle = (low + high) // 2
        if fault := _fault(scratch, live, own, _SIZES_KB[middle]):
            high, refusal = middle, f" {_SIZES_KB[middle]} KB {fault}."
        else:
            low = middle + 1
    scratch.patch(ENDPOINT, live, {"env": own})
    taken = _SIZES_KB[low - 1] if low else 0
    said = f"It takes {taken} KB of env.{refusal}" if taken else refusal.strip()
    if taken < NEEDED_KB:
        return warn(f"{said} Code in env needs up to {NEEDED_KB} KB.", "A deploy of more code than fits will fail.")
    return ok(said)


def _fault(scratch: Scratch, live: Live, own: Json, kilobytes: int) -> str:
    """What became of so much env, or nothing if it was stored whole."""
    # It is random, like a bundle, so that storage that compresses gains nothing.
    text = base64.b64encode(random.Random(kilobytes).randbytes(kilobytes * 750)).decode()
    sent = {f"PART_{start}": text[start : start + _VALUE_SIZE] for start in range(0, len(text), _VALUE_SIZE)}
    try:
        scratch.api.send("PATCH", item_path(ENDPOINT.collection, live.id), {"env": own | sent})
    except ApiError as error:
        if error.status not in _REFUSALS:
            raise
        return f"is refused: {answer(error)}"
    for _ in Poller(scratch.api, LAG / 5, first=1):
        if sent.items() <= (scratch.read(ENDPOINT, live).raw.get("env") or {}).items():
            return ""
    return "is accepted, but does not read back whole"
