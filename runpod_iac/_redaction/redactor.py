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
        return _matcher(_spellings(self.secrets, is_data=False), words_below=_SHORTEST_INSIDE_A_WORD)

    @cached_property
    def in_own_text(self) -> Matcher:
        """For text that holds rpctl's own words, numbers, addresses or commands."""
        telling = (each for each in self.secrets if len(each) >= TELLING_LENGTH or _SHORT_PASSWORD.fullmatch(each))
        return self._sparing_names(telling, is_data=False)

    @cached_property
    def in_data(self) -> Matcher:
        """For a result."""
        return self._sparing_names((each for each in self.secrets if len(each) >= TELLING_LENGTH), is_data=True)

    def _sparing_names(self, secrets: Iterable[str], *, is_data: bool) -> Matcher:
        names = self._names.union(_OWN_WORDS.split())
        public = "\n".join(names)
        private = frozenset(secret for secret in secrets if len(secret) > _LONGEST_NAME or secret not in public)
        # A line of a file, or the password in a URL, can be a name too.
        return _matcher(_spellings(private, is_data=is_data) - names, words_below=TELLING_LENGTH, is_data=is_data)


# Each client and each error has a Redactor of its own, so what is costly to build is kept by its inputs.
@lru_cache(maxsize=8)
def _spellings(secrets: frozenset[str], *, is_data: bool) -> frozenset[str]:
    return frozenset(each for secret in secrets for each in spellings(secret, is_data=is_data))


_matcher = lru_cache(maxsize=8)(Matcher)
