"""Who holds a lock, in words for whoever has to wait."""

from __future__ import annotations

import getpass
import json
import os
import socket
import time

from runpod_iac._errors import LockedError

UNKNOWN_HOLDER = "another run"


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return "unknown"


def this_process(now: float) -> dict[str, object]:
    since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now))
    return {"user": user_name(), "host": socket.gethostname(), "pid": os.getpid(), "since": since}


def describe_holder(record: bytes) -> str:
    try:
        text = "{user}@{host} (pid {pid}, since {since})".format_map(json.loads(record))
    except (ValueError, KeyError, TypeError):
        return UNKNOWN_HOLDER
    return "".join(filter(str.isprintable, text))[:200]


def locked_error(location: str, holder: str, frees_itself: str) -> LockedError:
    return LockedError(
        f"The state {location} is locked by {holder}.",
        f"Wait for that run to end, or pass `--lock-timeout 10m` to queue behind it. {frees_itself}",
    )
