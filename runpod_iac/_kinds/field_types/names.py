"""Names on Runpod, and the random suffix that rpctl adds where a name cannot be used twice."""

from __future__ import annotations

import re
import secrets
from typing import Any

from runpod_iac._kinds.field_types.values import Text

_SUFFIX = re.compile(r"--[0-9a-f]{6}")
_SUFFIX_LENGTH = 8


def without_suffix(name: str) -> str:
    end = len(name)
    while end > _SUFFIX_LENGTH and _SUFFIX.fullmatch(name, end - _SUFFIX_LENGTH, end):
        end -= _SUFFIX_LENGTH
    return name[:end]


def with_fresh_suffix(name: str) -> str:
    return f"{without_suffix(name)}--{secrets.token_hex(3)}"


def as_sent(name: str) -> str:
    """A name without what Runpod may have added: it used to put " -fb" after that of an endpoint with FlashBoot."""
    return name.strip().removesuffix(" -fb")


class Name(Text):
    def __init__(self) -> None:
        super().__init__()
        self.is_text = False

    def live_form(self, value: Any) -> Any:
        return without_suffix(value.strip())

    def loose_form(self, value: Any) -> Any:
        return self.live_form(as_sent(value)).casefold()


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
