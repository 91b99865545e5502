"""Tells which live values may be credentials, and so must stay out of a stack file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from runpod_iac._api.client import Api
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._live.account import Account
from runpod_iac._redaction import looks_like_credential, masker
from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH
from runpod_iac._redaction.passwords import SHORT_PASSWORD
from runpod_iac._redaction.unmistakable import credentials_in

CREDENTIAL = "it may hold a credential"
_PLACEHOLDER = re.compile(r"\{\{\s*RUNPOD_SECRET_[^\s{}]+\s*\}\}")
_LOGIN_BEFORE_A_HOST = re.compile(r"[^/\s:]*+:[^/\s@]*+@[^/\s]*+/")
_PREFIX_LENGTH = 6


class CredentialDetector:
    """Knows the API key, the secrets of the stack, and what looks like a credential anywhere on the account."""

    def __init__(self, api: Api, account: Account) -> None:
        self._redact = api.redact
        self._seen: dict[str, set[str]] = {}
        """The credentials by their first characters, so that the cost of a search does not grow with their number."""
        for name, objects in account.objects.items():
            for live in objects.values():
                self.learn(KINDS[name], live.values)

    def learn(self, kind: Kind, live: Values) -> None:
        for credential in _credentials_in(kind, live):
            if len(credential) >= DISTINCTIVE_LENGTH or SHORT_PASSWORD.fullmatch(credential):
                self._seen.setdefault(credential[:_PREFIX_LENGTH], set()).add(credential)

    def has_known_credential(self, text: str) -> bool:
        """Whether the text holds the API key, a secret of the stack, or a credential from elsewhere on the account."""
        alike = ((at, self._seen.get(text[at : at + _PREFIX_LENGTH], ())) for at in range(len(text)))
        return any(text.startswith(each, at) for at, found in alike for each in found) or self._redact(text) != text

    def has_obvious_credential(self, shown: Any) -> bool:
        """A cautious test for a field of any type, where an image's tag or a port must not count as a secret."""
        return any(masker.current().text(text) != text or _LOGIN_BEFORE_A_HOST.match(text) for text in texts_in(shown))

    def may_be_credential(self, name: str, value: str | list[str]) -> bool:
        """Judge free text by the name of its key, by its shape, and by the credentials that are known."""
        text = value if isinstance(value, str) else " ".join(map(str, value))
        return _seems_secret(name, text) or self.has_known_credential(text)


def _seems_secret(name: str, text: str) -> bool:
    # Treat a secret's placeholder like a shell variable, which never counts as a secret.
    text = _PLACEHOLDER.sub("$", text)
    return text.strip().lower() not in ("", "$", "true", "false") and looks_like_credential(name, text)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _credentials_in(kind: Kind, live: Values) -> Iterator[str]:
    for path, value in live.items():
        if not kind.is_key(path):
            continue
        if len(value) >= _PREFIX_LENGTH and _seems_secret(kind.field(path).key_in(path), value):
            yield value
            yield from (value[each.start : each.end] for each in credentials_in(value))
