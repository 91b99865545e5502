"""Chooses a short, unused key for each object."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable

from runpod_iac._address import Address
from runpod_iac._drafts.inventory import AccountObject
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._redaction import masker
from runpod_iac._stack.model import DEFAULT_STAGE, Stack

_MAX_KEY_LENGTH = 40


def default_name_prefix(stack: Stack) -> str:
    return f"{stack.name}-" if stack.stage == DEFAULT_STAGE else f"{stack.name}-{stack.stage}-"


class KeyChooser:
    """Chooses a key for each new table, and never one that is in use."""

    def __init__(self, stack: Stack, addresses_in_use: Iterable[Address]) -> None:
        self._prefix = default_name_prefix(stack)
        self._in_use = {address.table for address in addresses_in_use}

    def reserve(self, address: Address) -> None:
        self._in_use.add(address)

    def fresh(self, found: AccountObject) -> str:
        kind = found.kind.name
        stem = _slug(_label(found).removeprefix(self._prefix)) or "unnamed"
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        key = next(key for key in candidates if f"{kind}.{key}" not in self._in_use)
        self.reserve(Address.of(kind, key))
        return key


def _label(found: AccountObject) -> str:
    kind, live = found
    # Mask the name first, because a secret is no longer recognised once it has become part of a key.
    mask = masker.current().text
    if NAME.path in kind.by_path:
        return kind.name_key(mask(live.name))
    # An object without a name may end in a comment that can serve as one, as an SSH key does.
    words = str(live.values.get(kind.fields[0].path)).split()
    return mask(" ".join(words[2:]) or live.name)


def _slug(name: str) -> str:
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"[^a-z0-9_]+", "-", unaccented.lower()).strip("-_")[:_MAX_KEY_LENGTH].rstrip("-_")
