"""A set of secrets, and how they are masked in each kind of text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache

from runpod_iac._redaction.matching import TELLING_LENGTH, Matcher
from runpod_iac._redaction.spellings import spellings

# Masking every "1" inside other words would garble a line and give the value away.
_SHORTEST_INSIDE_A_WORD = 4
_SHORT_PASSWORD = re.compile(r"(?=.*[A-Za-z]{2})(?=.*[0-9!#%&*+@^])\S{6,7}")
_LONGEST_NAME = 200
_OWN_WORDS = """
    sandbox-key localhost 127.0.0.1 https://api.runpod.io https://api.runpod.ai password username endpoint template
    registry serverless container entrypoint resources revision rollback rolled-back unchanged cleanup-incomplete
    creating updating deleting verifying starting stopping restarting initializing provisioning terminated unhealthy
    throttled degraded disabled protected existing replacement variable environment credentials selected destroyed
    interrupted cancelled completed finished timed-out available community standard parallelism --sandbox stack.toml
"""
"""Words of rpctl's own output that a setting is likely to equal. Masking one would show what the secret is."""


class Redactor:
    """Call it on text that rpctl quotes, before that text is shortened or parsed."""

    def __init__(self, secrets: Iterable[str] = (), names: Iterable[str] = ()) -> None:
        """`names` are printed as a matter of course, such as the stage, so a part of one cannot be kept secret."""
        self.secrets = frozenset(secrets) - {""}
        self._names = frozenset(names)

    def knowing(self, secrets: Iterable[str]) -> Redactor:
        more = self.secrets.union(secrets)
        return self if more == self.secrets else Redactor(more, self._names)

    def __call__(self, text: str) -> str:
        return self._in_quoted_text(text)

    @cached_property
    def _in_quoted_text(self) -> Matcher:
        return _matcher(self.secrets, _SHORTEST_INSIDE_A_WORD, is_data=False)

    @cached_property
    def in_own_text(self) -> Matcher:
        """For text that holds rpctl's own words, numbers, addresses or commands."""
        telling = (each for each in self._private if len(each) >= TELLING_LENGTH or _SHORT_PASSWORD.fullmatch(each))
        return _matcher(frozenset(telling), TELLING_LENGTH, is_data=False, public=self._public)

    @cached_property
    def in_data(self) -> Matcher:
        """For a result."""
        telling = (each for each in self._private if len(each) >= TELLING_LENGTH)
        return _matcher(frozenset(telling), TELLING_LENGTH, is_data=True, public=self._public)

    @cached_property
    def _public(self) -> str:
        return "\n".join([*_OWN_WORDS.split(), *sorted(self._names)])

    @cached_property
    def _private(self) -> list[str]:
        return [secret for secret in self.secrets if not _is_public(secret, self._public)]


def _is_public(text: str, public: str) -> bool:
    return len(text) <= _LONGEST_NAME and text in public


@lru_cache(maxsize=8)
def _matcher(secrets: frozenset[str], words_below: int, *, is_data: bool, public: str = "") -> Matcher:
    """Cached, because each client and each error has a Redactor of its own for the same secrets."""
    found = {each for secret in secrets for each in spellings(secret, inside_base64=not is_data)}
    # A line of a file, or the password in a URL, can be an ordinary word too.
    words = set(public.split())
    return Matcher(found - words, words_below=words_below, is_data=is_data)
