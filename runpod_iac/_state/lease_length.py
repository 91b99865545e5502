"""How long a lease on shared state lasts."""

from __future__ import annotations

import re
from collections.abc import Mapping

from runpod_iac._errors import StateError

SHORTEST, LONGEST = 2, 600


def lease_seconds(environ: Mapping[str, str], default: int) -> int:
    text = environ.get("RPCTL_LEASE_SECONDS") or str(default)
    if not re.fullmatch(r"[0-9]{1,3}", text) or not SHORTEST <= int(text) <= LONGEST:
        raise StateError(
            f"RPCTL_LEASE_SECONDS is {text!r}.",
            f"Give whole seconds from {SHORTEST} to {LONGEST}, or unset it for {default}.",
        )
    return int(text)
