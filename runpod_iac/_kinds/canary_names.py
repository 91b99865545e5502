"""The name of a canary on Runpod. It says what the object is, even to someone who has lost the state."""

from __future__ import annotations

from runpod_iac._kinds.names import as_sent, with_fresh_suffix, without_suffix

_MARK = "-rpctl-canary"
_ALWAYS_FITS = 63
"""Runpod documents no limit, so a name is only longer than this if the one that it copies is."""


def canary_name(name: str) -> str:
    """It has a random suffix, because the name of an endpoint stays taken after its deletion."""
    ending = with_fresh_suffix(_MARK)
    return without_suffix(as_sent(name))[: max(len(name), _ALWAYS_FITS) - len(ending)] + ending


def is_canary_name(name: str) -> bool:
    name = as_sent(name)
    return name != without_suffix(name) and without_suffix(name).endswith(_MARK)
