"""A set of secrets, and how they are masked in each kind of text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache

from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH, Matcher
from runpod_iac._redaction.passwords import SHORT_PASSWORD, Password
from runpod_iac._redaction.spellings import spellings, url_passwords

# Masking every "1" inside other words would garble a line and give the value away.
_MIN_LENGTH_INSIDE_A_WORD = 4
_ORDINARY = re.compile(r"\W+|[a-z]{1,3}|[\d.]{1,3}")
_MAX_NAME_LENGTH = 200
_OWN_WORDS = """
    sandbox-key localhost 127.0.0.1 https://api.runpod.io https://api.runpod.ai password username endpoint template
    registry serverless container entrypoint resources revision rollback rolled-back unchanged cleanup-incomplete
    creating updating deleting verifying starting stopping restarting initializing provisioning terminated unhealthy
    throttled degraded disabled protected existing replacement variable environment credentials selected destroyed
    interrupted cancelled completed finished timed-out available community standard parallelism --sandbox stack.toml
    rpctl plan apply create update delete replace destroy status stage secret error change drift edit default
"""
"""Words of rpctl's own output that a setting is likely to equal. Masking one would show what the secret is."""


class Redactor:
    """Call it on text that rpctl quotes, before that text is shortened or parsed."""

    def __init__(self, secrets: Iterable[str] = (), names: Iterable[str] = ()) -> None:
        """`names` are texts that rpctl always prints, such as the stage. Text inside a name is not kept secret."""
        secrets = list(secrets)
        self._passwords = frozenset(each for each in secrets if isinstance(each, Password)) - {""}
        # A set keeps the first of two equal strings, so putting the passwords first preserves their type.
        self.secrets = frozenset([*self._passwords, *secrets]) - {""}
        self._names = frozenset(names)

    def including(self, secrets: Iterable[str]) -> Redactor:
        more = Redactor([*self.secrets, *secrets], self._names)
        return self if (more.secrets, more._passwords) == (self.secrets, self._passwords) else more

    def naming(self, names: Iterable[str]) -> Redactor:
        more = self._names.union(names)
        return self if len(more) == len(self._names) else Redactor(self.secrets, more)

    def __call__(self, text: str) -> str:
        return self._in_quoted_text(text)

    @cached_property
    def short_passwords(self) -> frozenset[str]:
        in_urls = (password for each in self.secrets if "@" in each for password in url_passwords(each))
        return frozenset(each for each in self._passwords.union(in_urls) if len(each) < DISTINCTIVE_LENGTH)

    @cached_property
    def _in_quoted_text(self) -> Matcher:
        secrets = self.secrets | self.short_passwords
        return _matcher(_spellings(secrets, is_data=False), words_below=_MIN_LENGTH_INSIDE_A_WORD)

    @cached_property
    def in_own_text(self) -> Matcher:
        """The matcher for text that holds rpctl's own words, numbers, addresses or commands."""
        distinctive = [
            each for each in self.secrets if len(each) >= DISTINCTIVE_LENGTH or SHORT_PASSWORD.fullmatch(each)
        ]
        # rpctl does not print secrets itself, so a small number or a word such as "to" is its own text.
        distinctive += [each for each in self.short_passwords if not _ORDINARY.fullmatch(each)]
        return self._matcher(self._spellings_except_names(distinctive, is_data=False), is_data=False)

    @cached_property
    def in_data(self) -> Matcher:
        """The matcher for a result, such as the output of a job."""
        long = self._spellings_except_names(
            (each for each in self.secrets if len(each) >= DISTINCTIVE_LENGTH), is_data=True
        )
        return self._matcher(long | _spellings(self.short_passwords, is_data=True), is_data=True)

    def _spellings_except_names(self, secrets: Iterable[str], *, is_data: bool) -> frozenset[str]:
        names = self._names.union(_OWN_WORDS.split())
        public = "\n".join(names)
        private = frozenset(secret for secret in secrets if len(secret) > _MAX_NAME_LENGTH or secret not in public)
        # A line of a file, or the password in a URL, can be a name too.
        return _spellings(private, is_data=is_data) - names

    def _matcher(self, strings: frozenset[str], *, is_data: bool) -> Matcher:
        unlike_words = frozenset(filter(SHORT_PASSWORD.fullmatch, self.short_passwords))
        return _matcher(strings, words_below=DISTINCTIVE_LENGTH, anywhere=unlike_words, is_data=is_data)


# Each client and each error has a Redactor of its own, so the costly parts are cached.
@lru_cache(maxsize=8)
def _spellings(secrets: frozenset[str], *, is_data: bool) -> frozenset[str]:
    return frozenset(each for secret in secrets for each in spellings(secret, is_data=is_data))


_matcher = lru_cache(maxsize=8)(Matcher)
