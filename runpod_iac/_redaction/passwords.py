"""Tells a short password from a short setting.

Everything that a stack takes from the environment is a secret, `BATCH=1` included, and masking all of it would ruin
ordinary output. A password must be masked however short it is, so it is marked.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH
from runpod_iac._redaction.shapes import without_credentials

SHORT_PASSWORD = re.compile(r"(?=.*[A-Za-z]{2})(?=.*[0-9!#%&*+@^])\S{6,7}")
"""Short text that is still unlike a word or a number, such as `hunter2`."""
_CREDENTIAL_NAME = (
    r"(?:\A|_)(?:(?<!EOS_)(?<!BOS_)(?<!PAD_)(?<!UNK_)(?<!SEP_)(?<!STOP_)(?<!MAX_)TOKEN|SECRET|PWD?|PIN|CREDENTIALS?"
    r"|(?:DB|PG)?PASS|[A-Z]*PASS(?:WORD|WD|PHRASE|CODE)|(?:BASIC|PROXY|HTTP)_AUTH"
    r"|(?<!SORT_)(?<!PARTITION_)(?<!PRIMARY_)(?<!CACHE_)(?<!INPUT_)(?<!OUTPUT_)(?<=_)KEY|(?:API|ACCESS|SECRET)KEY)"
    r"(?:_?\d+|_(?:PROD|STAGING|DEV|TEST|OLD|NEW|VALUE))?\Z"
)
_SWITCHES = frozenset({"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null", "empty"})


class Password(str):
    """A secret that is known to be a credential."""

    __slots__ = ()


class Use(Struct, frozen=True):
    """A field that is built from secrets."""

    path: str
    value: Any
    sources: Iterable[str]
    is_for_secrets: bool


def marked(secrets: Mapping[str, str], uses: Iterable[Use]) -> Iterator[str]:
    """Yield the values of `secrets`, and then a `Password` for each short value that is a credential."""
    yield from secrets.values()
    short = {source: text.strip() for source, text in secrets.items() if len(text.strip()) < DISTINCTIVE_LENGTH}
    found = {source for source, text in short.items() if is_credential(source, text)}
    for use in uses if short else ():
        undecided = [source for source in use.sources if source in short and source not in found]
        found.update(source for source in undecided if is_credential(source, short[source], use))
    yield from (Password(short[source]) for source in found)


def is_credential(source: str, text: str, use: Use | None = None) -> bool:
    """Whether the text of a variable or file is a credential, judging by its name and by the field that uses it."""
    if (text := text.strip()).lower() in _SWITCHES:
        return False
    if _names_a_credential(source.removesuffix(".txt")):
        return True
    return bool(
        use and (use.is_for_secrets or _names_a_credential(use.path) or _is_in_password_position(text, use.value))
    )


def _names_a_credential(name: str) -> bool:
    return bool(re.search(_CREDENTIAL_NAME, re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()))


def _is_in_password_position(secret: str, value: Any) -> bool:
    """Whether the secret is where a password goes, as in `postgres://me:SECRET@db` or after `--password`."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
    return isinstance(text, str) and without_credentials(text).count(secret) < text.count(secret)
