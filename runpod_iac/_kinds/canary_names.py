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


def is_canary_of(name: str, original: str) -> bool:
    """A name that may have been cut to fit need only match as far as it goes."""
    stem, whole = without_suffix(as_sent(name)).removesuffix(_MARK), without_suffix(as_sent(original))
    return is_canary_name(name) and (whole.startswith(stem) if len(as_sent(name)) >= _ALWAYS_FITS else whole == stem)
