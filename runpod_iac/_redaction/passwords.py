"""Telling a short password from a short setting.

Everything that a stack takes from the environment is a secret, `BATCH=1` included, and masking all of it would ruin
ordinary output. A password must be masked however short it is, so it is marked.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from runpod_iac._redaction.matching import TELLING_LENGTH
from runpod_iac._redaction.shapes import without_credentials

SHORT_PASSWORD = re.compile(r"(?=.*[A-Za-z]{2})(?=.*[0-9!#%&*+@^])\S{6,7}")
"""Short text that is still unlike a word or a number, such as `hunter2`."""
_NAME = (
    r"(?:\A|_)(?:(?<!EOS_)(?<!BOS_)(?<!PAD_)(?<!UNK_)(?<!SEP_)(?<!STOP_)(?<!MAX_)TOKEN|SECRET|PWD?|PIN|CREDENTIALS?"
    r"|(?:DB|PG)?PASS|[A-Z]*PASS(?:WORD|WD|PHRASE|CODE)|(?:BASIC|PROXY|HTTP)_AUTH"
    r"|(?<!SORT_)(?<!PARTITION_)(?<!PRIMARY_)(?<!CACHE_)(?<!INPUT_)(?<!OUTPUT_)(?<=_)KEY|(?:API|ACCESS|SECRET)KEY)"
    r"(?:_?\d+|_(?:PROD|STAGING|DEV|TEST|OLD|NEW|VALUE))?\Z"
)
_SWITCHES = frozenset({"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null", "empty"})


class Password(str):
    """A secret that is known to be a credential."""

    __slots__ = ()


class Use(NamedTuple):
    """A field that is built from secrets."""

    path: str
    value: Any
    sources: Iterable[str]
    is_for_secrets: bool


def marked(secrets: Mapping[str, str], uses: Iterable[Use]) -> Iterator[str]:
    """The values of `secrets`, and as a `Password` each short one whose source or use says that it is a credential."""
    yield from secrets.values()
    short = {source: text.strip() for source, text in secrets.items() if len(text.strip()) < TELLING_LENGTH}
    short = {source: text for source, text in short.items() if text.lower() not in _SWITCHES}
    found = {source for source in short if _names_a_credential(re.sub(r"\.txt\Z", "", source))}
    for use in uses if short else ():
        for source in (each for each in use.sources if each in short and each not in found):
            if use.is_for_secrets or _names_a_credential(use.path) or _stands_as_one(short[source], use.value):
                found.add(source)
    yield from (Password(short[source]) for source in found)


def _names_a_credential(name: str) -> bool:
    return bool(re.search(_NAME, re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()))


def _stands_as_one(secret: str, value: Any) -> bool:
    """As in `postgres://me:SECRET@db`, or after `--password`."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
    return isinstance(text, str) and without_credentials(text).count(secret) < text.count(secret)
