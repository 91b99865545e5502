"""Recording who holds a lock, the errors about locks, and the length of a lease."""

from __future__ import annotations

import json
import os
import re
import socket
import time
from collections.abc import Mapping

from runpod_iac._errors import LockedError, LockLostError, StateError
from runpod_iac._state.person import Person

MIN_LEASE_SECONDS, MAX_LEASE_SECONDS = 2, 600
UNKNOWN_HOLDER = "another run"
NO_STATE_REMEDY = (
    "What the stage has on Runpod goes on running and billing. If you have a copy of the state, put it back and run "
    "the command again. Otherwise `apply` or `destroy` with `--adopt` finds the objects by their names."
)


def this_process(person: Person, now: float) -> dict[str, object]:
    since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now))
    host = socket.gethostname()
    return {"user": person.who, "author": person.author, "host": host, "pid": os.getpid(), "since": since}


def describe_holder(record: bytes) -> str:
    """Describe a lock's holder. The text starts with the name that the history will show for that run."""
    try:
        holder = json.loads(record)
        login, process = "{user}@{host}".format_map(holder), "pid {pid}, since {since}".format_map(holder)
        text = f"{holder['author']} ({login}, {process})" if holder.get("author") else f"{login} ({process})"
    except (ValueError, KeyError, TypeError):
        return UNKNOWN_HOLDER
    return "".join(filter(str.isprintable, text))[:200]


def locked_error(location: str, holder: str, expiry_note: str) -> LockedError:
    return LockedError(
        f"The state {location} is locked by {holder}.",
        f"Wait for that run to end, or pass `--lock-timeout 10m` to queue behind it. {expiry_note}",
    )


def not_held_error(location: str) -> LockLostError:
    return LockLostError(f"This run does not hold the lock on {location}.", "Run the command again.")


def lost_error(location: str, reason: str, *, is_state_gone: bool = False) -> LockLostError:
    if is_state_gone:
        return LockLostError(f"There is no state at {location} any more: {reason} during this run.", NO_STATE_REMEDY)
    return LockLostError(
        f"Lost the lock on {location}: {reason}.",
        "Run the command again. It picks up whatever this run left unfinished.",
    )


def lease_seconds(environ: Mapping[str, str], default: int) -> int:
    text = environ.get("RPCTL_LEASE_SECONDS") or str(default)
    if not re.fullmatch(r"[0-9]{1,3}", text) or not MIN_LEASE_SECONDS <= int(text) <= MAX_LEASE_SECONDS:
        raise StateError(
            f"RPCTL_LEASE_SECONDS is {text!r}.",
            f"Give whole seconds from {MIN_LEASE_SECONDS} to {MAX_LEASE_SECONDS}, or unset it for {default}.",
        )
    return int(text)
