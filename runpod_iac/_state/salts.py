"""Keeping the salt of the fingerprints from whoever can only read the state.

With the salt, anyone could test a guess at a password against its fingerprint. So a state stores its salt only sealed:
encrypted once with each identity of the API keys that have written it. An identity is the id of the organisation, the
id of the account, or the API key itself. The state holds none of them in clear, and each is too long to guess.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Mapping

from runpod_iac._errors import StateError

Sealed = dict[str, str]
"""One salt, encrypted for each identity, by a tag that only that identity gives."""

NOT_SEALED = ""
"""The tag of a salt that is in clear, because it comes from an older format and no API key has been used since."""


def hashed_id(id: str | None) -> str | None:
    """The form in which an account's or an organisation's id is stored. None and the empty text stay as they are."""
    return id and _derived("id", id, size=8).hex()


def name_of(salt: str) -> str:
    return _derived("name", salt, size=6).hex()


class Salts:
    """The salts of the states that a command has read, as far as its API key can open them."""

    def __init__(self, identities: Iterable[str | None], missing_scope: str | None = None) -> None:
        """`missing_scope` would let the API key learn a further identity."""
        self._identities = [each for each in identities if each]
        self._missing_scope = missing_scope
        self._open: dict[str, str] = {}
        self._closed: set[str] = set()

    def add(self, stored: Mapping[str, Sealed]) -> dict[str, Sealed]:
        """Open these salts. Returns them as they should be stored from now on."""
        return {name: self._add(name, sealed) for name, sealed in stored.items()}

    def new(self) -> tuple[str, Sealed]:
        name = name_of(salt := secrets.token_hex(16))
        return name, self._add(name, {NOT_SEALED: salt})

    def is_open(self, name: str) -> bool:
        return name in self._open

    def is_lost(self, name: str) -> bool:
        """No permission that the API key could be given would open this salt."""
        return name not in self._open and not self._missing_scope

    def __getitem__(self, name: str) -> str:
        if name in self._open:
            return self._open[name]
        if name in self._closed and self._missing_scope:
            raise StateError(
                "This API key cannot compare the stack's secrets with the state. The state's fingerprints are keyed "
                "with the id of the account or its organisation, which this key may not read.",
                f"Grant the key {self._missing_scope} in Runpod's console.",
            )
        # A pin in a revision of version 2 holds the salt itself. A lost salt gives fingerprints that match nothing.
        return name if name not in self._closed else name + "".join(self._identities)

    def _add(self, name: str, sealed: Sealed) -> Sealed:
        tags = {_derived("tag", name, identity, size=6).hex(): identity for identity in self._identities}
        if NOT_SEALED in sealed:
            salt = sealed[NOT_SEALED]
        elif tag := next((tag for tag in tags if tag in sealed), None):
            salt = _crypt(_from_hex(sealed[tag]), name, tags[tag]).decode(errors="replace")
        else:
            self._closed.add(name)
            return sealed
        if name_of(salt) != name:
            raise StateError("The state is damaged: its salt is not the one that it names.", "Restore its backup.")
        self._open[name] = salt
        others = {tag: text for tag, text in sealed.items() if tag != NOT_SEALED}
        return others | {tag: _crypt(salt.encode(), name, identity).hex() for tag, identity in tags.items()}


def _from_hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b""


def _crypt(data: bytes, name: str, identity: str) -> bytes:
    """Encrypts and decrypts. A name stands for one salt, so no key stream is ever used for two texts."""
    return bytes(a ^ b for a, b in zip(data, _derived("key", name, identity, size=len(data)), strict=True))


def _derived(*parts: str, size: int) -> bytes:
    return hashlib.shake_256("\0".join(("rpctl", *parts)).encode(errors="surrogatepass")).digest(size)
