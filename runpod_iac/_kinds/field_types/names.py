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
    """Remove what Runpod may have added to a name. It used to append " -fb" for an endpoint with FlashBoot."""
    return name.strip().removesuffix(" -fb")


class Name(Text):
    def __init__(self) -> None:
        super().__init__()
        self.is_text = False

    def live_form(self, value: Any) -> Any:
        return without_suffix(value.strip())

    def loose_form(self, value: Any) -> Any:
        return self.live_form(as_sent(value)).casefold()


_CANARY_MARK = "-rpctl-canary"
_SAFE_LENGTH = 63
"""Runpod documents no limit, so a canary's name is longer than this only if the original name is."""


def canary_name(name: str) -> str:
    """Return a new name for a canary. The suffix is random, because an endpoint's name stays taken after deletion."""
    ending = with_fresh_suffix(_CANARY_MARK)
    return without_suffix(as_sent(name))[: max(len(name), _SAFE_LENGTH) - len(ending)] + ending


def is_canary_name(name: str) -> bool:
    name = as_sent(name)
    return name != without_suffix(name) and without_suffix(name).endswith(_CANARY_MARK)


def is_canary_of(name: str, original: str) -> bool:
    """Whether `name` is that of a canary of `original`. A name that was cut to fit only has to be a prefix."""
    stem, whole = without_suffix(as_sent(name)).removesuffix(_CANARY_MARK), without_suffix(as_sent(original))
    return is_canary_name(name) and (whole.startswith(stem) if len(as_sent(name)) >= _SAFE_LENGTH else whole == stem)
