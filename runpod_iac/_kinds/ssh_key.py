from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Iterable
from typing import Any

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import Text, Values
from runpod_iac._kinds.schema.capabilities import PerMember, Provider, UniqueNames
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.container import SSH_TOKEN

# The account's keys are one list that a PUT replaces, so two steps must not edit it at once.
_keys_lock = threading.Lock()


_NOT_A_KEY = (
    (r"PRIVATE KEY|PuTTY-User-Key", "It is a private key, which must never leave your machine."),
    (r"BEGIN (SSH2 |RSA )?PUBLIC KEY", "It is in another format, which `ssh-keygen -i` converts."),
    (r"\A(SHA256|MD5):|\A\d++ SHA256:", "It is only the fingerprint of one."),
    (r"\A\S++(?<=\.pub)\Z|\A[~/]", 'It is a path, and "${file:PATH}" reads a file.'),
    (r"\n(ssh|ecdsa|sk)-", "It holds several keys, and each needs its own [ssh_key.KEY]."),
    (r"\n", "It is broken over several lines."),
)


def _fingerprint(key: object) -> str:
    return "key-" + hashlib.sha256(" ".join(str(key).split()[:2]).encode(errors="replace")).hexdigest()[:16]


class PublicKey(Text):
    """One line in OpenSSH's format. Its comment does not count."""

    def __init__(self) -> None:
        super().__init__(r"(ssh|ecdsa|sk)-\S+ \S+([ \t][^\r\n]*)?")

    def parse(self, raw: Any) -> Any:
        try:
            return super().parse(raw)
        except BadValueError:
            # The message never quotes the value, because it may be the private key.
            cause = next((cause for sign, cause in _NOT_A_KEY if re.search(sign, str(raw).strip())), None)
            remedy = (f"{cause} " if cause else "") + "Use the one line of a .pub file."
            raise BadValueError("this is not an SSH public key", remedy) from None

    def live_form(self, value: Any) -> Any:
        return _fingerprint(value)


class SshKey(UniqueNames, Provider, PerMember):
    """One entry in the account's list of SSH keys. Runpod gives it no id, so its fingerprint is used as the id."""

    name = "ssh_key"
    doc = "One public key on the account, for pods that are created later. The account's other keys are kept."
    collection = "/v2/account/ssh-keys"
    list_key = "keys"
    has_get = False
    takes_suffix = False
    only_at_create = True
    fields = (Field("public_key", PublicKey(), "The line of a `.pub` file.", "key", required=True, replaces=True),)

    def name_of(self, values: Values) -> str | None:
        return _fingerprint(values["public_key"]) if isinstance(values.get("public_key"), str) else None

    def provides(self, values: Values) -> Iterable[str]:
        return [SSH_TOKEN]

    def list(self, api: Api) -> list[Live]:
        return [self.observe(_as_object(key)) for key in api.listing(self.collection, self.list_key)]

    def create(self, api: Api, body: Json) -> Json | None:
        added = _as_object(body["key"])
        kept = self._replace(api, added["id"], [body["key"]])
        if kept is not None and added["id"] not in map(_fingerprint, kept.get("keys") or []):
            raise ApiError("Runpod accepted the key and did not keep it")
        return added

    def delete(self, api: Api, id: str) -> None:
        kept = self._replace(api, id, [])
        if kept is not None and id in map(_fingerprint, kept.get("keys") or []):
            raise ApiError("Runpod accepted the new list of keys, and this key is still in it")

    def _replace(self, api: Api, id: str, new: Iterable[str]) -> Json | None:
        with _keys_lock:
            keys = api.listing(self.collection, self.list_key)
            edited = [*(key for key in keys if _fingerprint(key) != id), *new]
            return None if edited == keys else api.send("PUT", self.collection, {"keys": edited})


def _as_object(key: object) -> Json:
    return {"id": _fingerprint(key), "name": _fingerprint(key), "key": key}
