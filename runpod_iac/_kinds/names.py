"""Names on Runpod, and the random suffix that rpctl adds where a name cannot be used twice."""

from __future__ import annotations

import re
import secrets
from typing import Any

from runpod_iac._kinds.values import Text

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
