"""Telling which live values may be credentials, and so must stay out of a stack file."""

from __future__ import annotations

import re
from collections.abc import Iterable

from runpod_iac._api.client import Api
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.base import Kind
from runpod_iac._kinds.values import Values
from runpod_iac._live.account import Account
from runpod_iac._redaction.shapes import looks_like_credential

CREDENTIAL = "it may hold a credential"
_PLACEHOLDER = re.compile(r"\{\{\s*RUNPOD_SECRET_[^\s{}]+\s*\}\}")
_SHORTEST_TELLING = 8


class Credentials:
    """Knows the API key, the secrets of the stack, and what looks like a credential anywhere on the account."""

    def __init__(self, api: Api, account: Account) -> None:
        self._redact = api.redact
        self._seen: set[str] = set()
        for name, objects in account.objects.items():
            for live in objects.values():
                self.learn(KINDS[name], live.values)

    def learn(self, kind: Kind, live: Values) -> None:
        self._seen.update(_credentials_in(kind, live))

    def are_repeated_in(self, text: str) -> bool:
        return any(credential in text for credential in self._seen) or self._redact(text) != text

    def may_be_in(self, name: str, value: str | list[str]) -> bool:
        """By the name of its key, by its shape, or because it repeats one that is known."""
        text = value if isinstance(value, str) else " ".join(map(str, value))
        return _seems_secret(name, text) or self.are_repeated_in(text)


def _seems_secret(name: str, text: str) -> bool:
    # `$` is how a shell variable starts, which is taken to be no secret where one would otherwise stand.
    text = _PLACEHOLDER.sub("$", text)
    return text.strip().lower() not in ("", "$", "true", "false") and looks_like_credential(name, text)


def _credentials_in(kind: Kind, live: Values) -> Iterable[str]:
    for path, value in live.items():
        if (
            kind.is_key(path)
            and len(value) >= _SHORTEST_TELLING
            and _seems_secret(kind.field(path).key_in(path), value)
        ):
            yield value
