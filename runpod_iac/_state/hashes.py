"""Hashing field values. Anything that may be secret gets a salted, slow fingerprint instead of a plain hash."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from runpod_iac._kinds.schema.fields import Field
from runpod_iac._state.document import Hashes, Memo
from runpod_iac._state.salts import Salts
from runpod_iac._threads import ThreadPool

UNSURE = "?"
"""In place of a hash: the value is not known, and matches nothing."""

SCRYPT_COST = 2**14
"""Part of the state's format: with another cost every secret would look changed."""

_SLOW = "scrypt:"
_SALT_MARK = "@"
_canonical = json.JSONEncoder(sort_keys=True).encode


def fingerprint(text: str, salt: str) -> str:
    secret = text.encode(errors="surrogatepass")
    return _SLOW + hashlib.scrypt(secret, salt=salt.encode(), n=SCRYPT_COST, r=8, p=1, dklen=12).hex()


def plain_hash(form: Any) -> str:
    return _hash_of_scalar(form) if type(form) in (str, int) else _hash(form)


def _hash(form: Any) -> str:
    return hashlib.sha256(_canonical(form).encode()).hexdigest()[:16]


# The resources of a large stack share most of their values.
_hash_of_scalar = lru_cache(maxsize=256)(_hash)


def is_fingerprint(digest: str) -> bool:
    return digest.startswith(_SLOW)


def with_salt(digest: str, name: str) -> str:
    """A hash that names its salt, so that it stays valid in another state, which has a salt of its own."""
    return f"{digest}{_SALT_MARK}{name}" if is_fingerprint(digest) and _SALT_MARK not in digest else digest


class Hasher:
    """Hashes values for one state. A secret is never given a fast or unsalted hash."""

    def __init__(
        self, salt: str, secrets: Sequence[str] = (), memo: Memo | None = None, salts: Salts | None = None
    ) -> None:
        """`salt` is a name in `salts`. `secrets` must be in a stable order, because `memo` is matched by position."""
        self.salts = salts or Salts(())
        self._salt = salt
        self._secrets = list(dict.fromkeys(secrets))
        self._memo = memo
        self._known: dict[str, str] = {}
        self._of_other_states: dict[str, Hasher] = {}

    def fingerprint(self, text: str) -> str:
        if text not in self._known and text in self._secrets:
            self._recall()
        if text not in self._known:
            self._known[text] = fingerprint(text, self.salts[self._salt])
        return self._known[text]

    def _recall(self) -> None:
        if self._memo and self._memo.together == self._together():
            self._known.update(zip(self._secrets, self._memo.fingerprints, strict=False))
        self.prepare(self._secrets)

    def _together(self) -> str:
        return self.fingerprint(_canonical(self._secrets))

    def prepare(self, texts: Iterable[str]) -> None:
        """Fingerprint many at once, since scrypt runs outside the interpreter's lock."""
        if missing := [text for text in dict.fromkeys(texts) if text not in self._known]:
            with ThreadPool(2) as pool:
                self._known.update(
                    zip(missing, pool.map(fingerprint, missing, [self.salts[self._salt]] * len(missing)), strict=True)
                )

    def memo(self) -> Memo | None:
        return Memo(self._together(), list(map(self.fingerprint, self._secrets))) if len(self._secrets) > 1 else None

    def digest(self, form: Any, slow: bool) -> str:
        return self.fingerprint(form if isinstance(form, str) else _canonical(form)) if slow else plain_hash(form)

    def applied(self, spec: Field, value: Any, slow: bool) -> str:
        return "" if value is None or value == spec.default else self.digest(spec.type.applied_form(value), slow)

    def live(self, spec: Field, value: Any, slow: bool) -> str:
        if value is None or value == spec.default:
            return ""
        return self.digest(spec.type.live_form(value), slow and spec.readable)

    def pair(self, spec: Field, desired: Any, live: Any, is_secret: bool) -> Hashes:
        # In a table such as `env`, a value that the stack did not send may be somebody's secret.
        is_foreign = spec.keys is not None and live != desired
        applied = self.applied(spec, desired, is_secret)
        if live == desired and isinstance(live, str | int) and spec.readable:
            return Hashes(applied, applied)
        return Hashes(applied, self.live(spec, live, is_secret or is_foreign))

    def applied_has_moved(self, spec: Field, desired: Any, hashes: Hashes) -> bool:
        hasher, digest = self._maker_of(hashes.applied)
        return hasher.applied(spec, desired, is_fingerprint(digest)) != digest

    def live_has_moved(self, spec: Field, live: Any, hashes: Hashes) -> bool:
        hasher, digest = self._maker_of(hashes.live)
        return hasher.live(spec, live, is_fingerprint(digest)) != digest

    def _maker_of(self, stored: str) -> tuple[Hasher, str]:
        """Return the hasher that made a stored hash, and the hash without the name of its salt."""
        if _SALT_MARK not in stored:
            return self, stored
        digest, _, salt = stored.partition(_SALT_MARK)
        return self._of_other_states.setdefault(salt, Hasher(salt, salts=self.salts)), digest
